"""Describing a continuous task: its simulator, and what its target and features are learned from."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Annotated, Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
from annotated_types import Ge, Lt
from jaxtyping import Float

from envs.actions import Jittering, RandomPolicy, Wandering, has_several_dimensions
from envs.adapter.actions import ActionTranslation
from envs.adapter.environment import Adapter
from envs.adapter.targets import simulator_target
from envs.adapter.trial import try_out
from envs.continuous.probes import depth_of
from envs.errors import InputError, blame
from envs.options import Count, Index
from envs.policy import Policy
from envs.representation.settings import GUIDED, Device, Dim, FeatureTraining, Loss
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Goal, Task

Trainer = Literal["ppo", "sac"]

TRIAL_STEPS = 200
"""Of random play, in which the simulator's faults are looked for."""
JITTERS = (0.1, 0.2, 0.35, 0.5)


@dataclass(frozen=True)
class OnOwnActions:
    """A function of steps that is shown the environment's own actions, instead of the task's."""

    function: Callable[[Steps], Float[np.ndarray, "step"]]
    actions: ActionTranslation

    def __call__(self, steps: Steps) -> Float[np.ndarray, "step"]:
        own = self.actions.layout.values_of(self.actions.rows_of(steps.action))
        return self.function(steps._replace(action=own))


@dataclass(frozen=True)
class ContinuousRecipe:
    target_reward: Callable[[Steps], Float[np.ndarray, "step"]]
    """The modified reward that the target is trained on, in about [0, 1]."""
    reward_range: tuple[float, float]
    discount: float
    """Of the values that certificates compare."""
    strength: float
    """The default limit on the RMS change, in reward scales."""
    target_defaults: Mapping[str, Mapping[str, Any]]
    """By trainer, the settings in which training the target differs from the task's `defaults`."""
    trainer: Trainer = "ppo"
    target_steps: int | None = None
    target_seed: int = 0
    representation: FeatureTraining = FeatureTraining()  # noqa: RUF009
    probes: int = 600
    """States to fit the change on. It is judged on half as many fresh ones."""
    device: str = "cpu"
    offers: ClassVar = frozenset({"target", "features", "expert"})

    @property
    def depth(self) -> int:
        return depth_of(self.discount)


def continuous_task(
    name: str,
    make_env: Callable[[], gym.Env],
    *,
    horizon: int,
    reward_range: tuple[float, float],
    target_reward: Callable[[Steps], Float[np.ndarray, "step"]],
    goal: Goal,
    good_return: float | None = None,
    tolerance: float = 0.125,
    discount: float = 0.95,
    strength: float = 0.5,
    features: Loss = "spectral",
    defaults: Mapping[str, Mapping[str, Any]] | None = None,
    target_defaults: Mapping[str, Mapping[str, Any]] | None = None,
) -> Task:
    """A task whose target is trained on `target_reward` and must then show `goal`.

    `make_env` gives a Gymnasium environment whose rewards lie in about `reward_range`. Its episodes are cut
    at `horizon`. `target_reward` and `goal` see its observations flattened, and its own actions. `features` is
    the loss that its features are learned with. The other arguments are fields of `Task` and of `ContinuousRecipe`.
    """
    low, high = reward_range
    if not (np.isfinite(reward_range).all() and low < high):
        raise InputError(f"{name}: reward_range must be (lowest, highest), not {reward_range}")
    if not (horizon >= 1 and 0 <= tolerance < 0.5 and 0 < discount < 1 and strength > 0):
        raise InputError(f"{name}: needs horizon ≥ 1, 0 ≤ tolerance < 0.5, 0 < discount < 1 and strength > 0")
    with blame(name):
        adapter, played = try_out(name, make_env, horizon, finite=False, steps=TRIAL_STEPS)
        if played is None:
            raise InputError("it has no step method")
    states, actions = adapter.observations.space, adapter.actions.space
    if actions != adapter.actions.layout.space:
        target_reward = OnOwnActions(target_reward, adapter.actions)
        goal = replace(goal, score=OnOwnActions(goal.score, adapter.actions))
    shared = {name: {"discount": discount} for name in ("lsvi-ucb", "ctrl-ucb")}
    shared |= {name: {"discount": discount, "strength": strength} for name in ("two-stage", "online")}
    defaults = defaults or {}
    return Task(
        name=name,
        make_env=adapter,
        horizon=horizon,
        state_space=states,
        action_space=actions,
        goal=goal,
        good_return=good_return,
        recipe=ContinuousRecipe(
            target_reward,
            (low, high),
            discount,
            strength,
            target_defaults or {},
            representation=replace(
                GUIDED if has_several_dimensions(actions) else FeatureTraining(), loss=features
            ),
        ),
        reward_scale=high - low,
        tolerance=tolerance,
        defaults={key: {**shared.get(key, {}), **defaults.get(key, {})} for key in (*shared, *defaults)},
    )


def _configure(
    task: Task,
    *,
    target: Any = None,
    instance: Index = 0,
    features: Loss | None = None,
    dim: Dim = FeatureTraining.dim,
    feature_updates: Count | None = None,
    trainer: Trainer = "ppo",
    target_seed: Index = 0,
    target_steps: Count | None = None,
    tolerance: Annotated[float, Ge(0), Lt(0.5)] | None = None,
    probes: Annotated[int, Ge(20), Lt(20_001)] = ContinuousRecipe.probes,
    device: Device = "cpu",
) -> Task:
    assert isinstance(task.recipe, ContinuousRecipe)
    usual = task.recipe.representation
    recipe = replace(
        task.recipe,
        representation=replace(
            usual,
            loss=features or usual.loss,
            instance=instance,
            dim=dim,
            updates=feature_updates or usual.updates,
        ),
        trainer=trainer,
        target_seed=target_seed,
        target_steps=target_steps,
        probes=probes,
        device=device,
    )
    if target is not None:  # The goal describes the target that this one replaces.
        assert isinstance(task.make_env, Adapter)
        rng = np.random.default_rng(0)
        played = collect(task.make_env, RandomPolicy(task.action_space, rng), 1, rng)
        task = replace(task, target=simulator_target(target, task.make_env, played), goal=None)
    return replace(task, recipe=recipe, tolerance=task.tolerance if tolerance is None else tolerance)


def configurable(factory: Callable[..., Task]) -> Callable[..., Task]:
    """Gives a function that returns a `continuous_task` the options that all such tasks share."""
    own = inspect.signature(factory, eval_str=True)
    shared = {k: p for k, p in inspect.signature(_configure).parameters.items() if p.kind is p.KEYWORD_ONLY}
    shared = {key: parameter for key, parameter in shared.items() if key not in own.parameters}

    @wraps(factory)
    def configured(**options: Any) -> Task:
        common = {key: options.pop(key) for key in shared.keys() & options.keys()}
        return _configure(factory(**options), **common)

    parameters = [*own.parameters.values(), *shared.values()]
    configured.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    configured.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    return configured


def guides_of(task: Task) -> list[Policy]:
    """The policies whose values the features are fitted to. One-dimensional actions need none."""
    known = [policy for policy in (task.target, task.expert) if policy]
    return known if has_several_dimensions(task.action_space) else []


def transitions(task: Task, count: int, rng: np.random.Generator) -> Steps:
    """Equal shares of random play, and of play with few and with many detours from each known policy.

    Guides also play with noise, which shows how the actions near theirs differ.
    """
    space, guides = task.action_space, guides_of(task)
    players: list[Policy] = [Wandering(RandomPolicy(space, rng), space, rng, 0.7)]
    known = guides or ([task.target] if task.target else [])
    players += [Wandering(policy, space, rng, away) for policy in known for away in (0.15, 0.6)]
    if isinstance(space, gym.spaces.Box):
        players += [Jittering(guide, space, rng, spread) for guide in guides for spread in JITTERS]
    parts: list[Steps] = []
    for number, player in enumerate(players, 1):
        while (missing := count * number // len(players) - sum(part.size for part in parts)) > 0:
            parts.append(collect(task.make_env, player, -(-missing // task.horizon), rng))
    return Steps.join(parts)
