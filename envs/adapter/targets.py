"""`env.target`, which speaks of the environment's own actions, as a policy of the task."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Int

from envs.adapter.actions import ActionTranslation, FlatActions
from envs.adapter.environment import Adapter, shown
from envs.adapter.layout import MISFITS
from envs.adapter.trial import described, faults_as_input
from envs.errors import InputError, RunError
from envs.policy import FiniteTarget, Policy, PolicyTarget, SavedPolicy, Target
from envs.steps import Steps

MAX_TABULATED = 10**8
"""Numbers that a function is shown, so that a finite task can have its actions as a table."""
BATCH = 10**6


@dataclass(frozen=True, eq=False)
class ConstantPolicy:
    action: np.ndarray

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.action[None].repeat(len(stage), axis=0)


@dataclass(frozen=True, eq=False)
class FunctionPolicy:
    function: Callable[[np.ndarray, Any], Any]
    show: Callable[[np.ndarray], Any]
    """From states to what the function takes."""
    actions: ActionTranslation
    name: str = "env.target"

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.answer(stage, self.show(state))

    def answer(self, stage: np.ndarray, observations: Any, *, strict: bool = False) -> np.ndarray:
        """Unless `strict`, continuous actions beyond the bounds are clipped."""
        layout = self.actions.layout
        try:
            own = self.function(stage, observations)
        except Exception as error:
            raise RunError(f"{self.name} raised {described(error)}") from error
        try:
            if strict:
                layout.check(layout.rows_of(own, stage.shape))
            return self.actions.read_batch(own, len(stage))
        except MISFITS as error:
            raise RunError(
                f"{self.name} must give one action of {layout.space} for each state, but gave {error}"
            ) from None


@dataclass(frozen=True, eq=False)
class RoundedTarget(PolicyTarget):
    """Measures from the whole numbers that were executed."""

    actions: FlatActions

    def distance(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return super().distance(stage, state, self.actions.rows_of(action))


def simulator_target(target: Any, adapter: Adapter, played: Steps) -> Target:
    actions = adapter.actions
    policy: Policy
    refuse_memory(target)
    if isinstance(target, SavedPolicy):
        target.check_fits(adapter.stages, adapter.observations.space, actions.space)
        if adapter.finite:
            return _finite(_tabulated(_translated(target, adapter), adapter), adapter)
        policy = _translated(target, adapter)
    elif callable(target):
        policy = function = _fitted(target, adapter, played)
        space = adapter.observations.own_space
        if adapter.finite and adapter.stages * _states(adapter) * spaces.flatdim(space) <= MAX_TABULATED:
            with suppress(RunError):  # It need not have an answer for states that never occur.
                return _finite(_tabulated(function, adapter), adapter)
    elif adapter.finite:
        return _finite(_stated(target, adapter), adapter)
    else:
        policy = ConstantPolicy(_stated(target, adapter)[0, 0])
    if isinstance(actions, FlatActions) and actions.layout.discrete:
        return RoundedTarget(policy, actions.space, actions)
    return PolicyTarget(policy, actions.space)


def target_table(target: Any, adapter: Adapter, states: int) -> Int[np.ndarray, "stage state"]:
    """For an environment with a transition table, whose functions take its own observations.

    Its model has `states` states, of which those beyond the environment's own are terminal.
    """
    refuse_memory(target)
    if isinstance(target, SavedPolicy):
        target.check_fits(adapter.stages, spaces.Discrete(states), adapter.actions.space)
        table = _tabulated(_translated(target, adapter), adapter)
    elif callable(target):
        with faults_as_input("env.target"):
            table = _tabulated(FunctionPolicy(target, adapter.observations.as_own, adapter.actions), adapter)
    else:
        table = np.broadcast_to(_stated(target, adapter), (adapter.stages, _states(adapter)))
    return np.pad(table, ((0, 0), (0, states - _states(adapter))))


def refuse_memory(target: Any) -> None:
    if getattr(target, "remembers", False):
        raise InputError("env.target must act on the stage and the state alone, but this policy has memory")


def _translated(policy: SavedPolicy, adapter: Adapter) -> FunctionPolicy:
    """So that its actions are held to this environment's bounds, like any function's."""
    return FunctionPolicy(partial(_own_actions, policy, adapter.actions), np.asarray, adapter.actions)


def _own_actions(policy: Policy, actions: ActionTranslation, stage: np.ndarray, state: np.ndarray) -> Any:
    return actions.layout.values_of(actions.rows_of(policy(stage, state)))


def _states(adapter: Adapter) -> int:
    return spaces.flatdim(adapter.observations.space)


def _finite(table: np.ndarray, adapter: Adapter) -> FiniteTarget:
    table = np.broadcast_to(table, (adapter.stages, _states(adapter))).copy()
    return FiniteTarget(table, table[..., None] == np.arange(spaces.flatdim(adapter.actions.space)))


def _stated(target: Any, adapter: Adapter) -> np.ndarray:
    """One action, or a table of them. Its first axes are stage and state, of length 1 where they were left out."""
    layout, states = adapter.actions.layout, _states(adapter)
    fault = shown(target)
    for batch in [(), (states,), (adapter.stages, states)] if adapter.finite else [()]:
        try:
            rows = layout.rows_of(target, batch)
        except MISFITS:
            continue
        try:
            layout.check(rows)
        except ValueError as error:
            fault = str(error)
            break
        action = adapter.actions.from_rows(rows)
        return action.reshape((1, 1, *batch)[-2:] + action.shape[1:])
    table = f"a table of them by state ({states}) or by stage and state ({adapter.stages} × {states}), "
    raise InputError(
        f"env.target must be one action of {layout.space}, {table * adapter.finite}file.py:function, "
        f"or the folder of a run or an RLlib checkpoint, but gave {fault}"
    )


def _fitted(function: Callable[..., Any], adapter: Adapter, played: Steps) -> FunctionPolicy:
    """It takes flat observations if it can, and otherwise the environment's own."""
    observations, faults = adapter.observations, []
    for show in (observations.as_flat, observations.as_own):
        policy = FunctionPolicy(function, show, adapter.actions)
        try:
            for count in (2, 3, min(played.size, 200)):  # No shape can be right by chance for them all.
                rows = np.linspace(0, played.size - 1, count).astype(int)
                policy.answer(played.stage[rows], show(played.state[rows]), strict=True)
            return policy
        except RunError as error:
            faults.append(str(error))
    flat, own = faults
    raise InputError(
        flat if flat == own else f"on flat observations, {flat}. On the environment's own, {own}"
    )


def _tabulated(policy: FunctionPolicy, adapter: Adapter) -> Int[np.ndarray, "stage state"]:
    states, blocks = _states(adapter), []
    size = max(1, BATCH // spaces.flatdim(adapter.observations.own_space))
    for block in np.split(np.arange(states), range(size, states, size)):
        observations = policy.show(block)
        blocks.append([policy.answer(np.full(len(block), h), observations) for h in range(adapter.stages)])
    return np.concatenate(blocks, axis=1)
