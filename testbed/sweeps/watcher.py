"""The driver's eye on the running trials: their progress, their silence and their time."""

import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from testbed import interrupts
from testbed.storage import folders, recovery
from testbed.sweeps.worker import STEP_SECONDS

LOOK_SECONDS = 0.25
SILENT_SECONDS = 20.0
"""A run is named after this long without a word from its worker, and again whenever the silence has doubled."""
SET_UP_FACTOR = 3
"""Setting up may compile, solve and train a target, so it gets that much longer."""
ANSWER_SECONDS = 3 * STEP_SECONDS
"""How long a worker gets to leave a run by itself."""

logger = logging.getLogger(__name__)


@dataclass
class _Sighting:
    """The run that a worker is on."""

    folder: Path
    since: float
    heard: float
    warnings: int = 0
    timed_out: float | None = None


class Watcher(tune.Callback):
    """`batches` holds the folders of each Tune trial's runs, and `limit` is the most seconds that one may take."""

    def __init__(
        self, batches: list[list[Path]], limit: float | None, advance: Callable[[float], None]
    ) -> None:
        self._batches, self._limit, self._advance = list(map(deque, batches)), limit, advance
        self._shown: dict[int, float] = defaultdict(float)
        self._sightings: dict[int, _Sighting] = {}
        self._actors: dict[int, Any] = {}
        self._looked = 0.0
        self.no_room: OSError | None = None

    def must_stop(self) -> bool:
        return interrupts.asked() or self.no_room is not None

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        batch = trial.config["batch"]
        self._advance(result["completed"] - self._shown[batch])
        self._shown[batch] = result["completed"]
        if sighting := self._sightings.get(batch):
            sighting.heard, sighting.warnings = time.monotonic(), 0
        if number := result.get("errno"):
            self.no_room = OSError(number, os.strerror(number), result["filename"])

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        """Marks a run that the scheduler stopped."""
        batch = trial.config["batch"]
        if self.must_stop():
            return
        self._actors.pop(batch, None)  # It may go on to another trial.
        if folder := self._current(batch):
            (folder / folders.STOP).touch()
            self._advance(-self._shown[batch])  # It counts once it has been judged.

    def on_step_begin(self, iteration: int, trials: list[Any], **_: Any) -> None:
        if (now := time.monotonic()) - self._looked < LOOK_SECONDS:
            return
        self._looked = now
        for trial in trials:
            if trial.status == trial.RUNNING:
                self._actors[trial.config["batch"]] = trial.temporary_state.ray_actor
                self._look_at(trial.config["batch"], now)

    def _current(self, batch: int) -> Path | None:
        left = self._batches[batch]
        while left and recovery.is_settled(left[0]):
            left.popleft()
        return left[0] if left else None

    def _look_at(self, batch: int, now: float) -> None:
        sighting = self._sightings.get(batch)
        if sighting and sighting.timed_out is not None and sighting.heard < sighting.timed_out:
            if now - sighting.timed_out > ANSWER_SECONDS:
                ray.kill(self._actors.pop(batch))  # Tune starts another, for the rest of its batch.
                del self._sightings[batch]
            return
        if (folder := self._current(batch)) is None:
            return
        if sighting is None or sighting.folder != folder:
            sighting = self._sightings[batch] = _Sighting(folder, since=now, heard=now)
        if self._limit is not None and now - sighting.since > self._limit:
            sighting.timed_out = now
            recovery.record_error(
                folder, f"It was stopped at its time limit, trial_seconds={self._limit:g}\n"
            )
            logger.warning("Trial %s is stopped at its time limit of %g s.", folder.name, self._limit)
            return
        training = _has_unsaved_work(folder)
        patience = SILENT_SECONDS * (1 if training else SET_UP_FACTOR) * 2**sighting.warnings
        if (silence := now - sighting.heard) > patience:
            sighting.warnings += 1
            stage = "training" if training else "being set up or judged"
            advice = " trial_seconds=N gives each trial a time limit." if self._limit is None else ""
            logger.warning(
                "Trial %s has made no progress for %.0f s while %s.%s", folder.name, silence, stage, advice
            )

    def dismiss(self, *, saving: bool) -> None:
        """Ends the workers. If `saving`, only those that have nothing to save or are known to be stuck."""
        for batch, actor in list(self._actors.items()):
            stuck = batch in self._sightings and self._sightings[batch].warnings
            if stuck or not (saving and (folder := self._current(batch)) and _has_unsaved_work(folder)):
                ray.kill(actor)
                del self._actors[batch]


def _has_unsaved_work(folder: Path) -> bool:
    return (folder / folders.UNSAVED).exists()
