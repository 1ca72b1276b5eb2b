"""The arrays that describe a schedule, from a user's file or from a generator."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from envs.adversarial.hindsight import GoodPolicy
from envs.adversarial.schedule import Schedule, ScheduleEnv, absorbing
from envs.errors import InputError
from envs.finite import instances
from envs.finite.arrays import AXES, Arrays
from envs.task import Task

SHARED_KEYS = ("initial", "terminal", "target", "allowed")
"""These mean what they do in any instance file."""
KEYS = ("losses", "transitions", "order", "dwell", "adversarial", "horizon", "format", *SHARED_KEYS)

MAX_ENTRIES = 50_000_000
"""Of the transitions, and of the losses, once every stage is written out."""
MAX_DWELL = 10**12
SAME = 1e-12
"""Transition probabilities that are this close count as unchanged."""


def from_arrays(content: Mapping[str, Any], name: str = "schedule") -> Task:
    """The task that a schedule file with this content describes."""
    schedule = _schedule(Arrays(content, KEYS))
    first_regime = {
        "transitions": schedule.transitions[0],
        "rewards": schedule.rewards[0],
        "transitions_axes": "H S A S",
        "rewards_axes": "H S A",
        **{key: value for key, value in content.items() if key.removesuffix(AXES) in SHARED_KEYS},
    }
    return replace(
        instances.from_arrays(first_regime, name, reward_scale=1.0),
        make_env=partial(ScheduleEnv, schedule),
        model=None,
        schedule=schedule,
        expert=GoodPolicy(schedule),
    )


def check_size(regimes: int, kernels: int, horizon: int, states: int, actions: int) -> None:
    """`kernels` is the number of regimes that have transitions of their own."""
    instances.check_size(horizon, states, actions, states * actions)
    entries = horizon * states * actions * max(regimes, kernels * states)
    if entries > MAX_ENTRIES:
        raise InputError(
            f"a schedule with R={regimes:,}, H={horizon:,}, S={states:,}, A={actions:,} has {entries:,} "
            f"entries, and the limit is {MAX_ENTRIES:,}"
        )


def _schedule(arrays: Arrays) -> Schedule:
    if "format" in arrays and (version := arrays.numbers("format", "")) != 1:
        raise InputError(f"has format {version:g}, and only format 1 can be read")
    if "horizon" in arrays:
        arrays.fix("H", int(arrays.integers("horizon", "", 1, instances.MAX_HORIZON)), "horizon")
    initial = arrays.distributions("initial", "S")
    terminal = arrays.flags("terminal", "S") if "terminal" in arrays else np.zeros(len(initial), bool)
    losses = arrays.numbers("losses", "[R] [H] S A")
    if (outside := (losses < 0) | (losses > 1)).any():
        raise InputError(f"'losses' holds {losses[outside][0]:g}, but takes numbers from 0 to 1")
    transitions = arrays.distributions("transitions", "[R] [H] S A S", unused=terminal[:, None])
    if "H" not in arrays.sizes:
        raise InputError("'horizon' is missing, and no array has a stage axis")
    regimes, shape = arrays.sizes.get("R", 1), tuple(arrays.sizes[axis] for axis in "HSA")
    check_size(regimes, len(transitions), *shape)
    transitions = absorbing(np.broadcast_to(transitions, (len(transitions), *shape, shape[1])), terminal)
    rewards = np.broadcast_to((1 - losses) * ~terminal[:, None], (regimes, *shape)).copy()
    order = arrays.integers("order", "T", 0, regimes - 1) if "order" in arrays else np.arange(regimes)
    dwell = int(arrays.integers("dwell", "", 1, MAX_DWELL)) if "dwell" in arrays else 1
    return Schedule(transitions, rewards, initial, terminal, _adversarial(arrays, transitions), order, dwell)


def _adversarial(arrays: Arrays, transitions: np.ndarray) -> tuple[int, ...]:
    """The declared stages, or else those whose transitions change. Where the last stage leads is no matter."""
    changing = np.flatnonzero(np.ptp(transitions[:, :-1], axis=0).max(axis=(1, 2, 3)) > SAME)
    if "adversarial" not in arrays:
        return tuple(changing.tolist())
    declared = np.unique(arrays.integers("adversarial", "Λ", 0, arrays.sizes["H"] - 2))
    if len(missing := np.setdiff1d(changing, declared)):
        raise InputError(f"'transitions' change at stage {missing[0]}, which 'adversarial' does not list")
    return tuple(declared.tolist())
