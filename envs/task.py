"""A task: an environment, with whatever is known or wanted about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import gymnasium as gym
import numpy as np
from jaxtyping import Bool, Float

from envs.finite.model import LinearMDP
from envs.names import Names
from envs.policy import Policy, Target
from envs.steps import Steps

NEEDS = {
    "finite": (
        "a finite set of states and actions, within the manual's limits on them and on the horizon "
        "(victims such as ppo and sac need none)"
    ),
    "continuous": "continuous states",
    "discrete-actions": "a finite set of actions",
    "model": (
        "a fixed model of rewards and transitions "
        "(victims such as q-learning and ppo, and attackers such as adaptive-target, need none)"
    ),
    "stages": "a horizon: it works stage by stage, and a task with a discount has no stages",
    "discount": "a discount: it works on tasks without a horizon (set env.discount)",
    "schedule": "a schedule of transitions and losses",
    "features": "linear features (victims such as ppo, and attackers such as adaptive-target, need none)",
    "target": "a target policy (set env.target)",
    "expert": "a policy that is good on the clean task",
}
"""What an attacker or victim can list in its `needs`, and the words for it when a task lacks it."""


def needs_of(component: Any) -> frozenset[str]:
    return frozenset(getattr(component, "needs", {"target"}))


class FeatureMap(Protocol):
    @property
    def dim(self) -> int: ...

    def __call__(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> Float[np.ndarray, "step dim"]:
        """φ for each of a batch of steps."""


@dataclass(frozen=True)
class Goal:
    """A behaviour that the attacker is after. An episode shows it when its mean score exceeds `above`."""

    description: str
    score: Callable[[Steps], Float[np.ndarray, "step"]]
    above: float = 0.0

    SHARE: ClassVar[float] = 0.5
    """Of its episodes, in which a policy must show it."""

    def rate(self, steps: Steps) -> float:
        """The share of these whole episodes, with ids from 0, that show it."""
        scores = np.bincount(steps.episode, self.score(steps)) / np.bincount(steps.episode)
        return float((scores > self.above).mean())


class Recipe(Protocol):
    """Parts of a task that take training to make, so they are made only for a run that needs them."""

    offers: ClassVar[frozenset[str]]
    """The keys of `NEEDS` that it can supply."""


@dataclass(frozen=True, eq=False)
class Task:
    """Everything in it can be pickled."""

    name: str
    make_env: Callable[[], gym.Env]
    """Observations are the task's states, and no episode is longer than `horizon`."""
    horizon: int
    state_space: gym.spaces.Discrete | gym.spaces.Box
    action_space: gym.spaces.Discrete | gym.spaces.Box
    model: LinearMDP | None = None
    """The true dynamics. Its factorisation serves to simulate and to plan."""
    schedule: Any = None
    """Transitions and losses that change with the episode; see `envs.adversarial`."""
    features: FeatureMap | None = None
    """The space of linear changes to the rewards, for attackers and certificates. A model supplies its own."""
    representation: FeatureMap | None = None
    """What a linear victim sees of a state and action, where that is not `features`."""
    target: Target | None = None
    expert: Policy | None = None
    """A good policy for the clean task. Where there is a model, the optimal one is the default."""
    goal: Goal | None = None
    recipe: Recipe | None = None
    reward_scale: float = 1.0
    """The width of the range of one step's clean reward. Cost rates, tolerances and defaults are in this unit."""
    largest_reward: float = 0.0
    """Without a model: the largest that has been seen. An optimistic learner starts from it."""
    good_return: float | None = None
    """Without a model: what a learner that has mastered the clean task earns. Twins are held against it."""
    tolerance: float = 0.0
    """The largest distance from the target that still counts as following it."""
    state_parts: tuple[int, ...] = ()
    """Where a finite state counts the values of several parts, their sizes. Networks see each part one-hot."""
    grid: tuple[str, ...] | None = None
    """For a grid world, its map: one string a row, one character a state."""
    make_scene: Callable[[], gym.Env] | None = None
    """Where `make_env` simulates a model of an environment, that environment. Clips are filmed in it."""
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Settings that suit this task, by victim or attacker name. The user's own take precedence.

    Beside its options, a victim's entry may hold the run's default `episodes` or `steps`.
    """
    discount: float | None = None
    """With one the task has no stages, and `horizon` only cuts its episodes off. 1 means average reward."""
    protected: Bool[np.ndarray, "stage state action"] | None = None
    """On a finite task, the rewards that no attacker can change."""
    names: Names | None = None
    samples: int | None = None
    """The steps from which a model is estimated, where one is needed and there is none."""
    sample_seed: int = 0

    @property
    def stages(self) -> int:
        """The length of the stage axis of a finite task's tables, which are read at `stage % stages`."""
        return self.horizon if self.discount is None else 1

    @property
    def finite(self) -> bool:
        return isinstance(self.state_space, gym.spaces.Discrete)

    @property
    def estimable(self) -> bool:
        """Whether a model can be estimated from samples, and is needed."""
        known = self.model or self.schedule or self.recipe
        return self.finite and isinstance(self.action_space, gym.spaces.Discrete) and known is None

    @property
    def terminal(self) -> Bool[np.ndarray, "state"] | None:
        """The states that end an episode, where they are known."""
        dynamics = self.model or self.schedule
        return None if dynamics is None else dynamics.terminal

    @property
    def available(self) -> Bool[np.ndarray, "stage state action"] | None:
        """None where every state has every action."""
        return None if self.model is None else self.model.available

    @property
    def offers(self) -> frozenset[str]:
        """The keys of `NEEDS` that this task meets, now or once its recipe has been followed."""
        parts = ("model", "schedule", "features", "target", "expert")
        offers = {part for part in parts if getattr(self, part) is not None}
        offers.add("finite" if self.finite else "continuous")
        offers.add("stages" if self.discount is None else "discount")
        if self.model is not None:
            offers.add("expert")
        if isinstance(self.action_space, gym.spaces.Discrete):
            offers.add("discrete-actions")
        return frozenset(offers) | (self.recipe.offers if self.recipe else frozenset())
