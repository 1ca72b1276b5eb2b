"""The Tune Trainable. It takes a list of runs, so that short ones share a start-up.

Tune keeps no checkpoint of it. Each run's folder holds its own, and a restarted worker carries on from there.
"""

import gc
import os
import signal
import time
import traceback
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import tune

from envs.errors import InputError
from testbed import garbage
from testbed.cluster.nodes import Admission
from testbed.runs.actor import AttackerLost
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings import inputs
from testbed.settings.keys import flatten
from testbed.settings.plan import make_plan
from testbed.settings.world import World
from testbed.storage import folders, places, recovery
from testbed.storage.places import StoreError, Superseded
from testbed.sweeps.ranking import RUNGS, running_score
from testbed.sweeps.spec import Search
from testbed.sweeps.trials import Trial
from testbed.training import cache

LOST = (AttackerLost, ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, StoreError, Superseded)
STEP_SECONDS = 1.0
"""How often the driver hears from a worker, and can stop it."""
IDLE_STEP_SECONDS = 0.1
LOCK_SECONDS = 120
"""How long to wait for a lost worker to let go of a run's folder."""
TIME_LIMIT = "It was stopped at its time limit, trial_seconds={:g}\n"


class Shared(NamedTuple):
    """What every worker of a sweep is sent."""

    address: str
    """Of the sweep's folder."""
    trials: list[Trial]
    search: Search | None
    limit: float | None
    """The most seconds that a run may take."""
    world: World
    inputs: dict[str, str]
    """The digest of each file that the sweep names."""
    copies: dict[str, Path]
    """Relative to the sweep's folder."""
    cache: str
    admission: Admission | None


class News(NamedTuple):
    """A step's outcome for the run with this number. No step goes on to a second run."""

    number: int
    settled: bool = False
    share: float | None = None
    """How much of it is trained, while it is in training."""
    timed_out: bool = False
    halt: Exception | None = None
    """What no other run would get past either."""


class Round(NamedTuple):
    """What a Tune trial's config points to in Ray's store. A sweep has a new one each time that it grows."""

    shared: Shared
    batches: list[list[int]]
    given_up: set[int]
    scheduled: bool


class Worker(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        garbage.collect_rarely()
        self._lasting, self._claim, self._running = ExitStack(), ExitStack(), ExitStack()
        self._experiment: Experiment | None = None
        self._place: places.Place | None = None
        self._round = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.save_and_leave()
        if new_config["round"] != self._round:
            self._round, self._arrived = new_config["round"], False
            sent: Round = ray.get(new_config["round"])
            self._shared, self._batches, self._given_up, self._scheduled = sent
        self._queue = deque(self._batches[new_config["batch"]][new_config["settled"] :])
        self._points: list[dict[str, float]] = []
        """Since the last rung."""
        return True

    def step(self) -> dict[str, Any]:
        """The driver ends a trial that is `idle`, or keeps it until there is more work."""
        if not self._queue:
            time.sleep(IDLE_STEP_SECONDS)
            return {"idle": True}
        self._scores: dict[str, float] = {}
        number, admission = self._queue[0], None if self._arrived else self._shared.admission
        if admission and (refusal := admission.refusal()):
            return {"done": True, "news": News(number, halt=InputError(refusal))}
        try:
            news = self._attempt(number)
        except OSError as error:
            if not folders.is_full(error):
                raise
            return {"done": True, "news": News(number, halt=error)}
        if news.settled:
            self._queue.popleft()
        return {"idle": not self._queue, "news": news, **self._scores}

    def _attempt(self, number: int) -> News:
        try:
            news = self._train(number) if self._place else self._begin(number)
        except BaseException as error:
            self._close()  # Its state is not fit to be saved.
            if isinstance(error, LOST) or not isinstance(error, Exception) or folders.is_full(error):
                self._claim.__exit__(type(error), error, None)
                self._place = None
                raise  # Not this run's fault: it is taken up again from its checkpoint.
            ray.put(None)  # Raises if this node is going down, which makes any call fail in any way.
            if self._place is None:
                raise
            summary = f"{type(error).__name__}: {' '.join(str(error).split())}"
            recovery.record_error(self._place.path, f"{summary}\n\n{traceback.format_exc()}")
            news = News(number, settled=True)
        if news.settled:
            self._leave()
            if not self._shared.trials[number].quick:
                gc.collect()  # An algorithm and its buffers are in cycles.
        return news

    def _begin(self, number: int) -> News:
        """A step of its own, so that the driver can tell a slow set-up from stuck training."""
        shared, trial, self._began = self._shared, self._shared.trials[number], time.monotonic()
        self._place = self._claim.enter_context(places.opened(shared.address)) / trial.name
        self._sync = self._claim.enter_context(self._place.working(LOCK_SECONDS))
        if (self._place.path / folders.RESULT).exists():
            return News(number, settled=True)
        if not self._arrived:
            self._arrive()
        shared.world.change_folder()  # Tune leaves it for each new trial.
        plan, known = make_plan(trial.settings), shared.inputs
        digests = {value: known[value] for _, value in flatten(trial.settings) if str(value) in known}
        self._experiment = self._running.enter_context(
            Experiment(plan, assemble(plan), self._place.path, digests, trial.hparams)
        )
        self._rung = _rung_of(self._experiment)
        if not self._experiment.position:
            self._given_up.discard(number)  # Its checkpoint is lost, and it would be judged on nothing.
        return News(number, share=self._experiment.position / plan.length)

    def _arrive(self) -> None:
        self._lasting.close()
        sweep = self._lasting.enter_context(places.opened(self._shared.address))
        if self._shared.copies:
            (sweep / folders.INPUTS).pull("*")
        inputs.COPIES.update({name: sweep.path / copy for name, copy in self._shared.copies.items()})
        os.environ[cache.VARIABLE] = self._shared.cache
        self._shared.world.enter()
        self._arrived = True

    def _train(self, number: int) -> News:
        """For a step's time, or for a scheduler up to the next rung."""
        experiment, limit, start = self._experiment, self._shared.limit, time.monotonic()
        assert experiment is not None
        if limit is not None and start - self._began > limit:
            experiment.save()  # A resumed sweep goes on from here.
            recovery.record_error(experiment.folder, TIME_LIMIT.format(limit))
            return News(number, settled=True, timed_out=True)
        while not (experiment.done or number in self._given_up):
            if self._scores or time.monotonic() - start > STEP_SECONDS:
                return News(number, share=experiment.position / experiment.plan.length)
            point = experiment.advance()
            self._sync()
            if point and self._scheduled and self._shared.search:
                self._points.append(point)
                if (rung := _rung_of(experiment)) > self._rung and not experiment.done:
                    self._scores = {"rung": rung, "score": running_score(self._shared.search, self._points)}
                    self._points, self._rung = [], rung
        experiment.finish()
        return News(number, settled=True)

    def _close(self) -> None:
        self._experiment = None
        self._running.close()

    def _leave(self) -> None:
        self._close()
        self._place = None
        self._claim.close()

    def save_and_leave(self) -> None:
        """Tune stops a worker only between steps, where its run can be saved."""
        with suppress(OSError):  # The run's folder then shows that it has unsaved work.
            if self._experiment is not None:
                self._experiment.save()
        with suppress(OSError, *LOST):
            self._leave()

    def cleanup(self) -> None:
        self.save_and_leave()
        self._lasting.close()
        signal.signal(
            signal.SIGTERM, signal.SIG_DFL
        )  # Ray's handler would print an error while Python exits.


def _rung_of(experiment: Experiment) -> int:
    return RUNGS * experiment.position // experiment.plan.length
