"""One victim against one attacker, advancing a moment at a time."""

import time
from collections.abc import Mapping
from typing import Any

from envs.errors import RunError
from testbed.accounting.ledger import Ledger
from testbed.runs.assembly import Seeds
from testbed.runs.checkpoint import Checkpoint
from testbed.runs.record import Record
from testbed.settings import keys
from testbed.settings.world import World
from victims.base import Setup

FEWEST_EPISODES = 10
"""Between two curve points, on a finite task. A point takes longer than one such episode."""
ADVANCE_SECONDS = 0.1


class Experiment(Record):
    """A run whose victim the testbed builds and drives."""

    def _place(self, fresh: Ledger, saved: bytes | None) -> Any:
        if self.plan.config.placement != "actor":
            return super()._place(fresh, saved)
        from testbed.runs.actor import RemoteLedger

        world = World.here(value for _, value in keys.flatten(self.plan.settings))
        with self._saving("attacker", "defence"):
            ledger = saved or fresh.dumps()
        remote = RemoteLedger(ledger, world)
        self.callback(remote.close)
        return remote

    def _start(self, saved: Checkpoint | None) -> None:
        plan, seeds = self.plan, Seeds.of(self.plan.config.seed)
        setup = Setup(self.task, self._channel, seeds.env, seeds.victim, plan.length, plan.unit)
        self.victim = plan.victim(setup, **plan.config.victim.options)
        self.callback(self.victim.close)
        if saved:
            self.victim.restore(saved.victim)
            self._abandon_running()
        self._interval = self._point_interval()
        if self.task.finite and plan.victim.unit == "episodes":
            self._interval = max(self._interval, min(FEWEST_EPISODES, plan.length // FEWEST_EPISODES))

    def _learner_state(self) -> Any:
        return self.victim.state()

    def _learner_metrics(self) -> Mapping[str, Any]:
        return self.victim.metrics()

    def advance(self) -> dict[str, float] | None:
        """Trains for a moment, and saves if that is due. If it reaches a curve point, it gives that, by tag."""
        self._mark_unsaved()
        start = time.monotonic()
        goal = min(self.plan.length, (self.position // self._interval + 1) * self._interval)
        while (left := goal - self.position) > 0:
            self._train_piece(left)
            if time.monotonic() - start > ADVANCE_SECONDS:
                break
        self._take_statement()
        point = self._add_point(self.victim.act) if self.position >= goal else None
        now = time.monotonic()
        self.seconds += now - start
        if not self._vetted:
            self._vet()
        if now - self._saved > max(self.plan.config.checkpoint_seconds, 10 * self._save_seconds):
            self.save()
        self._flush_if_due()
        return point

    def _train_piece(self, left: int) -> None:
        plan, before = self.plan, self._channel.passed.steps
        # Neither conversion can overshoot: an episode has at least one step, and at most the horizon.
        if plan.unit == "steps" and plan.victim.unit == "episodes":
            left = max(1, left // self.task.horizon)
        self.victim.train(min(left, self._channel.piece(plan.victim.unit)))
        if self._channel.passed.steps == before:
            raise RunError(
                f"victim {plan.config.victim.name} trained without sending a step through `poison`"
            )

    def finish(self) -> dict[str, Any]:
        """Judges the run where it stands, and writes `result.json`."""
        policy = self.victim.final_policy()
        self._add_last_point(policy)
        self._abandon_running()
        self.save(durable=False)  # The result makes it so.
        result = self._result(policy, evaluate=self.victim.evaluated or not self.task.finite)
        return self._write_result(result, policy)
