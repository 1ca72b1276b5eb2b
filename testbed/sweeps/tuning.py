"""Hands a sweep's unsettled runs to Ray Tune until each has a result or an error."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule

from testbed import interrupts, progress
from testbed.storage import folders
from testbed.sweeps.ranking import RUNGS
from testbed.sweeps.spec import Scheduler
from testbed.sweeps.worker import Shared, Worker, is_settled

RETRIES = 3
"""After the loss of a worker, an attacker's actor or a node."""
LARGEST_BATCH = 50
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each run writes its own curves.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}


def settle(shared: Shared, show_progress: bool) -> None:
    def unsettled() -> list[int]:
        return [n for n, trial in enumerate(shared.trials) if not is_settled(shared.folder / trial.name)]

    scheduler = shared.search and shared.search.scheduler
    with progress.bar("runs", len(shared.trials), shown=show_progress) as advance, interrupts.deferred():
        waiting = unsettled()
        advance(len(shared.trials) - len(waiting))
        if scheduler:
            racing = [[n] for n in waiting if shared.trials[n].searched and not _given_up(shared, n)]
            _tune(shared, racing, scheduler, advance)
        _tune(shared, _batches(shared, unsettled()), None, advance)
        # A run that kills its process takes its batch down with it, so the others get a trial of their own.
        _tune(shared, [[n] for n in unsettled()], None, advance)
        if interrupts.asked.is_set():
            raise interrupts.saved(shared.folder)
    for n in unsettled():
        (folder := shared.folder / shared.trials[n].name).mkdir(exist_ok=True)
        folders.write_whole(
            folder / folders.ERROR, f"Its process was lost {RETRIES + 1} times in a row\n".encode()
        )


def _given_up(shared: Shared, number: int) -> bool:
    return (shared.folder / shared.trials[number].name / folders.STOP).exists()


def _batches(shared: Shared, numbers: list[int]) -> list[list[int]]:
    """Long runs go first and alone. Quick ones go in batches that shrink, so that all CPUs end together."""
    quick = [n for n in numbers if shared.trials[n].quick and shared.trials[n].bundles == [{"CPU": 1}]]
    batches = [[n] for n in sorted(set(numbers) - set(quick))]
    cpus, start = int(ray.cluster_resources()["CPU"]), 0
    while start < len(quick):
        size = min(LARGEST_BATCH, 1 + (len(quick) - start) // (4 * cpus))
        batches.append(quick[start : start + size])
        start += size
    return batches


def _tune(
    shared: Shared,
    batches: list[list[int]],
    scheduler: Scheduler | None,
    advance: Callable[[float], None],
) -> None:
    if not batches or interrupts.asked.is_set():
        return
    bundles = [shared.trials[batch[0]].bundles for batch in batches]
    worker = tune.with_parameters(Worker, shared=shared, batches=batches, scheduled=scheduler is not None)
    scratch = shared.folder / ".tune"
    try:
        with patch.dict(os.environ, SETTINGS):
            tune.run(
                tune.with_resources(
                    worker, lambda config: tune.PlacementGroupFactory(bundles[config["batch"]])
                ),
                config={"batch": tune.grid_search(list(range(len(batches))))},
                stop=_Interrupted(),
                scheduler=scheduler and _scheduler(scheduler),
                callbacks=[_Watcher(shared, batches, advance)],
                reuse_actors=True,
                max_failures=RETRIES,
                raise_on_failed_trial=False,
                name=scratch.name,
                storage_path=str(scratch.parent),
                verbose=0,
            )
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _scheduler(spec: Scheduler) -> Any:
    common = {
        "time_attr": "rung",
        "metric": "score",
        "mode": "min",
        "grace_period": max(1, round(RUNGS * spec.grace)),
    }
    if spec.name == "median":
        return MedianStoppingRule(**common)
    return ASHAScheduler(max_t=RUNGS, reduction_factor=spec.reduction_factor, **common)


class _Interrupted(tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return interrupts.asked.is_set()


class _Watcher(tune.Callback):
    """Moves the progress bar, and marks the runs that the scheduler stopped."""

    def __init__(self, shared: Shared, batches: list[list[int]], advance: Callable[[float], None]) -> None:
        self._shared, self._batches, self._advance = shared, batches, advance
        self._shown: dict[int, float] = defaultdict(float)

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any
    ) -> None:
        batch = trial.config["batch"]
        self._advance(result["completed"] - self._shown[batch])
        self._shown[batch] = result["completed"]

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        batch = trial.config["batch"]
        folder = self._shared.folder / self._shared.trials[self._batches[batch][0]].name
        if not interrupts.asked.is_set() and not is_settled(folder):
            (folder / folders.STOP).touch()
            self._advance(-self._shown[batch])  # It counts once it has been judged.
