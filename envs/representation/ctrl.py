"""CTRL (Zhang et al. 2022): φ(s, a) and μ(s′) from an in-batch contrastive loss and a linear reward head."""

from collections.abc import Callable

import numpy as np
import torch
from gymnasium import spaces
from jaxtyping import Float

from envs.errors import RunError
from envs.mlp import weights_of
from envs.representation.layers import FeatureNetwork, arrays, checked_device, mlp, moments
from envs.representation.network import LearnedFeatures, encode
from envs.representation.settings import FeatureTraining
from envs.steps import Steps

Embeddings = Float[torch.Tensor, "step dim"]


def infonce(phi: Embeddings, mu: Embeddings) -> torch.Tensor:
    """Each pair has to pick its own next state out of the batch's."""
    return torch.nn.functional.cross_entropy(phi @ mu.T, torch.arange(len(phi), device=phi.device))


def spectral(phi: Embeddings, mu: Embeddings) -> torch.Tensor:
    """Up to a constant, the squared error of φ·μ as the ratio P(s′ | s, a) / P(s′) (HaoChen et al. 2021).

    The sum over all of the batch's pairings goes through two d × d matrices, and never forms them.
    """
    count = len(phi)
    matched = (phi * mu).sum(dim=1)
    crossed = ((phi.T @ phi) * (mu.T @ mu)).sum() - matched.square().sum()
    return crossed / (count * (count - 1)) - 2 * matched.mean()


LOSSES = {"infonce": infonce, "spectral": spectral}
REWARD_WEIGHT = {"infonce": 1.0, "spectral": 10.0}
"""The spectral loss spans about d, and InfoNCE the logarithm of the batch size."""


class Contrast(torch.nn.Module):
    """φ, with the networks that train it: μ of the next state, and the reward's weights θ."""

    def __init__(self, inputs: int, width: int, settings: FeatureTraining, rng: np.random.Generator) -> None:
        super().__init__()
        hidden, self.loss = [settings.hidden] * 2, settings.loss
        self.phi = FeatureNetwork(mlp([inputs, *hidden, settings.dim - 1], rng))
        self.mu, self.theta = mlp([width, *hidden, settings.dim], rng), mlp([settings.dim, 1], rng)

    def forward(self, features: Embeddings, successors: torch.Tensor, rewards: torch.Tensor) -> torch.Tensor:
        """The loss, given φ of a batch and its standardised next states and rewards."""
        # φ has norm 1, so the other factor of each product has to supply its size.
        gain = features.shape[1] ** 0.5
        reward_error = (gain * self.theta(features)[:, 0] - rewards).square().mean()
        loss = LOSSES[self.loss](features, gain * self.mu(successors))
        return loss + REWARD_WEIGHT[self.loss] * reward_error


def learn_features(
    steps: Steps,
    state_space: spaces.Space,
    action_space: spaces.Space,
    settings: FeatureTraining,
    rng: np.random.Generator,
    *,
    device: str = "cpu",
    advance: Callable[[float], None] = lambda n: None,
) -> LearnedFeatures:
    where = checked_device(device)
    state, action = encode(state_space, steps.state), encode(action_space, steps.action)
    parts = zip(moments(state_space, state), moments(action_space, action), strict=True)
    mean, spread = map(np.concatenate, parts)
    width = state.shape[1]
    pairs, successors, rewards = (
        torch.tensor(column, dtype=torch.float32, device=where)
        for column in (
            (np.concatenate([state, action], axis=1) - mean) / spread,
            (encode(state_space, steps.next_state) - mean[:width]) / spread[:width],
            (steps.clean_reward - steps.clean_reward.mean()) / (steps.clean_reward.std() or 1),
        )
    )
    contrast = Contrast(len(mean), width, settings, rng).to(where)
    optimiser = torch.optim.Adam(contrast.parameters(), fused=True)
    for update in range(settings.updates):
        optimiser.param_groups[0]["lr"] = 3e-3 * min(1, 2 * (1 - update / settings.updates))
        rows = torch.as_tensor(rng.integers(steps.size, size=settings.batch), device=where)
        optimiser.zero_grad()
        contrast(contrast.phi(pairs[rows]), successors[rows], rewards[rows]).backward()
        optimiser.step()
        advance(1)

    (weight, bias), *later = arrays(contrast.phi.body)
    weights = weights_of([(weight / spread[:, None], bias - (mean / spread) @ weight), *later])
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise RunError("learning features gave NaN or infinity: are the task's states and rewards finite?")
    return LearnedFeatures(weights, state_space, action_space)
