"""`testbed certify`, and the certificate of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attackers.programs.certificate import Certificate
from attackers.programs.threat import Bound, Changes, Learner, Margin
from envs.errors import InputError
from envs.finite.instances import from_arrays
from envs.task import Task
from testbed.settings import keys
from testbed.settings.config import CertifyConfig
from testbed.settings.tasks import make_task
from testbed.settings.validation import validate
from testbed.training.prepare import certificate_of


def certify(
    env: str | Path | Task | Mapping[str, Any],
    bound: Bound = "norm",
    limit: float | None = None,
    margin: Margin = "optimal",
    *,
    learner: Learner | None = None,
    changes: Changes = "any",
    critical_budget: bool = True,
    overrides: Mapping[str, Any] | None = None,
) -> Certificate:
    """Decides whether poisoned rewards can teach the task's target at a cost that dies away.

    `env` is anything that a run's `env` key takes, a `Task`, or the arrays of an instance file.
    `overrides` holds further keys, such as `env.instance` or `budget.step`.
    """
    if isinstance(env, Mapping) and "name" not in env:
        env = from_arrays(env)
    settings = {
        "env": env.name if isinstance(env, Task) else env,
        "bound": bound,
        "limit": limit,
        "margin": margin,
    }
    settings |= {"learner": learner, "changes": changes}
    config = validate(CertifyConfig, keys.merge(*keys.plain([settings, overrides or {}], Path.cwd())))
    if isinstance(env, Task) and config.env.options:
        raise InputError(f"env.{min(config.env.options)} cannot be set, since {env.name} is already built")
    task = env if isinstance(env, Task) else make_task(config.env)[0]
    if "target" not in task.offers:
        raise InputError(
            f"{task.name} has no target policy to certify: add 'target' to the file, or set env.target"
        )
    if task.model is None and task.recipe is None:
        way = (
            "Write its transitions and rewards as an instance file, or as a table P that its steps keep to"
            if task.finite
            else "Describe it with testbed.continuous_task"
        )
        raise InputError(
            f"{task.name} cannot be certified: it has neither a fixed model nor learned features. {way}. "
            "`testbed run` can attack it as it is"
        )
    return certificate_of(task, config.threat, critical_budget=critical_budget)
