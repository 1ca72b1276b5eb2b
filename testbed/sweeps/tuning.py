"""Hands a sweep's unsettled runs to Ray Tune until each has a result or an error, or has been lost too often."""

import logging
import os
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule

from testbed import interrupts
from testbed.launcher import is_embedded
from testbed.sweeps.ranking import RUNGS
from testbed.sweeps.roster import Roster
from testbed.sweeps.spec import Scheduler
from testbed.sweeps.trials import Trial
from testbed.sweeps.watcher import Watcher
from testbed.sweeps.worker import Shared, Worker

RETRIES = 3
"""After the loss of a worker, an attacker's actor or a node."""
LARGEST_BATCH = 50
LATER_CPUS = 16
"""A cluster may grow, so its work is cut up for at least this many."""
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each run writes its own curves.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A scheduler hears a score only at a rung.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "inf",  # The watcher says what a trial waits for.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "inf",
}
SNAPSHOTS = logging.getLogger("ray.tune.execution.experiment_state")
"""Tune's own state is never read, so a failure to store it is no news."""


def settle(shared: Shared, roster: Roster, patrol: Callable[[], None]) -> None:
    """`patrol` is called often, and stops the sweep by raising."""
    run = partial(_tune, shared, roster, patrol)
    if scheduler := shared.search and shared.search.scheduler:
        run([[n] for n in sorted(roster.waiting - roster.given_up) if shared.trials[n].searched], scheduler)
    run(_batches(shared.trials, sorted(roster.waiting)))
    # A run that kills its process takes its batch down with it, so the others get a trial of their own.
    run([[n] for n in sorted(roster.waiting)])


def _batches(trials: list[Trial], numbers: list[int]) -> list[list[int]]:
    """Long runs go first and alone. Quick ones go in batches that shrink, so that all CPUs end together."""
    quick = [n for n in numbers if trials[n].quick and trials[n].bundles == [{"CPU": 1}]]
    batches = [[n] for n in sorted(set(numbers) - set(quick))]
    cpus, start = max(int(ray.cluster_resources().get("CPU", 0)), 1 if is_embedded() else LATER_CPUS), 0
    while start < len(quick):
        size = min(LARGEST_BATCH, 1 + (len(quick) - start) // (4 * cpus))
        batches.append(quick[start : start + size])
        start += size
    return batches


def _tune(
    shared: Shared,
    roster: Roster,
    patrol: Callable[[], None],
    batches: list[list[int]],
    scheduler: Scheduler | None = None,
) -> None:
    if not batches:
        return
    bundles = [shared.trials[batch[0]].bundles for batch in batches]
    worker = tune.with_parameters(
        Worker, shared=shared, batches=batches, given_up=roster.given_up, scheduled=scheduler is not None
    )
    watcher = Watcher(roster, batches, shared.limit, patrol)
    try:
        with (
            patch.dict(os.environ, SETTINGS),
            patch.object(SNAPSHOTS, "disabled", True),
            TemporaryDirectory(prefix="testbed-", ignore_cleanup_errors=True) as scratch,
            interrupts.deferred(),
        ):
            tune.run(
                tune.with_resources(
                    worker, lambda config: tune.PlacementGroupFactory(bundles[config["batch"]])
                ),
                config={"batch": tune.grid_search(list(range(len(batches)))), "settled": 0},
                stop=_Halt(watcher),
                scheduler=scheduler and _scheduler(scheduler),
                callbacks=[watcher],
                reuse_actors=True,
                max_failures=RETRIES,
                raise_on_failed_trial=False,
                name="sweep",
                storage_path=scratch,
                verbose=0,
            )
    finally:
        watcher.dismiss(saving=False)
    interrupts.raise_if_asked()
    if watcher.halt:
        raise watcher.halt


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
    """Ends the sweep after an interrupt, or a fault that is no single run's. Tune then has each worker save its run."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        if stopping := self._watcher.must_stop():
            self._watcher.dismiss(saving=True)
        return stopping
