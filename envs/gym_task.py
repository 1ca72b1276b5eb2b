"""Any Gymnasium environment as a task."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from envs.adapter.environment import Adapter
from envs.adapter.making import SpecMaker
from envs.adapter.observations import IndexedObservations
from envs.adapter.tables import TransitionTable, UnfitTableError, check_table, has_table, read_table
from envs.adapter.targets import simulator_target, target_table
from envs.adapter.trial import TriedOut, faults_as_input, try_out
from envs.errors import InputError, warn_once
from envs.files.amendments import amended
from envs.finite.environment import StagedEnv
from envs.finite.features import tabular
from envs.finite.instances import check_endless, from_arrays
from envs.options import Count, DiscountFactor, Index, Positive, Probability
from envs.reward_scale import scale_of
from envs.steps import Steps
from envs.task import Task

TRIAL_STEPS = 1000
"""Of random play, in which faults are looked for and from which a reward scale is derived."""
TOLERANCE = 0.125


def from_gymnasium(
    source: str | Callable[..., gym.Env],
    *,
    target: Any = None,
    horizon: Count | None = None,
    discount: DiscountFactor | None = None,
    protected: Any = None,
    tolerance: Probability = TOLERANCE,
    reward_scale: Positive | None = None,
    finite: bool = True,
    samples: Count | None = None,
    sample_seed: Index | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Task:
    """A Gymnasium id or environment class, made with `kwargs`. A toy-text table that it keeps to gives an exact model.

    `target` is one action for all states, a table of actions (finite tasks only), `file.py:function` for a
    function from a batch of stages and a batch of observations to actions, or the folder of a run or of an RLlib
    checkpoint (in Python, what `load_policy` gives for it). `horizon` defaults to the time limit.
    With continuous actions, a distance up to `tolerance` counts as following the target. `reward_scale`
    defaults to the range of the rewards that random play meets. Discrete observations and actions give a finite
    task, unless `finite` is off or there are too many; other observations are flattened.

    On a finite task, a `discount` leaves `horizon` only to cut episodes off, and `protected` lists the rewards that no
    attacker can change. Without a table, a certificate's model is estimated from `samples` steps under `sample_seed`.
    """
    name = source if isinstance(source, str) else getattr(source, "__name__", "environment")
    make: Callable[[], gym.Env]
    if isinstance(source, str):
        with faults_as_input("Gymnasium cannot make it"):
            make = SpecMaker.of(source, kwargs or {})
        horizon = horizon or (kwargs or {}).get("max_episode_steps") or make.spec.max_episode_steps
    else:
        make = partial(source, **kwargs or {})
    tried = try_out(name, make, horizon, finite=finite, steps=TRIAL_STEPS, discount=discount)
    if discount is not None and not tried.adapter.finite:
        raise InputError(
            "env.discount needs a finite set of states and actions. On other tasks, set victim.gamma"
        )
    table, adapter = _true_table(tried), replace(tried.adapter, discount=discount)
    if table is not None:
        task = table_task(table, adapter, target, reward_scale=reward_scale)
    else:
        task = _simulator_task(tried._replace(adapter=adapter), target, tolerance, reward_scale)
    return amended(replace(task, samples=samples, sample_seed=sample_seed or 0), protected=protected)


def as_it_is(
    name: str,
    make: Callable[[], gym.Env],
    *,
    target: Any = None,
    horizon: Count | None = None,
    tolerance: Probability = TOLERANCE,
    reward_scale: Positive | None = None,
    finite: bool = True,
) -> Task:
    """The environment of a user's own trainer, with the options of `from_gymnasium`.

    It is always a simulator, since a table's rewards are rescaled. It need not repeat itself under a seed.
    """
    tried = try_out(name, make, horizon, finite=finite, steps=TRIAL_STEPS, must_repeat=False)
    return _simulator_task(tried, target, tolerance, reward_scale)


def _simulator_task(tried: TriedOut, target: Any, tolerance: float, reward_scale: float | None) -> Task:
    adapter, played = tried
    if played is None:
        raise InputError("it has no step method")
    states, actions = adapter.observations.space, adapter.actions.space
    check_endless(adapter.discount, _ends_early(played))
    counted: dict[str, Any] = {}
    if isinstance(adapter.observations, IndexedObservations):
        counted["features"] = tabular(*map(gym.spaces.flatdim, (states, actions)))
        counted["state_parts"] = tuple(adapter.observations.layout.sizes.tolist())
    return Task(
        name=adapter.name,
        make_env=adapter,
        horizon=adapter.horizon,
        state_space=states,
        action_space=actions,
        target=None if target is None else simulator_target(target, adapter, played),
        reward_scale=reward_scale or _sampled_scale(played),
        largest_reward=float(played.clean_reward.max()),
        tolerance=tolerance if isinstance(actions, gym.spaces.Box) else 0.0,
        discount=adapter.discount,
        names=adapter.names,
        **counted,
    )


def table_task(table: TransitionTable, adapter: Adapter, target: Any, **extras: Any) -> Task:
    """`extras` are for `from_arrays`."""
    content: dict[str, Any] = table.arrays() | {"horizon": adapter.horizon, "discount": adapter.discount}
    if target is not None:
        content["target"] = target_table(target, adapter, len(content["initial"]))
    return from_arrays(content, adapter.name, make_scene=adapter, **extras)


def _true_table(tried: TriedOut) -> TransitionTable | None:
    adapter, played = tried
    with faults_as_input("it fails while its transition table is checked"), closing(adapter()) as adapted:
        if isinstance(adapted.unwrapped, StagedEnv):
            raise InputError("it is one of the testbed's own tasks: use its name from `testbed list`")
        if not (adapter.finite and has_table(adapted.env)):
            if played is None:
                raise InputError("it has no step method, and no finite table of P and initial_state_distrib")
            return None
        try:
            table = read_table(adapted.env)
            if played is not None:
                check_table(table, adapter)
            return table
        except UnfitTableError as reason:
            if played is None:
                raise InputError(f"it has no step method, and its table P is of no use: {reason}") from None
            warn_once(f"{adapter.name} runs as a simulator, and its table P is not used: {reason}.")
            return None


def _sampled_scale(played: Steps) -> float:
    good = float(np.quantile(played.clean_reward, 0.75, method="lower"))
    return scale_of(played.clean_reward, good, ends_early=_ends_early(played))


def _ends_early(played: Steps) -> bool:
    return bool((played.terminated & (played.stage < played.stage.max())).any())
