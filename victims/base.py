"""What a victim is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium.spaces import flatdim
from jaxtyping import Int, Shaped

from envs.errors import RunError
from envs.policy import Policy, executed
from envs.steps import Poison, Quote
from envs.task import FeatureMap, Task

Unit = Literal["episodes", "steps"]
Placement = Literal["inline", "actor"]


@dataclass(frozen=True)
class Setup:
    """All that a victim is handed."""

    task: Task
    poison: Poison
    env_seed: np.random.SeedSequence
    seed: np.random.SeedSequence
    """For the learner's own randomness."""
    length: int
    unit: Unit
    """What `length` counts."""

    @property
    def representation(self) -> FeatureMap:
        """For a victim that `needs` features."""
        features = self.task.representation or self.task.features
        assert features is not None
        return features

    def stretches(self, episodes: int, longest: int) -> Iterator[Quote | None]:
        """Cuts `episodes` into stretches for a compiled learner, and gives the attacker's quote for each.

        Without a quote, a stretch is one episode. Each must go through `poison` before the next is asked for.
        """
        shape = self.task.stages, *(flatdim(s) for s in (self.task.state_space, self.task.action_space))
        while episodes > 0:
            quote = self.poison.quote() if longest and hasattr(self.poison, "quote") else None
            if quote is not None and quote.change.shape != shape:
                raise RunError(f"the attacker quoted shape {quote.change.shape} instead of {shape}")
            if quote is not None and self.task.available is not None:
                stage, state, action = np.indices(shape, sparse=True)
                played = executed(self.task.available, stage, state, action)
                quote = quote._replace(change=quote.change[stage, state, played])
            count = 1 if quote is None else min(episodes, longest, quote.episodes)
            yield quote and quote._replace(change=np.ascontiguousarray(quote.change, float), episodes=count)
            episodes -= count


class Victim(ABC):
    """Built as `Victim(setup, **options)`. Its learner sees only the rewards that `setup.poison` returns."""

    needs: ClassVar[frozenset[str]] = frozenset()
    """Keys of `envs.task.NEEDS`."""
    unit: ClassVar[Unit] = "episodes"
    """What `train` counts."""
    default_length: ClassVar[int] = 20_000
    placement: ClassVar[Placement] = "inline"
    """Where its attacker lives by default."""
    on_policy: ClassVar[bool] = False
    linear: ClassVar[bool] = False
    """Whether its values are linear in `setup.representation`. The run's verdict is then for such a learner."""
    evaluated: bool = False
    """Whether it is judged on a final evaluation of `act`, instead of on the last tenth of training."""
    reward_range: ClassVar[tuple[float, float] | None] = None
    """If it needs rewards within a range, the ledger holds the attacker to it."""
    resumes_exactly: ClassVar[bool] = True
    """False if `restore` starts new environments. `check_victim` then does not ask for the same episodes."""
    code_options: ClassVar[tuple[str, ...]] = ()
    """Patterns of the options that take a class or function. A run names those as `file.py:Name`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "act" in vars(cls) and "final_policy" not in vars(cls):  # Its parent's would be another policy.
            cls.final_policy = Victim.final_policy  # type: ignore[method-assign]

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        """Default options that its signature does not show, as plain data for the run's `config.yaml`."""
        return {}

    @classmethod  # noqa: B027
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        """Raises `InputError` if it cannot run like this. Called before anything starts."""

    @classmethod
    def replica(cls, task: Task, options: Mapping[str, Any]) -> Any:
        """A table like the one that it starts with, for an attacker that `sees_learner`. None if it keeps none."""
        return None

    @classmethod
    def resources(cls, options: Mapping[str, Any]) -> list[dict[str, float]]:
        """Ray resource bundles: first its own process, then one for each actor that it starts."""
        return [{"CPU": 1}]

    @abstractmethod
    def train(self, n: int) -> None:
        """Advances by `n` of its unit, rounded up to whole batches. How a run is cut into calls is no matter."""

    @abstractmethod
    def act(self, stage: Int[np.ndarray, "step"], state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        """Its current policy, without exploration noise. This must not disturb training."""

    def final_policy(self) -> Policy:
        """What a run judges and saves: `act`, or the same policy in a form of its own, such as an `MlpPolicy`.

        `act` is saved as a table on a finite task, and otherwise as the numbers in the victim's attributes.
        """
        return self.act

    def metrics(self) -> dict[str, float]:
        """Running figures such as `regret`, for the results and for TensorBoard's `victim/` tags."""
        return {}

    def state(self) -> Any:
        """All that `restore` needs to carry on, to be pickled at once. By default, its attributes."""
        return {name: value for name, value in vars(self).items() if name != "setup"}

    def restore(self, state: Any) -> None:
        """Called on a newly built victim. Episodes that it drops midway are booked as unfinished."""
        vars(self).update(state)

    def close(self) -> None:  # noqa: B027
        """Releases its processes."""
