"""Tune's source of trials: batches of the runs that are waiting, and more of them when the sweep grows."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, Self

import ray
from ray.tune.search import Searcher

from testbed import interrupts
from testbed.launcher import is_embedded
from testbed.settings.keys import LENGTHS
from testbed.sweeps.roster import Roster
from testbed.sweeps.trials import Trial
from testbed.sweeps.worker import Round, Shared

QUICK = "quick"
LARGEST_BATCH = 50
LATER_CPUS = 16
"""A cluster may grow, so its work is cut up for at least this many."""

Grow = Callable[[], Shared | None]
"""Adds runs to the roster and gives what their workers need, or gives None."""


def planned_cpus() -> int:
    return max(int(ray.cluster_resources().get("CPU", 0)), 1 if is_embedded() else LATER_CPUS)


def _workload(trial: Trial) -> str:
    return repr([trial.settings.get(key) for key in ("env", "victim", *LENGTHS)])


class Feeder(Searcher):
    def __init__(self, shared: Shared, roster: Roster, grow: Grow | None) -> None:
        super().__init__()
        self.shared, self.roster, self._grow = shared, roster, grow
        self.batches: list[list[int]] = []
        """The runs of each Tune trial."""
        self._rounds: list[Any] = []
        """Tune's copies of a reference do not keep its object in Ray's store."""
        self._configs: deque[dict[str, Any]] = deque()
        self._unended: dict[str, int] = {}
        self.may_grow = False

    def batched(self) -> list[list[int]]:
        """Long runs go first. Runs that take about as long go in batches that shrink, so that all CPUs end together."""
        groups: dict[object, list[int]] = defaultdict(list)
        may_gain_nodes, cpus = not is_embedded(), planned_cpus()
        for number in sorted(self.roster.waiting):
            trial = self.shared.trials[number]
            if trial.quick and trial.bundles == [{"CPU": 1}]:
                groups[QUICK].append(number)
            else:
                groups[number if may_gain_nodes else _workload(trial)].append(number)
        batches = []
        for _, numbers in sorted(groups.items(), key=lambda group: group[0] == QUICK):
            while numbers:
                size = min(LARGEST_BATCH, 1 + len(numbers) // (4 * cpus))
                batches.append(numbers[:size])
                del numbers[:size]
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
