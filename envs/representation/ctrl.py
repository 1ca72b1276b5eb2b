"""CTRL (Zhang et al. 2022): φ(s, a) and μ(s′) from an in-batch contrastive loss and a linear reward head."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from gymnasium import spaces
from jaxtyping import Float

from envs.errors import RunError
from envs.mlp import weights_of
from envs.policy import Policy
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


VALUE_WEIGHT, TRACKING = 10.0, 0.97
VALUE_SIZE = 4
"""About the spread of a policy's values, in spreads of the reward."""


class ValueHeads(torch.nn.Module):
    """The Q of some policies as linear functions of φ, learned by temporal differences.

    In a linear MDP every policy's Q is linear in φ. With actions in several dimensions the contrastive loss leaves
    the gaps between them out, and a linear learner then cannot move.
    """

    def __init__(self, phi: FeatureNetwork, dim: int, policies: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.head, self.gain = mlp([dim, policies], rng), VALUE_SIZE * dim**0.5
        self.quick = torch.nn.Sequential(phi, self.head)
        self.slow = deepcopy(self.quick).requires_grad_(False)

    def forward(
        self,
        features: Embeddings,
        rewards: torch.Tensor,
        following: Float[torch.Tensor, "step policy input"],
        onward: Float[torch.Tensor, "step"],
    ) -> torch.Tensor:
        """The loss. `following` holds each policy's next pair, which counts for the share `onward`."""
        with torch.no_grad():
            track = torch.optim.swa_utils.get_ema_multi_avg_fn(TRACKING)
            track([*self.slow.parameters()], [*self.quick.parameters()], None)
            later = self.gain * self.slow(following).diagonal(dim1=1, dim2=2)
        wanted = rewards[:, None] + onward[:, None] * later
        return VALUE_WEIGHT * (self.gain * self.head(features) - wanted).square().mean()


def learn_features(
    steps: Steps,
    state_space: spaces.Space,
    action_space: spaces.Space,
    settings: FeatureTraining,
    rng: np.random.Generator,
    *,
    guides: Sequence[Policy] = (),
    discount: float = 0.0,
    device: str = "cpu",
    advance: Callable[[float], None] = lambda n: None,
) -> LearnedFeatures:
    """φ is also fitted to the values of `guides` at this `discount`."""
    where = checked_device(device)
    state, action = encode(state_space, steps.state), encode(action_space, steps.action)
    parts = zip(moments(state_space, state), moments(action_space, action), strict=True)
    mean, spread = map(np.concatenate, parts)
    width = state.shape[1]
    tensor = partial(torch.tensor, dtype=torch.float32, device=where)

    def standardised(state: np.ndarray, action: np.ndarray) -> torch.Tensor:
        joined = np.concatenate([encode(state_space, state), encode(action_space, action)], axis=1)
        return tensor((joined - mean) / spread)

    pairs = standardised(steps.state, steps.action)
    successors = standardised(steps.next_state, steps.action)[:, :width]
    usual, unit = steps.clean_reward.mean(), steps.clean_reward.std() or 1
    rewards = tensor((steps.clean_reward - usual) / unit)
    contrast = Contrast(len(mean), width, settings, rng).to(where)
    trained = [*contrast.parameters()]
    if guides:
        values = ValueHeads(contrast.phi, settings.dim, len(guides), rng).to(where)
        stage = np.minimum(steps.stage + 1, steps.stage.max())  # A guide may know no later one.
        choices = (guide(stage, steps.next_state) for guide in guides)
        following = torch.stack([standardised(steps.next_state, choice) for choice in choices], dim=1)
        onward = tensor(discount * ~steps.terminated)
        # An ended episode earns 0 for ever, which is not the usual reward.
        earned = rewards - tensor(steps.terminated * usual / unit * discount / (1 - discount))
        trained += values.head.parameters()
    optimiser = torch.optim.Adam(trained, fused=True)
    for update in range(settings.updates):
        optimiser.param_groups[0]["lr"] = 3e-3 * min(1, 2 * (1 - update / settings.updates))
        rows = torch.as_tensor(rng.integers(steps.size, size=settings.batch), device=where)
        optimiser.zero_grad()
        features = contrast.phi(pairs[rows])
        loss = contrast(features, successors[rows], rewards[rows])
        if guides:
            loss = loss + values(features, earned[rows], following[rows], onward[rows])
        loss.backward()
        optimiser.step()
        advance(1)

    (weight, bias), *later = arrays(contrast.phi.body)
    weights = weights_of([(weight / spread[:, None], bias - (mean / spread) @ weight), *later])
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise RunError("learning features gave NaN or infinity: are the task's states and rewards finite?")
    return LearnedFeatures(weights, state_space, action_space)
