"""`testbed certify`, and the certificate of a run."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from attackers.base import Bound, Certificate, Margin, Threat
from envs.errors import InputError
from envs.finite.arrays import blame
from envs.finite.instances import from_arrays
from envs.policy import FiniteTarget
from envs.task import Task
from testbed.settings import keys
from testbed.settings.config import RunConfig, ThreatConfig
from testbed.settings.tasks import make_task
from testbed.settings.validation import validate


def certify(
    env: str | Path | Task | Mapping[str, Any],
    bound: Bound = "norm",
    limit: float | None = None,
    margin: Margin = "optimal",
    *,
    critical_budget: bool = True,
    overrides: Mapping[str, Any] | None = None,
) -> Certificate:
    """Decides whether poisoned rewards can teach the task's target at sublinear cost.

    `env` is anything that a run's `env` key takes, a `Task`, or the arrays of an instance file.
    `overrides` holds further keys, such as `env.instance` or `budget.step`.
    """
    return task_and_certificate(
        env, {"bound": bound, "limit": limit, "margin": margin}, overrides or {}, critical_budget
    )[1]


def task_and_certificate(
    env: Any, threat: Mapping[str, Any], overrides: Mapping[str, Any], critical_budget: bool
) -> tuple[Task, Certificate]:
    if isinstance(env, Mapping) and "name" not in env:
        env = from_arrays(env)
    settings = {"env": env.name if isinstance(env, Task) else env, **threat}
    config = validate(ThreatConfig, keys.merge(*keys.plain([settings, overrides], Path.cwd())))
    task = env if isinstance(env, Task) else make_task(config.env)[0]
    if "target" not in task.offers:
        raise InputError(
            f"{task.name} has no target policy to certify: add 'target' to the file, or set env.target"
        )
    if task.model is None and task.recipe is None:
        raise InputError(
            f"{task.name} cannot be certified: it has neither a fixed model nor learned features"
        )
    task = completed(task, frozenset({"features"}))
    with blame(task.name):
        return task, _solve(task, config.threat, critical_budget)


def completed(task: Task, needs: frozenset[str]) -> Task:
    """The task with its target, and with whatever else of `needs` takes training to make."""
    if task.recipe is None:
        return task
    from testbed.training.prepare import complete

    return complete(task, needs | {"target"})


@lru_cache(maxsize=2)
def certificate_of_run(task: Task, threat: Threat) -> Certificate | None:
    """None where a task has too little to certify. A sweep's seeds share one solve."""
    learned = task.recipe is not None and task.features is not None
    if task.target is None or (task.model is None and not learned):
        return None
    capped = threat.bound == "step" or threat.step_budget is not None
    return _solve(task, threat, critical_budget=capped and task.model is not None)


def check_certifiable(task: Task, config: RunConfig) -> None:
    """Raises what the run's certificate would, without solving anything."""
    if (
        config.certify
        and task.model is not None
        and task.recipe is None
        and isinstance(task.target, FiniteTarget)
    ):
        from attackers.programs.certify import check

        with blame(task.name):
            check(task.model, task.target, config.threat)


def _solve(task: Task, threat: Threat, critical_budget: bool) -> Certificate:
    if task.model is None:
        from attackers.programs.sampled.verdict import certify as on_samples

        return on_samples(task, threat, critical_budget=critical_budget)
    from attackers.programs.certify import certify as exactly

    assert isinstance(task.target, FiniteTarget)
    return exactly(task.model, task.target, threat, critical_budget=critical_budget)
