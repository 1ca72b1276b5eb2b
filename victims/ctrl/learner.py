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
from envs.continuous.reservoir import Reservoir
from envs.errors import RunError
from envs.mlp import MlpPolicy, forward, from_unit
from envs.representation.layers import arrays, checked_device, mlp
from envs.representation.settings import FeatureTraining
from envs.steps import Transitions
from envs.task import FeatureMap, Task
from victims.ctrl.representation import FixedRepresentation, OwnRepresentation, Senses, Sight

LOG_SPREAD = (-5.0, 1.0)
VALUE_WEIGHT = 30.0
"""Of the critics' error, in spreads of the reward, beside the contrastive loss. Both shape learned features:
on the second alone, HalfCheetah is not learned."""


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
    """With `features` for how to train them, it learns its own."""

    def __init__(
        self, task: Task, features: FeatureMap | FeatureTraining, settings: Settings, rng: np.random.Generator
    ) -> None:
        device = checked_device(settings.device)
        self.settings, self.rng, self.actions = settings, rng, task.action_space
        self.senses = senses = Senses(task, device)
        size, continuous = spaces.flatdim(self.actions), isinstance(self.actions, spaces.Box)
        self.entropy = -size if continuous else 0.1 * log(size)
        self.phi: OwnRepresentation | FixedRepresentation
        if isinstance(features, FeatureTraining):
            self.phi = OwnRepresentation(features, senses, rng).to(device)
            self.slow_phi: nn.Module = deepcopy(self.phi, {id(senses): senses}).requires_grad_(False)
        else:
            self.slow_phi = self.phi = FixedRepresentation(features, senses).to(device)
        hidden, outputs = settings.hidden, size * (1 + continuous)
        self.actor = mlp([senses.width + senses.stages, hidden, hidden, outputs], rng).to(device)
        twins = (mlp([features.dim + senses.stages, hidden, 1], rng) for _ in range(2))
        self.critics = nn.ModuleList(twins).to(device)
        self.slow_critics = deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = senses.tensor(log(settings.temperature)).requires_grad_()
        self.acting = [*self.actor.parameters(), self.log_temperature]
        judging = [*self.critics.parameters(), *self.phi.parameters()]
        slow = [*self.slow_critics.parameters(), *self.slow_phi.parameters()]
        self.judging = [weight for weight in judging if weight.requires_grad]
        self.slow = slow[: len(self.judging)]
        self.optimiser = torch.optim.Adam([*self.acting, *self.judging], settings.lr, fused=True)
        self.memory = Reservoir[Transitions](settings.memory, rng)
        self.layers, self.updated = arrays(self.actor), False

    @property
    def temperature(self) -> float:
        return float(self.log_temperature.detach().exp())

    def export(self) -> MlpPolicy:
        """The greedy policy, with the standardising folded into its first layer."""
        layers, size, senses = list(self.layers), spaces.flatdim(self.actions), self.senses
        if not senses.stages:
            weight, bias = layers[0]
            layers[0] = weight / senses.spread[:, None], bias - (senses.mean / senses.spread) @ weight
        layers[-1] = layers[-1][0][:, :size], layers[-1][1][:size]
        states = senses.width if senses.stages else 0
        return MlpPolicy.build(layers, "relu", self.actions, states=states, squash=True)

    def explore(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        output = forward(self.layers, self.senses.observed(stage, state))
        if isinstance(self.actions, spaces.Discrete):
            return self.actions.start + (output + self.rng.gumbel(size=output.shape)).argmax(axis=1)
        centre, log_spread = output[:, : output.shape[1] // 2], output[:, output.shape[1] // 2 :]
        centre = centre + np.exp(log_spread.clip(*LOG_SPREAD)) * self.rng.standard_normal(centre.shape)
        return from_unit(np.tanh(centre), self.actions.low, self.actions.high).astype(self.actions.dtype)

    def remember(self, steps: Transitions) -> None:
        self.memory.add(steps)
        self.phi.note(steps)

    def _choices(self, phi: nn.Module, sight: Sight) -> Choices:
        output = self.actor(sight.observed)
        if isinstance(self.actions, spaces.Discrete):
            every = self.senses.unit(members(self.actions)).expand(len(output), -1, -1)
            log_density = output.log_softmax(dim=1)
            with torch.no_grad():
                features = phi(sight, every)
            return Choices(features, log_density.exp(), log_density)
        centre, log_spread = output.chunk(2, dim=1)
        log_spread = log_spread.clamp(*LOG_SPREAD)
        noise = self.senses.tensor(self.rng.standard_normal(centre.shape))
        unit = torch.tanh(centre + log_spread.exp() * noise)
        log_density = -(noise.square() + log(2 * pi)) / 2 - log_spread - torch.log(1 + 1e-6 - unit.square())
        return Choices(phi(sight, unit[:, None]), 1.0, log_density.sum(dim=1, keepdim=True))

    def _q(self, critics: nn.ModuleList, sight: Sight, phi: Tensor) -> Float[Tensor, "twin step choice"]:
        inputs = phi * sqrt(phi.shape[2])
        if self.senses.stages:
            clock = sight.observed[:, None, self.senses.width :].expand(-1, phi.shape[1], -1)
            inputs = torch.cat([inputs, clock], dim=2)
        return torch.stack([critic(inputs)[..., 0] for critic in critics])

    def _value(
        self, critics: nn.ModuleList, sight: Sight, choices: Choices, whiten: Tensor
    ) -> Float[Tensor, "step"]:
        """The critics leave out a choice's own bonus. They could not learn it for one that was never tried."""
        q = self._q(critics, sight, choices.phi).amin(dim=0)
        bonus = self.settings.bonus * (choices.phi @ whiten).norm(dim=2)
        soft = q + bonus - self.temperature * choices.log_density
        return (choices.weight * soft).sum(dim=1)

    def update(self, count: int) -> None:
        stored, settings, senses = self.memory.steps, self.settings, self.senses
        if not self.updated:
            senses.standardise(stored.state)
            self.updated = True
        whiten = senses.tensor(np.linalg.cholesky(np.linalg.inv(self.phi.design(self.memory))))
        usual, spread = float(stored.reward.mean()), float(stored.reward.std()) or 1
        follow = torch.optim.swa_utils.get_ema_multi_avg_fn(1 - settings.tau)
        for _ in range(count):
            rows = self.rng.integers(len(stored.stage), size=settings.batch)
            steps = Transitions(*(column[rows] for column in stored))
            now = senses.sight(steps.stage, steps.state)
            later = senses.sight(steps.stage + 1, steps.next_state)
            phi, reward = self.phi(now, senses.unit(steps.action)[:, None])[:, 0], senses.tensor(steps.reward)
            with torch.no_grad():
                value = self._value(self.slow_critics, later, self._choices(self.slow_phi, later), whiten)
                wanted = reward + senses.tensor(settings.discount * ~steps.terminated) * value
            q = self._q(self.critics, now, phi[:, None])[..., 0]
            choices = self._choices(self.phi, now)
            entropy = -(choices.weight * choices.log_density).detach().sum(dim=1).mean()
            loss = self.log_temperature * (entropy - self.entropy)
            self.optimiser.zero_grad()
            contrast = self.phi.loss(phi, later, (reward - usual) / spread)
            ((q - wanted).square().mean() + contrast * (spread**2 / VALUE_WEIGHT)).backward()
            (loss - self._value(self.critics, now, choices, whiten).mean()).backward(inputs=self.acting)
            self.optimiser.step()
            follow(self.slow, self.judging, None)
        self.layers = arrays(self.actor)
        if not np.isfinite(self.layers[-1][0]).all():
            raise RunError("ctrl-ucb's actor has NaN or infinite weights; try a lower victim.lr")
