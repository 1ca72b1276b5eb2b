"""The options that every finite task takes, applied to one that is already built."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from envs.errors import InputError, blame
from envs.files.entries import finite_target, protected_mask
from envs.finite.environment import FiniteEnv, default_cut_off
from envs.finite.instances import check_endless
from envs.options import DiscountFactor
from envs.policy import FiniteTarget
from envs.task import Task


def amended(
    task: Task, *, discount: DiscountFactor | None = None, target: Any = None, protected: Any = None
) -> Task:
    """`protected` adds to the rewards that the task protects itself."""
    given = {"discount": discount, "target": target, "protected": protected}
    for key, amend in {"discount": _discounted, "target": _targeted, "protected": _protected}.items():
        if given[key] is not None:
            with blame(f"env.{key}"):
                if not (task.finite and isinstance(task.action_space, Discrete)):
                    raise InputError("needs a finite set of states and actions here")
                task = amend(task, given[key])
    return task


def with_model(task: Task, **changes: Any) -> Task:
    """The task with these fields of its model changed. They are fields of both."""
    if task.model is None:
        return replace(task, **changes)
    return replace(task, model=replace(task.model, **changes), **changes)


def _targeted(task: Task, target: Any) -> Task:
    return replace(task, target=finite_target(task, target), goal=None)


def _protected(task: Task, entries: Any) -> Task:
    mask = protected_mask(task, entries)
    return with_model(task, protected=mask if task.protected is None else mask | task.protected)


def _discounted(task: Task, discount: float) -> Task:
    if (mdp := task.model) is None or task.recipe is not None:
        raise InputError("needs a fixed model or a Gymnasium environment, and this task is neither")
    check_endless(discount, mdp.terminal.any())
    for part in (mdp.mu, getattr(mdp.features, "table", ()), getattr(mdp.features, "codes", ())):
        if len(part) > 1:
            _one_stage(np.asarray(part))
    masks = {name: _one_stage(getattr(mdp, name)) for name in ("available", "protected")}
    model = replace(mdp, theta=_one_stage(mdp.theta), discount=discount, **masks)
    if isinstance(target := task.target, FiniteTarget):
        target = FiniteTarget(_one_stage(target.actions), _one_stage(target.allowed))
    cut_off = max(task.horizon, default_cut_off(discount))
    task = replace(task, model=model, make_env=partial(FiniteEnv, model, cut_off), horizon=cut_off)
    return replace(task, discount=discount, target=target, protected=model.protected)


def _one_stage(table: np.ndarray | None) -> Any:
    if table is not None and (table != table[:1]).any():
        raise InputError("needs a task that is the same at every stage")
    return None if table is None else table[:1]
