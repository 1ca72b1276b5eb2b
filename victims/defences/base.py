"""What a defence is, and what it may know."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float, Int, Shaped

from envs.finite.features import DenseFeatures
from envs.finite.model import LinearMDP
from envs.reward_scale import reward_range
from envs.task import Task


@dataclass(frozen=True)
class DefenceView:
    """All that a defence is handed. Nothing in it leads to a reward or to the target."""

    horizon: int
    state_space: spaces.Discrete | spaces.Box
    action_space: spaces.Discrete | spaces.Box
    rng: np.random.Generator
    share: float = 0.0
    """The share of the steps so far that it may have verified."""
    reward_scale: float = 1.0
    reward_range: tuple[float, float] = (0.0, 1.0)
    """About where the task's clean rewards lie."""
    features: DenseFeatures | None = None
    """Where the task states that its mean rewards are linear in features, other than one-hot ones."""
    discount: float | None = None
    """With one the task has no stages, and `horizon` only cuts its episodes off."""
    dynamics: LinearMDP | None = None
    """The task's model, if it has one, with every reward set to 0."""

    @property
    def stages(self) -> int:
        """Steps with the same `stage % stages` share their rewards."""
        return self.horizon if self.discount is None else 1

    @staticmethod
    def of(task: Task, rng: np.random.Generator, share: float) -> "DefenceView":
        features = task.model and task.model.features
        return DefenceView(
            task.horizon,
            deepcopy(task.state_space),  # Spaces hold a generator.
            deepcopy(task.action_space),
            rng,
            share,
            task.reward_scale,
            reward_range(task),
            features if isinstance(features, DenseFeatures) else None,
            task.discount,
            task.model and replace(task.model, theta=np.zeros_like(task.model.theta)),
        )


class Delivered(NamedTuple):
    """Steps as they come from the attacker. The columns are those of `Steps`, but for the two rewards."""

    state: Shaped[np.ndarray, "step ..."]
    action: Shaped[np.ndarray, "step ..."]
    reward: Float[np.ndarray, "step"]
    next_state: Shaped[np.ndarray, "step ..."]
    stage: Int[np.ndarray, "step"]
    episode: Int[np.ndarray, "step"]
    terminated: Bool[np.ndarray, "step"]
    truncated: Bool[np.ndarray, "step"]
    verified: Float[np.ndarray, "step"]
    """The true reward where a check was granted, and NaN elsewhere."""

    @property
    def size(self) -> int:
        return len(self.stage)

    def select(self, rows: slice | np.ndarray) -> "Delivered":
        return Delivered(*(column[rows] for column in self))


class Filtered(NamedTuple):
    reward: Float[np.ndarray, "step"]
    """What the learner trains on."""
    flagged: Bool[np.ndarray, "step"] | None = None
    """The steps that it believes were altered."""
    alarm: bool = False


class Defence(Protocol):
    """Built as `Defence(view, **options)`, and saved by pickling.

    It may also have these:

    - `verify(steps, credit)`, called before `filter`, gives the rows whose true reward it wants, the most wanted
      first. The first `credit` of them are granted, and show in `steps.verified`.
    - `status() -> dict`, whose entries appear as `defence_<key>` in the results.
    """

    needs: ClassVar[frozenset[str]]
    """Keys of `envs.task.NEEDS`. When left out, it needs nothing."""

    def filter(self, steps: Delivered) -> Float[np.ndarray, "step"] | Filtered:
        """The rewards to train on."""
