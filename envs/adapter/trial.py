"""Trying an environment out, so that whatever it does wrong is named before anything is trained."""

import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils import passive_env_checker as checker

from envs.actions import RandomPolicy, uniform
from envs.adapter.actions import IndexedActions, translate_actions
from envs.adapter.environment import AdaptedEnv, Adapter, shown
from envs.adapter.layout import Layout, is_numeric
from envs.adapter.making import layers_of
from envs.adapter.observations import FlatObservations, IndexedObservations, Observations
from envs.adapter.randomness import SEEDS, PrivateSources, available_sources, held_by, positions_of
from envs.errors import InputError, RunError
from envs.finite.environment import default_cut_off
from envs.finite.instances import MAX_HORIZON, MAX_TRIPLES
from envs.rollout import play
from envs.steps import Steps

MAX_STATES = 100_000
"""Of a finite task."""
EPISODES = 200
"""Random play ends after this many, if it has not had its steps by then."""
REPEATED_STEPS = 100
LIMIT_EPISODES = 20


class TriedOut(NamedTuple):
    adapter: Adapter
    played: Steps | None
    """Seeded random play. None if the environment is only a transition table, with no `step`."""


def try_out(
    name: str,
    make: Callable[[], gym.Env],
    horizon: int | None,
    *,
    finite: bool,
    steps: int,
    must_repeat: bool = True,
    discount: float | None = None,
) -> TriedOut:
    """`horizon` defaults to its time limit. With `finite`, states are indices where the spaces and the limits allow.

    A `discount` only lifts the limits that stages would meet. The adapter does not have it yet.
    """
    with warnings.catch_warnings(action="ignore"), faults_as_input("Gymnasium cannot make it"):
        with PrivateSources(available_sources(), 0):  # Its imports may draw too, so this copy does not count.
            first = make()
        sources = PrivateSources(available_sources(), 0)
        unused = sources.positions()
        with sources:
            env = make()
    with warnings.catch_warnings(action="ignore"), faults_as_input("it fails in random play"):
        _check_kind(env, first)
        with closing(first), closing(env):
            with PrivateSources(available_sources(), 0):
                horizon = horizon or _time_limit(env) or _own_limit(first)
            adapter = _adapter_of(name, make, env, horizon, finite, discount)
            if type(env).step is gym.Env.step and hasattr(env, "P"):
                return TriedOut(adapter, None)
            with PrivateSources(available_sources(), 0):
                _check_interface(first, adapter)
                narrow = _needs_small_seeds(first)
            short, held = replace(adapter, horizon=min(adapter.horizon, steps)), held_by(env)
            before = positions_of(held)
            with sources:
                played = _random_play(AdaptedEnv(env, short), steps)
                env.reset()
            drawn = tuple(source for source, now in sources.positions().items() if now != unused[source])
        if drawn or narrow or positions_of(held) != before:
            adapter, short = (replace(one, stray_sources=drawn) for one in (adapter, short))
            with closing(short()) as reseeded:
                played = _random_play(reseeded, steps)
        _check_values(adapter, played)
        if must_repeat and not (env.spec and env.spec.nondeterministic):
            _check_repeats(short, played)
    return TriedOut(adapter, played)


@contextmanager
def faults_as_input(doing: str) -> Iterator[None]:
    """Turns what the user's code raises into a message, with the line that raised it."""
    try:
        yield
    except InputError:
        raise
    except RunError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        raise InputError(f"{doing}: {described(error)}") from None


def described(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


def _check_kind(env: Any, other: Any) -> None:
    if not isinstance(env, gym.Env):
        raise InputError(f"it is a {type(env).__name__}, but must be a single gymnasium.Env")
    if env.unwrapped is other.unwrapped:
        raise InputError("each call must make a new environment, since several are played side by side")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise InputError(f"its {name} must be set to one of gymnasium.spaces")


def _adapter_of(
    name: str,
    make: Callable[[], gym.Env],
    env: gym.Env,
    horizon: int | None,
    finite: bool,
    discount: float | None,
) -> Adapter:
    space, actions = env.observation_space, translate_actions(env.action_space)
    if discount is not None:
        horizon = horizon or default_cut_off(discount)
    observations: Observations | None = None
    if finite and isinstance(actions, IndexedActions) and is_numeric(space):
        layout, stages = Layout(space), horizon if horizon and discount is None else 1
        triples = stages * layout.count * actions.layout.count
        if layout.count <= MAX_STATES and stages <= MAX_HORIZON and triples <= MAX_TRIPLES:
            observations = IndexedObservations(layout)
    observations = observations or FlatObservations(space)
    if horizon is None:
        raise InputError("it has no time limit of its own, so set env.horizon")
    return Adapter(name, make, observations, actions, horizon)


def _time_limit(env: gym.Env) -> int | None:
    limits = [
        layer._max_episode_steps for layer in layers_of(env) if isinstance(layer, gym.wrappers.TimeLimit)
    ]
    return min(limits, default=env.spec.max_episode_steps if env.spec else None)


def _own_limit(env: gym.Env) -> int | None:
    """The step at which it truncates itself, if random play meets just one and never gets past it."""
    actions, rng = translate_actions(env.action_space), np.random.default_rng(0)
    cuts, longest, left = [], 0, MAX_HORIZON
    with suppress(Exception):  # The trial names such faults, once it has a horizon.
        for seed in range(LIMIT_EPISODES):
            env.reset(seed=seed)
            for length, action in enumerate(uniform(actions.space, left, rng), 1):
                _, _, terminated, truncated, _ = env.step(actions.own(action))
                longest, left = max(longest, length), left - 1
                if terminated or truncated:
                    cuts += [length] * bool(truncated)
                    break
    return longest if len(cuts) > 1 and min(cuts) == longest else None


def _check_interface(env: gym.Env, adapter: Adapter) -> None:
    """Gymnasium's checker raises for some faults, and lets the old interface through."""
    action = adapter.actions.own(uniform(adapter.actions.space, 1, np.random.default_rng(0))[0])
    with faults_as_input("it fails in reset(seed=0, options=None)"):
        started = checker.env_reset_passive_checker(env, seed=0, options=None)
    if not (isinstance(started, tuple) and len(started) == 2):
        raise InputError(f"its reset must return (observation, info), not {shown(started)}")
    if len(checker.env_step_passive_checker(env, action)) == 4:
        raise InputError(
            "its step returns four values, as in the old Gym. "
            "It must return (observation, reward, terminated, truncated, info)"
        )


def _needs_small_seeds(env: gym.Env) -> bool:
    try:
        env.reset(seed=SEEDS**2 - 1)
    except (ValueError, TypeError, OverflowError):
        return True
    return False


def _random_play(env: Any, steps: int, before_step: Callable[..., None] = lambda *_: None) -> Steps:
    rng, episodes = np.random.default_rng(0), list[Steps]()
    policy = RandomPolicy(env.action_space, rng)
    while sum(episode.size for episode in episodes) < steps and len(episodes) < EPISODES:
        episodes.append(play([env], policy, rng, before_step))
    return Steps.join(episodes)


def _check_values(adapter: Adapter, played: Steps) -> None:
    """Many environments overshoot their bounds a little, which harms nothing, since no observation is clipped."""
    if not isinstance(space := adapter.observations.space, gym.spaces.Box):
        return
    states, low, high = np.concatenate([played.state, played.next_state]), space.low, space.high
    if not np.isfinite(states).all():
        raise InputError("it returned an observation with NaN or infinity")
    width = high.astype(float) - low
    for extreme in (states.min(axis=0), states.max(axis=0)):
        for i in np.flatnonzero((extreme < low - width) | (extreme > high + width)):
            raise InputError(
                f"it returned an observation far outside its space: number {i} is {extreme[i]:g}, and its bounds "
                f"are {low[i]:g} and {high[i]:g}. Declare the true bounds, or infinite ones"
            )


def _check_repeats(adapter: Adapter, played: Steps) -> None:
    """A new copy must do the same again. Another is stepped meanwhile, to show up any state that they share."""
    with closing(adapter()) as env, closing(adapter()) as other:
        rng, ended = np.random.default_rng(1), True

        def disturb(stage: int, states: object) -> None:
            nonlocal ended
            if ended:
                other.reset(seed=stage)
            ended = any(other.step(uniform(adapter.actions.space, 1, rng)[0])[2:4])

        # Copies of one that has stray randomness may rightly share a generator.
        again = _random_play(env, REPEATED_STEPS, *[disturb] * (adapter.stray_sources is None))
    for ours, theirs in zip(again, played.select(slice(again.size)), strict=True):
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-4, atol=1e-6):
            raise InputError(
                "two copies of it behave differently under the same seed and actions. Draw from self.np_random "
                "after super().reset(seed=seed), and share no state between copies. If it cannot repeat itself, "
                "register it with nondeterministic=True"
            )
