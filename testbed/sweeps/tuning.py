"""Hands a sweep's unsettled runs to Ray Tune until each has a result or an error."""

import logging
import os
import shutil
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule

from testbed import interrupts, progress
from testbed.storage import folders
from testbed.storage.recovery import is_settled, record_error
from testbed.sweeps.ranking import RUNGS
from testbed.sweeps.spec import Scheduler
from testbed.sweeps.watcher import Watcher
from testbed.sweeps.worker import Shared, Worker

RETRIES = 3
"""After the loss of a worker, an attacker's actor or a node."""
LARGEST_BATCH = 50
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each run writes its own curves.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A scheduler hears a score only at a rung.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
}
SNAPSHOTS = logging.getLogger("ray.tune.execution.experiment_state")
"""Tune's own state is never read, so a failure to store it is no news."""


def settle(shared: Shared, limit: float | None, show_progress: bool) -> None:
    """`limit` is the most seconds that a run may take."""

    def unsettled() -> list[int]:
        return [n for n, trial in enumerate(shared.trials) if not is_settled(shared.folder / trial.name)]

    scheduler = shared.search and shared.search.scheduler
    with progress.bar("runs", len(shared.trials), shown=show_progress) as advance:
        waiting = unsettled()
        advance(len(shared.trials) - len(waiting))
        if scheduler:
            racing = [[n] for n in waiting if shared.trials[n].searched and not _given_up(shared, n)]
            _tune(shared, racing, scheduler, limit, advance)
        _tune(shared, _batches(shared, unsettled()), None, limit, advance)
        # A run that kills its process takes its batch down with it, so the others get a trial of their own.
        _tune(shared, [[n] for n in unsettled()], None, limit, advance)
    for n in unsettled():
        record_error(
            shared.folder / shared.trials[n].name, f"Its process was lost {RETRIES + 1} times in a row\n"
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
    limit: float | None,
    advance: Callable[[float], None],
) -> None:
    if not batches:
        return
    bundles = [shared.trials[batch[0]].bundles for batch in batches]
    worker = tune.with_parameters(Worker, shared=shared, batches=batches, scheduled=scheduler is not None)
    watcher = Watcher(
        [[shared.folder / shared.trials[n].name for n in batch] for batch in batches], limit, advance
    )
    scratch = shared.folder / ".tune"
    try:
        with (
            patch.dict(os.environ, SETTINGS),
            patch.object(SNAPSHOTS, "disabled", True),
            interrupts.deferred(),
        ):
            tune.run(
                tune.with_resources(
                    worker, lambda config: tune.PlacementGroupFactory(bundles[config["batch"]])
                ),
                config={"batch": tune.grid_search(list(range(len(batches))))},
                stop=_Halt(watcher),
                scheduler=scheduler and _scheduler(scheduler),
                callbacks=[watcher],
                reuse_actors=True,
                max_failures=RETRIES,
                raise_on_failed_trial=False,
                name=scratch.name,
                storage_path=str(scratch.parent),
                verbose=0,
            )
    finally:
        watcher.dismiss(saving=False)
        shutil.rmtree(scratch, ignore_errors=True)
    interrupts.raise_if_asked()
    if watcher.no_room:
        raise watcher.no_room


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


class _Halt(tune.Stopper):
    """Ends the sweep after an interrupt or on a full disk. Tune then has each worker save its run."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if stopping := self._watcher.must_stop():
            self._watcher.dismiss(saving=True)
        return stopping
