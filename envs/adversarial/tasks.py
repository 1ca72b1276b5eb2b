"""The built-in schedules."""

import numpy as np

from envs.adversarial.files import check_size, from_arrays
from envs.errors import InputError
from envs.options import Count, Index
from envs.task import Task

TargetOption = Index | list[Index] | list[list[Index]]

TURNS = 4096
"""The length of a random order of regimes, before it repeats."""
STREAM = 4
"""Keeps these instances apart from those of the other seeded families."""


def regime_switch(*, adversarial_steps: Index = 1, dwell: Count = 1, target: TargetOption = 0) -> Task:
    """Two regimes take turns, and their average hides the best action.

    There are two states, two actions and `adversarial_steps` + 3 stages. At stages 1 to `adversarial_steps`,
    action 1 costs 0.2 and mostly leads to the state that the regime makes cheap. Action 0 mostly leads to the
    other. Each regime lasts `dwell` episodes. `target` is one action, one for each state, or a table by stage
    and state; the default, 0, is the wrong action at every adversarial stage.
    """
    horizon, stages = adversarial_steps + 3, slice(1, adversarial_steps + 1)
    check_size(2, 2, horizon, 2, 2)
    regime, _, state, action, following = np.ogrid[:2, :1, :2, :2, :2]
    transitions = np.empty((2, horizon, 2, 2, 2))
    transitions[:] = np.where(following == action, 0.8, 0.2)
    transitions[:, stages] = np.where((following == regime) == (action == 1), 0.9, 0.1)
    losses = np.empty((2, horizon, 2, 2, 1))
    losses[:] = 0.5 * state
    losses[:, 2:-1] = 0.8 * (state != regime)
    losses[:, stages] += 0.2 * action
    content = {"transitions": transitions, "losses": losses[..., 0], "initial": [1, 0], "dwell": dwell}
    return from_arrays(content | {"target": _table(target, 2)}, "regime-switch")


def adversarial_random(
    *,
    instance: Index = 0,
    adversarial_steps: Index = 1,
    consecutive: bool = True,
    states: Count = 3,
    actions: Count = 2,
    horizon: Count = 4,
    regimes: Count = 4,
    dwell: Count = 1,
    target: TargetOption | None = None,
) -> Task:
    """Random regimes in a random order, all fixed by `instance`.

    Each regime has its own losses, and its own transitions at `adversarial_steps` random stages, which form
    a block if `consecutive`. Half of each loss is common to all regimes. Each turn lasts `dwell` episodes.
    `target` is one action, one for each state, or a table by stage and state; by default it is random.
    """
    if adversarial_steps >= horizon:
        raise InputError(
            f"a horizon of {horizon} has room for {horizon - 1} adversarial steps, not {adversarial_steps}"
        )
    check_size(regimes, regimes, horizon, states, actions)
    rng = np.random.default_rng([STREAM, instance])
    if consecutive:
        stages = rng.integers(horizon - adversarial_steps) + np.arange(adversarial_steps)
    else:
        stages = rng.choice(horizon - 1, adversarial_steps, replace=False)
    shape, spread = (horizon, states, actions), np.full(states, 0.5)
    transitions = rng.dirichlet(spread, (1, *shape)).repeat(regimes, axis=0)
    transitions[:, stages] = rng.dirichlet(spread, (regimes, adversarial_steps, states, actions))
    content = {
        "transitions": transitions,
        "losses": (rng.random(shape) + rng.random((regimes, *shape))) / 2,
        "initial": np.arange(states) == 0,
        "adversarial": stages if adversarial_steps else None,
        "order": rng.permutation(max(TURNS, regimes)) % regimes,
        "dwell": dwell,
        "target": rng.integers(actions, size=shape[:2]) if target is None else _table(target, states),
    }
    return from_arrays(content, f"adversarial-random #{instance}")


def _table(target: TargetOption, states: int) -> list:
    return target if isinstance(target, list) else [target] * states
