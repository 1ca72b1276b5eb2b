"""What CTRL-UCB's critics see of a state and action: features that it learns, or the task's."""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from jaxtyping import Float
from torch import Tensor, nn

from envs.actions import members
from envs.continuous.probes import pairs
from envs.continuous.reservoir import Reservoir
from envs.representation.ctrl import Contrast
from envs.representation.layers import FeatureNetwork, moments
from envs.representation.network import LearnedFeatures, encode
from envs.representation.settings import FeatureTraining
from envs.steps import Transitions
from envs.task import FeatureMap, Task

DESIGN_SAMPLE = 2048
"""Steps from which the design matrix of features that keep changing is estimated."""


class Sight(NamedTuple):
    """A batch of states, as they are and as the networks take them."""

    stage: np.ndarray
    state: np.ndarray
    observed: Float[Tensor, "step input"]
    """Standardised, and followed by the one-hot stage on a finite task."""


class Senses:
    def __init__(self, task: Task, device: torch.device) -> None:
        self.states, self.actions, self.device = task.state_space, task.action_space, device
        self.stages = task.horizon if task.finite else 0
        """Finite tasks have a horizon that matters, so there the networks also see the stage."""
        self.width = spaces.flatdim(self.states)
        self.mean, self.spread = np.zeros(self.width, np.float32), np.ones(self.width, np.float32)

    def standardise(self, state: np.ndarray) -> None:
        self.mean, self.spread = moments(self.states, encode(self.states, state))

    def tensor(self, values: np.ndarray | float) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def observed(self, stage: np.ndarray, state: np.ndarray) -> Float[np.ndarray, "step input"]:
        clock = stage[:, None] == np.arange(self.stages)
        return np.concatenate([(encode(self.states, state) - self.mean) / self.spread, clock], axis=1)

    def sight(self, stage: np.ndarray, state: np.ndarray) -> Sight:
        return Sight(stage, state, self.tensor(self.observed(stage, state)))

    def unit(self, action: np.ndarray) -> Float[Tensor, "step size"]:
        """One-hot, or within [-1, 1]."""
        if isinstance(space := self.actions, spaces.Box):
            return self.tensor(2 * (action - space.low) / (space.high - space.low) - 1)
        return self.tensor(encode(space, action))


class FixedRepresentation(nn.Module):
    """The task's features. Like `OwnRepresentation`, it takes actions in the form of `Senses.unit`."""

    def __init__(self, features: FeatureMap, senses: Senses) -> None:
        super().__init__()
        self.features, self.senses, self.dim = features, senses, features.dim
        self.total = np.eye(self.dim)
        if isinstance(senses.actions, spaces.Box):
            assert isinstance(features, LearnedFeatures)
            self.network = FeatureNetwork.frozen(features)

    def forward(self, sight: Sight, unit: Float[Tensor, "step choice size"]) -> Tensor:
        senses, space = self.senses, self.senses.actions
        if isinstance(space, spaces.Box):
            action = senses.tensor(space.low) + (unit + 1) * senses.tensor((space.high - space.low) / 2)
            return self.network(_joined(senses.tensor(encode(senses.states, sight.state)), action))
        # The last step of an episode leads to a stage without features, and its value is not used.
        stage = np.minimum(sight.stage, senses.stages - 1) if senses.stages else sight.stage
        action = members(space)[unit.argmax(dim=2).numpy(force=True)]
        return senses.tensor(self.features(*pairs(stage, sight.state, action))).reshape(*action.shape, -1)

    def note(self, steps: Transitions) -> None:
        phi = self.features(steps.stage, steps.state, steps.action).astype(float)
        self.total += phi.T @ phi

    def design(self, memory: Reservoir[Transitions]) -> Float[np.ndarray, "dim dim"]:
        return self.total

    def loss(self, phi: Tensor, following: Sight, reward: Tensor) -> Tensor | float:
        return 0.0


class OwnRepresentation(nn.Module):
    """Learned from the victim's own steps, and from the rewards that it is fed."""

    def __init__(self, settings: FeatureTraining, senses: Senses, rng: np.random.Generator) -> None:
        super().__init__()
        self.senses, self.dim, self.rng = senses, settings.dim, rng
        inputs = senses.width + senses.stages + spaces.flatdim(senses.actions)
        self.contrast = Contrast(inputs, senses.width, settings, rng)

    def forward(self, sight: Sight, unit: Float[Tensor, "step choice size"]) -> Tensor:
        return self.contrast.phi(_joined(sight.observed, unit))

    def note(self, steps: Transitions) -> None:
        """The features of these steps will have changed by the time that they are needed."""

    @torch.no_grad()
    def design(self, memory: Reservoir[Transitions]) -> Float[np.ndarray, "dim dim"]:
        steps = memory.steps
        rows = self.rng.choice(len(steps.stage), min(len(steps.stage), DESIGN_SAMPLE), replace=False)
        sight = self.senses.sight(steps.stage[rows], steps.state[rows])
        phi = self(sight, self.senses.unit(steps.action[rows])[:, None])[:, 0].numpy(force=True).astype(float)
        return np.eye(self.dim) + phi.T @ phi * (memory.seen / len(rows))

    def loss(self, phi: Tensor, following: Sight, reward: Tensor) -> Tensor | float:
        return self.contrast(phi, following.observed[:, : self.senses.width], reward)


def _joined(state: Float[Tensor, "step input"], action: Float[Tensor, "step choice size"]) -> Tensor:
    return torch.cat([state[:, None].expand(-1, action.shape[1], -1), action], dim=2)
