"""What the stock and the tuned algorithms share: the face that they show to a victim."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim

from envs.errors import RunError
from envs.mlp import Layer, MlpPolicy
from victims.rllib.tap import Tap
from victims.rllib.task_spec import Observer, TaskSpec

Linears = list[list[torch.nn.Linear]]
"""A network's layers in order. Several in one place read the same input, and their outputs are joined."""


def linears(*parts: torch.nn.Module) -> Linears:
    return [[layer] for part in parts for layer in part.modules() if isinstance(layer, torch.nn.Linear)]


@dataclass(frozen=True)
class Family:
    """One RLlib algorithm, in its two forms."""

    stock: Any
    tuned: Any
    learner: Any
    """The tuned form's."""
    configure: Callable[[Any, Mapping[str, Any]], None]
    """Given the config and the options, sets what does not pass straight through."""
    policy: Callable[[Any], Linears]
    """Finds the policy in the RLModule. Its first outputs are the actions' scores or means."""
    squash: bool = False


class PoisonedAlgorithm:
    """Mixed into an RLlib Algorithm. The victim attaches the tap before training."""

    config: Any
    learner_group: Any
    env_runner_group: Any
    tap: Tap
    observer: Observer
    figures: dict[str, float]
    """The losses and so on of the latest update."""
    episode_worth = 0
    """The least number of steps that an episode counts for in the schedule of exploration."""

    @property
    def task_spec(self) -> TaskSpec:
        return self.config.env_config["task_spec"]

    @property
    def exploration_step(self) -> int:
        return max(self.tap.steps, self.tap.ended * self.episode_worth)

    def attach(self, tap: Tap, seed: int) -> None:
        self.tap, self.observer, self.figures = tap, self.task_spec.observer, {}
        (result,) = self.learner_group.foreach_learner(lambda learner: learner)
        self.learner = result.get()

    def _setup_logdir(self) -> None:
        """RLlib would make a folder under the user's home, and leave it empty."""

    def advance(self) -> None:
        """Samples one batch and learns from it."""
        raise NotImplementedError

    def policy_module(self) -> Any:
        raise NotImplementedError

    def trained_weights(self) -> Iterable[np.ndarray]:
        raise NotImplementedError

    def check_finite(self) -> None:
        """Losses alone would not do: a weight of a unit that is off reaches none of them."""
        values = np.array([*self.figures.values()]), *self.trained_weights()
        if not all(np.isfinite(array).all() for array in values):
            raise RunError(
                f"the victim's losses or weights are no longer finite after {self.tap.steps:,} steps: "
                "its learning rate or its rewards are too large"
            )

    def snapshot(self) -> dict[str, Any]:
        """Everything but the tap and the environments. RLlib's own checkpoints leave out too much."""
        raise NotImplementedError

    def resume(self, snapshot: dict[str, Any]) -> None:
        raise NotImplementedError

    def policy_weights(self, family: Family) -> list[Layer]:
        return [
            (layer.weight.detach().cpu().numpy().T, layer.bias.detach().cpu().numpy())
            for layer, *_ in family.policy(self.policy_module())
        ]

    def export(self, family: Family) -> MlpPolicy:
        task_spec, layers = self.task_spec, self.policy_weights(family)
        outputs = flatdim(task_spec.action_space)
        layers[0] = self.observer.fold(layers[0])
        layers[-1] = layers[-1][0][:, :outputs], layers[-1][1][:outputs]
        activation = self.config.model_config["fcnet_activation"]
        states = self.observer.states
        return MlpPolicy.build(
            layers, activation, task_spec.action_space, states=states, squash=family.squash
        )


class RaisesErrors:
    """Mixed into an RLlib EnvRunner, which would otherwise exit on an error and lose its message."""

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(self, *args, **kwargs)
