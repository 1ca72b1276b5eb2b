"""Tune's source of trials: batches of the runs that are waiting, and more of them when the sweep grows."""

from collections import deque
from collections.abc import Callable
from typing import Any, Self

import ray
from ray.tune.search import Searcher

from testbed import interrupts
from testbed.launcher import is_embedded
from testbed.sweeps.roster import Roster
from testbed.sweeps.worker import Round, Shared

LARGEST_BATCH = 50
LATER_CPUS = 16
"""A cluster may grow, so its work is cut up for at least this many."""

Grow = Callable[[], Shared | None]
"""Adds runs to the roster and gives what their workers need, or gives None."""


def planned_cpus() -> int:
    return max(int(ray.cluster_resources().get("CPU", 0)), 1 if is_embedded() else LATER_CPUS)


class Feeder(Searcher):
    def __init__(self, shared: Shared, roster: Roster, grow: Grow | None) -> None:
        super().__init__()
        self.shared, self.roster, self._grow = shared, roster, grow
        self.batches: list[list[int]] = []
        """The runs of each Tune trial."""
        self._rounds: list[Any] = []
        self._configs: deque[dict[str, Any]] = deque()
        self._unended: dict[str, int] = {}
        self.may_grow = False

    def batched(self) -> list[list[int]]:
        """Long runs go first and alone. Quick ones go in batches that shrink, so that all CPUs end together."""
        trials, numbers = self.shared.trials, sorted(self.roster.waiting)
        quick = [n for n in numbers if trials[n].quick and trials[n].bundles == [{"CPU": 1}]]
        batches = [[n] for n in sorted(set(numbers) - set(quick))]
        cpus, start = planned_cpus(), 0
        while start < len(quick):
            size = min(LARGEST_BATCH, 1 + (len(quick) - start) // (4 * cpus))
            batches.append(quick[start : start + size])
            start += size
        return batches

    def offer(self, batches: list[list[int]], *, scheduled: bool = False) -> Self:
        first = len(self.batches)
        self.batches += batches
        self._rounds.append(
            sent := ray.put(Round(self.shared, self.batches, self.roster.given_up, scheduled))
        )
        self._configs.extend(
            {"round": sent, "batch": number, "settled": 0, "bundles": self.shared.trials[batch[0]].bundles}
            for number, batch in enumerate(batches, first)
        )
        self.may_grow = self._grow is not None
        return self

    def grow(self) -> bool:
        """Once it has added nothing, it is not asked again."""
        if shared := self._grow and self._grow():
            self.shared = shared
        else:
            self._grow = None
        return self._grow is not None

    def suggest(self, trial_id: str) -> Any:
        waiting = self.roster.waiting
        if not (waiting or interrupts.asked()) and self.grow():
            self.offer(self.batched())
        if self._configs:
            self._unended[trial_id] = self._configs[0]["batch"]
            return self._configs.popleft()
        # Runs that wait though their trial has ended were lost, and need another Tune run.
        self.may_grow &= any(waiting.intersection(self.batches[batch]) for batch in self._unended.values())
        return None if self.may_grow else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._unended.pop(trial_id, None)

    def save(self, checkpoint_path: str) -> None:
        """The sweep's folder is its only state."""
