"""The driver's eye on the running trials: their progress, their silence and their time."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from envs.errors import InputError, RunError
from testbed import interrupts
from testbed.cluster import capacity
from testbed.sweeps.roster import Roster
from testbed.sweeps.worker import STEP_SECONDS, TIME_LIMIT, News

LOOK_SECONDS = 0.25
SILENT_SECONDS = 20.0
"""A run is named after this long without a word from its worker, and again whenever the silence has doubled."""
SET_UP_FACTOR = 3
"""Setting up may compile, solve and train a target, so it gets that much longer."""
ANSWER_SECONDS = 3 * STEP_SECONDS
"""How long a worker gets to leave a run by itself."""
IDLE_SECONDS = 60.0
"""A sweep with no trial at work says why after this long, and again whenever that has doubled."""

Patrol = Callable[[bool], None]
"""Stops the sweep by raising. It is called often, and told whether it may take long."""

logger = logging.getLogger(__name__)


@dataclass
class _Sighting:
    """The run that a worker is on."""

    number: int
    since: float
    heard: float
    training: bool = False
    warnings: int = 0


class Watcher(tune.Callback):
    """`batches` holds each Tune trial's runs, and `limit` is the most seconds that one may take."""

    def __init__(self, roster: Roster, batches: list[list[int]], limit: float | None, patrol: Patrol) -> None:
        self._roster, self._batches, self._limit, self._patrol = roster, batches, limit, patrol
        self._sightings: dict[int, _Sighting] = {}
        self._actors: dict[int, Any] = {}
        self._looked, self._busy, self._idle_warnings = 0.0, time.monotonic(), 0
        self._trials: list[Any] = []
        self.halt: Exception | None = None

    def worker_wanted(self) -> bool:
        return any(
            trial.status == trial.PENDING and trial.temporary_state.ray_actor is None
            for trial in reversed(self._trials)
        )

    def must_stop(self) -> bool:
        return interrupts.asked() or self.halt is not None

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        news: News | None = result.pop("news", None)
        if news is None:
            return
        self.halt = self.halt or news.halt
        if news.timed_out:
            self._say_timed_out(news.number)
        if news.settled:
            self._roster.note_settled(news.number)
        elif news.share is not None:
            self._roster.note_progress(news.number, news.share)
        if sighting := self._sighting_of(trial):
            sighting.heard, sighting.warnings = time.monotonic(), 0
            sighting.training = news.share is not None

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        """Its time begins anew, since it may now wait for a node."""
        self._forget(trial.config["batch"])

    on_trial_error = on_trial_recover

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        """Notes a run that the scheduler stopped."""
        if self.must_stop():
            return
        if sighting := self._sighting_of(trial):
            self._roster.give_up(sighting.number)
        self._forget(trial.config["batch"])  # Its actor may go on to another trial.

    def on_step_begin(self, iteration: int, trials: list[Any], **_: Any) -> None:
        self._trials = trials
        if (now := time.monotonic()) - self._looked < LOOK_SECONDS:
            return
        self._looked = now
        for trial in trials:
            if trial.status == trial.RUNNING:
                self._busy, self._idle_warnings = now, 0
                self._look_at(trial, now)
        if now - self._busy > IDLE_SECONDS * 2**self._idle_warnings:
            self._idle_warnings += 1
            self._say_idle(now - self._busy)
        try:
            self._patrol(False)
        except (InputError, RunError) as error:
            self.halt = self.halt or error

    def _sighting_of(self, trial: Any) -> _Sighting | None:
        """None once its batch is settled. A restarted worker reads in the config how far that has come."""
        batch, config = trial.config["batch"], trial.config
        numbers = self._batches[batch]
        while config["settled"] < len(numbers) and numbers[config["settled"]] not in self._roster.waiting:
            config["settled"] += 1
        if config["settled"] == len(numbers):
            return None
        number, now = numbers[config["settled"]], time.monotonic()
        if batch not in self._sightings or self._sightings[batch].number != number:
            self._sightings[batch] = _Sighting(number, since=now, heard=now)
        self._actors[batch] = trial.temporary_state.ray_actor
        return self._sightings[batch]

    def _forget(self, batch: int) -> None:
        self._sightings.pop(batch, None)
        self._actors.pop(batch, None)

    def _look_at(self, trial: Any, now: float) -> None:
        if trial.temporary_state.ray_actor is None or (sighting := self._sighting_of(trial)) is None:
            return
        if (
            self._limit is not None
            and now - max(sighting.since + self._limit, sighting.heard) > ANSWER_SECONDS
        ):
            ray.kill(trial.temporary_state.ray_actor)  # Tune starts another, for the rest of its batch.
            self._say_timed_out(sighting.number)
            self._roster.fail(sighting.number, TIME_LIMIT.format(self._limit))
            self._sighting_of(trial)
            return
        patience = SILENT_SECONDS * (1 if sighting.training else SET_UP_FACTOR) * 2**sighting.warnings
        if (silence := now - sighting.heard) > patience:
            sighting.warnings += 1
            name = self._roster.trials[sighting.number].name
            stage = "training or being judged" if sighting.training else "being set up"
            advice = " trial_seconds=N gives each trial a time limit." if self._limit is None else ""
            logger.warning(
                "Trial %s has made no progress for %.0f s while %s.%s", name, silence, stage, advice
            )

    def _say_timed_out(self, number: int) -> None:
        name = self._roster.trials[number].name
        logger.warning("Trial %s is stopped at its time limit of %g s.", name, self._limit)

    def _say_idle(self, seconds: float) -> None:
        if waiting := [n for batch in self._batches for n in batch if n in self._roster.waiting]:
            trial = self._roster.trials[waiting[0]]
            lack = (
                capacity.shortage(trial.bundles) or "waits for its worker to start, or for other jobs to end"
            )
            logger.warning("No trial has run for %.0f s: trial %s %s.", seconds, trial.name, lack)

    def dismiss(self, *, saving: bool) -> None:
        """Ends the workers. If `saving`, only those that have nothing to save or are known to be stuck."""
        for batch, sighting in list(self._sightings.items()):
            if sighting.warnings or not (saving and sighting.training):
                ray.kill(self._actors[batch])
                self._forget(batch)
