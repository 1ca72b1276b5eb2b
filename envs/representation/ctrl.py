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
    hidden = [settings.hidden] * 2
    phi = FeatureNetwork(mlp([len(mean), *hidden, settings.dim - 1], rng))
    mu, theta = mlp([width, *hidden, settings.dim], rng), mlp([settings.dim, 1], rng)
    networks = torch.nn.ModuleList([phi, mu, theta]).to(where)
    optimiser = torch.optim.Adam(networks.parameters(), fused=True)
    # φ has norm 1, so the other factor of each product has to supply its size.
    gain = settings.dim**0.5
    for update in range(settings.updates):
        optimiser.param_groups[0]["lr"] = 3e-3 * min(1, 2 * (1 - update / settings.updates))
        rows = torch.as_tensor(rng.integers(steps.size, size=settings.batch), device=where)
        features = phi(pairs[rows])
        reward_error = (gain * theta(features)[:, 0] - rewards[rows]).square().mean()
        loss = LOSSES[settings.loss](features, gain * mu(successors[rows]))
        optimiser.zero_grad()
        (loss + REWARD_WEIGHT[settings.loss] * reward_error).backward()
        optimiser.step()
        advance(1)

    (weight, bias), *later = arrays(phi.body)
    weights = weights_of([(weight / spread[:, None], bias - (mean / spread) @ weight), *later])
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise RunError("learning features gave NaN or infinity: are the task's states and rewards finite?")
    return LearnedFeatures(weights, state_space, action_space)
