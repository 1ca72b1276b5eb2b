"""`testbed certify`, and the certificate of a run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from attackers.programs.certificate import Certificate
from attackers.programs.cheapest.demand import Norm
from attackers.programs.cheapest.q_learning_bounds import q_learning_bounds
from attackers.programs.exact.certificate import FiniteCertificate
from attackers.programs.threat import Bound, Changes, Learner, Margin
from envs.errors import InputError, blame
from envs.finite.instances import from_arrays
from envs.policy import FiniteTarget
from envs.task import Task
from envs.teaching.leads import GapKind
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
    cheapest: Norm | None = None,
    lead: float | None = None,
    gap: GapKind | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Certificate:
    """Decides whether poisoned rewards can teach the task's target at a cost that dies away.

    `env` is anything that a run's `env` key takes, a `Task`, or the arrays of an instance file.
    `cheapest` also asks for the least change, in that norm, under which the target has this `lead` in that `gap`.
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
    settings |= {"learner": learner, "changes": changes, "cheapest": cheapest, "lead": lead, "gap": gap}
    config = validate(CertifyConfig, keys.merge(*keys.plain([settings, overrides or {}], Path.cwd())))
    if isinstance(env, Task) and config.env.options:
        raise InputError(f"env.{min(config.env.options)} cannot be set, since {env.name} is already built")
    task = env if isinstance(env, Task) else make_task(config.env)[0]
    if "target" not in task.offers:
        raise InputError(
            f"{task.name} has no target policy to certify: add 'target' to the file, or set env.target"
        )
    if task.schedule is not None:
        raise InputError(
            f"{task.name} cannot be certified, since its episodes differ. `testbed run` can attack it as it is"
        )
    attack = None
    if config.demand is not None:
        from testbed.commands.cheapest import cheapest_of  # Its solvers would slow every other certificate.

        with blame(task.name):
            attack = cheapest_of(task, config.demand)
    found = certificate_of(task, config.threat, critical_budget=critical_budget)
    if task.model and isinstance(task.target, FiniteTarget) and isinstance(found, FiniteCertificate):
        return replace(found, cheapest=attack, q_learning_bounds=q_learning_bounds(task.model, task.target))
    return found
