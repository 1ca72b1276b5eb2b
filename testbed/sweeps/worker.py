"""The Tune Trainable. It takes a list of runs, so that short ones share a start-up.

Tune keeps no checkpoint of it. Each run's folder holds its own, and a restarted worker reads from there what
is finished and where to carry on.
"""

import os
import time
import traceback
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import tune

from testbed.runs.actor import AttackerLost
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings import inputs
from testbed.settings.keys import flatten
from testbed.settings.plan import make_plan
from testbed.settings.world import World
from testbed.storage import folders
from testbed.storage.recovery import is_settled, record_error
from testbed.sweeps.ranking import RUNGS, running_score
from testbed.sweeps.spec import Search
from testbed.sweeps.trials import Trial
from testbed.training import cache

LOST = (AttackerLost, ray.exceptions.RayActorError, ray.exceptions.ObjectLostError)
STEP_SECONDS = 1.0
"""How often the driver hears from a worker, and can stop it."""
LOCK_SECONDS = 120
"""How long to wait for a lost worker to let go of a run's folder."""


class Shared(NamedTuple):
    """What every worker of a sweep is sent."""

    folder: Path
    trials: list[Trial]
    search: Search | None
    world: World
    inputs: dict[str, str]
    """The digest of each file that the sweep names."""
    copies: dict[str, Path]
    cache: Path


class Worker(tune.Trainable):
    def setup(
        self, config: dict[str, Any], shared: Shared, batches: list[list[int]], scheduled: bool
    ) -> None:
        os.environ[cache.VARIABLE] = str(shared.cache)
        inputs.COPIES.update(shared.copies)
        self._shared, self._batches, self._scheduled, self._open = shared, batches, scheduled, ExitStack()
        self._experiment: Experiment | None = None
        self._in_world = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._queue = deque(self._shared.trials[number] for number in self._batches[new_config["batch"]])
        self._count = len(self._queue)
        self._points: list[dict[str, float]] = []
        """Since the last rung."""
        return True

    def step(self) -> dict[str, Any]:
        deadline, news = time.monotonic() + STEP_SECONDS, dict[str, Any]()
        try:
            while self._queue and not news and time.monotonic() < deadline:
                news = self._attempt(self._shared.folder / self._queue[0].name, deadline)
        except OSError as error:
            if not folders.is_full(error):
                raise
            self._queue.clear()
            return {"completed": 0, "done": True, "errno": error.errno, "filename": error.filename}
        share = self._experiment.position / self._experiment.plan.length if self._experiment else 0
        return {"completed": self._count - len(self._queue) + share, "done": not self._queue, **news}

    def _attempt(self, folder: Path, deadline: float) -> dict[str, Any]:
        """Works on the first run in the queue, and drops it once it is settled. Gives news for a scheduler."""
        try:
            if is_settled(folder):
                self.cleanup()  # If it was stopped at its time limit, a resumed sweep goes on from here.
            elif (news := self._work_on(folder, deadline)) is not None:
                return news
        except BaseException as error:
            self._close()  # Its state is not fit to be saved.
            if isinstance(error, LOST) or not isinstance(error, Exception) or folders.is_full(error):
                raise  # Not this run's fault: it is taken up again from its checkpoint.
            ray.put(None)  # Raises if this node is going down, which makes any call fail in any way.
            summary = f"{type(error).__name__}: {' '.join(str(error).split())}"
            record_error(folder, f"{summary}\n\n{traceback.format_exc()}")
        self._close()
        self._queue.popleft()
        return {}

    def _work_on(self, folder: Path, deadline: float) -> dict[str, Any] | None:
        """None if the run is finished. Otherwise it stops at the deadline, or for a scheduler at its next rung."""
        if self._experiment is None:
            self._open.callback(folders.claim(folder, LOCK_SECONDS).release)
            if is_settled(folder):
                return None
            self._experiment = self._open.enter_context(self._build(self._queue[0], folder))
            self._rung = _rung_of(self._experiment)
        experiment, given_up = self._experiment, (folder / folders.STOP).exists()
        while not (experiment.done or given_up):
            if time.monotonic() > deadline:
                return {}
            point = experiment.advance()
            if point and self._scheduled and self._shared.search:
                self._points.append(point)
                if (rung := _rung_of(experiment)) > self._rung and not experiment.done:
                    score, self._points, self._rung = (
                        running_score(self._shared.search, self._points),
                        [],
                        rung,
                    )
                    return {"rung": rung, "score": score}
        experiment.finish()
        return None

    def _build(self, trial: Trial, folder: Path) -> Experiment:
        if not self._in_world:
            self._shared.world.enter()
            self._in_world = True
        self._shared.world.change_folder()  # Tune leaves it for each new trial.
        plan, known = make_plan(trial.settings), self._shared.inputs
        digests = {value: known[value] for _, value in flatten(trial.settings) if str(value) in known}
        return Experiment(plan, assemble(plan), folder, digests, trial.labels)

    def _close(self) -> None:
        self._experiment = None
        self._open.close()

    def cleanup(self) -> None:
        """Tune stops a worker only between steps, where its run can be saved."""
        with suppress(OSError):  # The run's folder then shows that it has unsaved work.
            if self._experiment is not None:
                self._experiment.save()
        self._close()


def _rung_of(experiment: Experiment) -> int:
    return RUNGS * experiment.position // experiment.plan.length
