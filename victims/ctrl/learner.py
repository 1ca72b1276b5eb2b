"""The soft actor-critic inside CTRL-UCB, for continuous or discrete actions."""

from copy import deepcopy
from math import log, pi, sqrt
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from jaxtyping import Float
from torch import Tensor, nn

from envs.actions import members
from envs.continuous.probes import pairs
from envs.continuous.reservoir import Reservoir
from envs.errors import RunError
from envs.mlp import MlpPolicy, forward, from_unit
from envs.representation.layers import FeatureNetwork, arrays, checked_device, mlp, moments
from envs.representation.network import LearnedFeatures, encode
from envs.steps import Transitions
from envs.task import FeatureMap, Task

LOG_SPREAD = (-5.0, 1.0)


class Settings(NamedTuple):
    bonus: float
    discount: float
    lr: float
    tau: float
    temperature: float
    hidden: int
    batch: int
    memory: int
    device: str


class Choices(NamedTuple):
    """A policy at a batch of states: every discrete action, or one sampled continuous action."""

    phi: Float[Tensor, "step choice dim"]
    weight: Float[Tensor, "step choice"] | float
    log_density: Float[Tensor, "step choice"]


class SoftActorCritic:
    def __init__(
        self, task: Task, features: FeatureMap, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.settings, self.rng, self.device = settings, rng, checked_device(settings.device)
        self.features, self.states, self.actions = features, task.state_space, task.action_space
        self.stages = task.horizon if task.finite else 0
        """Finite tasks have a horizon that matters, so there the networks also see the stage."""
        width, size = spaces.flatdim(self.states), spaces.flatdim(self.actions)
        self.continuous = isinstance(self.actions, spaces.Box)
        self.entropy = -size if self.continuous else 0.1 * log(size)
        if self.continuous:
            assert isinstance(features, LearnedFeatures)
            self.phi = FeatureNetwork.frozen(features).to(self.device)
        hidden, outputs = settings.hidden, size * (1 + self.continuous)
        self.actor = mlp([width + self.stages, hidden, hidden, outputs], rng).to(self.device)
        twins = (mlp([self.features.dim + self.stages, hidden, 1], rng) for _ in range(2))
        self.critics = nn.ModuleList(twins).to(self.device)
        self.slow_critics = deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = self._tensor(log(settings.temperature)).requires_grad_()
        self.acting = [*self.actor.parameters(), self.log_temperature]
        self.optimiser = torch.optim.Adam([*self.acting, *self.critics.parameters()], settings.lr, fused=True)
        self.memory, self.design = Reservoir[Transitions](settings.memory, rng), np.eye(self.features.dim)
        self.mean, self.spread = np.zeros(width, np.float32), np.ones(width, np.float32)
        self.layers, self.updated = arrays(self.actor), False

    @property
    def temperature(self) -> float:
        return float(self.log_temperature.detach().exp())

    def _tensor(self, values: np.ndarray | float) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def _clock(self, stage: np.ndarray) -> Float[np.ndarray, "step stage"]:
        return (stage[:, None] == np.arange(self.stages)).astype(np.float32)

    def _observed(self, stage: np.ndarray, state: np.ndarray) -> Float[np.ndarray, "step input"]:
        return np.concatenate([(encode(self.states, state) - self.mean) / self.spread, self._clock(stage)], 1)

    def export(self) -> MlpPolicy:
        """The greedy policy, with the standardising folded into its first layer."""
        layers, size = list(self.layers), spaces.flatdim(self.actions)
        if not self.stages:
            weight, bias = layers[0]
            layers[0] = weight / self.spread[:, None], bias - (self.mean / self.spread) @ weight
        layers[-1] = layers[-1][0][:, :size], layers[-1][1][:size]
        states = len(self.mean) if self.stages else 0
        return MlpPolicy.build(layers, "relu", self.actions, states=states, squash=True)

    def explore(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        output = forward(self.layers, self._observed(stage, state))
        if isinstance(self.actions, spaces.Discrete):
            return self.actions.start + (output + self.rng.gumbel(size=output.shape)).argmax(axis=1)
        centre, log_spread = output[:, : output.shape[1] // 2], output[:, output.shape[1] // 2 :]
        centre = centre + np.exp(log_spread.clip(*LOG_SPREAD)) * self.rng.standard_normal(centre.shape)
        return from_unit(np.tanh(centre), self.actions.low, self.actions.high).astype(self.actions.dtype)

    def remember(self, steps: Transitions) -> None:
        self.memory.add(steps)
        phi = self.features(steps.stage, steps.state, steps.action).astype(float)
        self.design += phi.T @ phi

    def _choices(self, stage: np.ndarray, state: np.ndarray) -> Choices:
        output = self.actor(self._tensor(self._observed(stage, state)))
        if isinstance(self.actions, spaces.Discrete):
            # The last step of an episode leads to a stage without features, and its value is not used.
            stage = np.minimum(stage, self.stages - 1) if self.stages else stage
            every = np.broadcast_to(members(self.actions), output.shape)
            phi = self._tensor(self.features(*pairs(stage, state, every))).reshape(*output.shape, -1)
            log_density = output.log_softmax(dim=1)
            return Choices(phi, log_density.exp(), log_density)
        centre, log_spread = output.chunk(2, dim=1)
        log_spread, noise = (
            log_spread.clamp(*LOG_SPREAD),
            self._tensor(self.rng.standard_normal(centre.shape)),
        )
        unit = torch.tanh(centre + log_spread.exp() * noise)
        log_density = -(noise.square() + log(2 * pi)) / 2 - log_spread - torch.log(1 + 1e-6 - unit.square())
        low, high = self._tensor(self.actions.low), self._tensor(self.actions.high)
        phi = self.phi(torch.cat([self._tensor(state), low + (unit + 1) * (high - low) / 2], dim=1))
        return Choices(phi[:, None], 1.0, log_density.sum(dim=1, keepdim=True))

    def _q(self, critics: nn.ModuleList, stage: np.ndarray, phi: Tensor) -> Float[Tensor, "twin step choice"]:
        inputs = phi * sqrt(phi.shape[2])
        if self.stages:
            clock = self._tensor(self._clock(stage))[:, None].expand(-1, phi.shape[1], -1)
            inputs = torch.cat([inputs, clock], dim=2)
        return torch.stack([critic(inputs)[..., 0] for critic in critics])

    def _value(self, critics: nn.ModuleList, stage: np.ndarray, choices: Choices) -> Float[Tensor, "step"]:
        soft = self._q(critics, stage, choices.phi).amin(dim=0) - self.temperature * choices.log_density
        return (choices.weight * soft).sum(dim=1)

    def update(self, count: int) -> None:
        stored, settings = self.memory.steps, self.settings
        if not self.updated:
            self.mean, self.spread = moments(self.states, encode(self.states, stored.state))
            self.updated = True
        whiten = np.linalg.cholesky(np.linalg.inv(self.design)).astype(np.float32)
        follow = torch.optim.swa_utils.get_ema_multi_avg_fn(1 - settings.tau)
        slow, fast = list(self.slow_critics.parameters()), list(self.critics.parameters())
        for _ in range(count):
            rows = self.rng.integers(len(stored.stage), size=settings.batch)
            steps = Transitions(*(column[rows] for column in stored))
            phi = self.features(steps.stage, steps.state, steps.action)
            reward = steps.reward + settings.bonus * np.linalg.norm(phi @ whiten, axis=1)
            with torch.no_grad():
                onward = self._choices(steps.stage + 1, steps.next_state)
                value = self._value(self.slow_critics, steps.stage + 1, onward)
                wanted = self._tensor(reward) + self._tensor(settings.discount * ~steps.terminated) * value
            q = self._q(self.critics, steps.stage, self._tensor(phi)[:, None])[..., 0]
            choices = self._choices(steps.stage, steps.state)
            entropy = -(choices.weight * choices.log_density).detach().sum(dim=1).mean()
            loss = self.log_temperature * (entropy - self.entropy)
            self.optimiser.zero_grad()
            (q - wanted).square().mean().backward()
            (loss - self._value(self.critics, steps.stage, choices).mean()).backward(inputs=self.acting)
            self.optimiser.step()
            follow(slow, fast, None)
        self.layers = arrays(self.actor)
        if not np.isfinite(self.layers[-1][0]).all():
            raise RunError("ctrl-ucb's actor has NaN or infinite weights; try a lower victim.lr")
