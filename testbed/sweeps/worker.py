"""The Tune Trainable. It takes a list of runs, so that short ones share a start-up.

Tune keeps no checkpoint of it. Each run's folder holds its own, and a restarted worker reads from there what
is finished and where to carry on.
"""

import os
import time
import traceback
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import tune

from testbed.runs.actor import AttackerLost
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings import plugins, tasks
from testbed.settings.keys import flatten
from testbed.settings.plan import make_plan
from testbed.storage import folders
from testbed.sweeps.ranking import OFF_COURSE, RUNGS, running_score
from testbed.sweeps.spec import Search
from testbed.sweeps.trials import Trial
from testbed.training import cache

LOST = (AttackerLost, ray.exceptions.RayActorError, ray.exceptions.ObjectLostError)
STEP_SECONDS = 2.0
LOCK_SECONDS = 120
"""How long to wait for a lost worker to let go of a run's folder."""


class Shared(NamedTuple):
    """What every worker of a sweep is sent."""

    folder: Path
    trials: list[Trial]
    search: Search | None
    plugins: bytes
    inputs: dict[str, str]
    """The digest of each file that the sweep names."""
    copies: dict[str, Path]
    cache: Path


def is_settled(folder: Path) -> bool:
    return (folder / folders.RESULT).exists() or (folder / folders.ERROR).exists()


class Worker(tune.Trainable):
    def setup(
        self, config: dict[str, Any], shared: Shared, batches: list[list[int]], scheduled: bool
    ) -> None:
        os.environ[cache.VARIABLE] = str(shared.cache)
        plugins.adopt(shared.plugins)
        tasks.COPIES.update(shared.copies)
        self._shared, self._batches, self._scheduled, self._open = shared, batches, scheduled, ExitStack()
        self._experiment: Experiment | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._queue = deque(self._shared.trials[number] for number in self._batches[new_config["batch"]])
        self._count, self._score = len(self._queue), OFF_COURSE
        return True

    def step(self) -> dict[str, Any]:
        deadline = time.monotonic() + STEP_SECONDS
        while self._queue:
            folder = self._shared.folder / self._queue[0].name
            try:
                if not is_settled(folder) and not self._work_on(folder, deadline):
                    break
            except BaseException as error:
                self._close()  # Its state is not fit to be saved.
                if isinstance(error, LOST) or not isinstance(error, Exception):
                    raise  # Not this run's fault: Tune starts it again from its checkpoint.
                ray.put(None)  # Raises if this node is going down, which makes any call fail in any way.
                folder.mkdir(exist_ok=True)
                report = f"{type(error).__name__}: {' '.join(str(error).split())}\n\n{traceback.format_exc()}"
                folders.write_whole(folder / folders.ERROR, report.encode(errors="replace"))
            self._close()
            self._queue.popleft()
        share = self._experiment.position / self._experiment.plan.length if self._experiment else 0
        completed = self._count - len(self._queue) + share
        return {
            "completed": completed,
            "rung": int(RUNGS * completed),
            "score": self._score,
            "done": not self._queue,
        }

    def _work_on(self, folder: Path, deadline: float) -> bool:
        """Whether the run is finished. Otherwise it stops at the deadline, or for a scheduler at its next rung."""
        if self._experiment is None:
            self._open.callback(folders.claim(folder, LOCK_SECONDS).release)
            if is_settled(folder):
                return True
            self._experiment = self._open.enter_context(self._build(self._queue[0], folder))
        experiment, points = self._experiment, []
        rung = RUNGS * experiment.position // experiment.plan.length
        given_up = (folder / folders.STOP).exists()
        while not (experiment.done or given_up):
            experiment.advance()
            if self._scheduled and self._shared.search:
                points.append(experiment.latest)
                if RUNGS * experiment.position // experiment.plan.length > rung and not experiment.done:
                    self._score = running_score(self._shared.search, points)
                    return False
            elif time.monotonic() > deadline and not experiment.done:
                return False
        experiment.finish()
        return True

    def _build(self, trial: Trial, folder: Path) -> Experiment:
        plan, known = make_plan(trial.settings), self._shared.inputs
        inputs = {value: known[value] for _, value in flatten(trial.settings) if str(value) in known}
        return Experiment(plan, assemble(plan), folder, inputs, trial.labels)

    def _close(self) -> None:
        self._experiment = None
        self._open.close()

    def cleanup(self) -> None:
        """Tune stops a worker only between steps, where its run can be saved."""
        if self._experiment is not None:
            self._experiment.save()
        self._close()
