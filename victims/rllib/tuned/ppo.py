"""PPO with a compiled learner."""

from functools import partial
from math import ceil
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Int
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from scipy.special import log_softmax

from victims.rllib.base import Linears, linears
from victims.rllib.kernels import ppo as compiled
from victims.rllib.kernels.ppo import EpochData
from victims.rllib.tuned.algorithm import Tuned
from victims.rllib.tuned.experience import Batch
from victims.rllib.tuned.learner import CompiledLearner, Parameters
from victims.rllib.tuned.runner import Explorer, gumbel, normal


def policy_layers(module: Any) -> Linears:
    return linears(module.encoder.actor_encoder, module.pi)


class PpoLearner(CompiledLearner, PPOTorchLearner):
    saved = (*CompiledLearner.saved, "kl_coeff")

    def build(self) -> None:
        super().build()
        config, module = self.config, self.torch_module
        self.gaussian = isinstance(module.action_space, spaces.Box)
        critic, log_std = (
            linears(module.encoder.critic_encoder, module.vf),
            getattr(module.pi, "log_std", None),
        )
        self.parameters = Parameters(config, policy_layers(module), critic, extra=log_std)
        (self.policy, self.critic), self.parts = self.parameters.networks, [self.parameters]
        self.kl_coeff = config.kl_coeff if config.use_kl_loss else 0.0

    def warm_up(self, blank: Batch) -> None:
        self.descend(self.prepare(blank, np.array([-1])), np.empty((0, 1), np.int64), 0.0)

    def explorer(self, steps: np.ndarray) -> Explorer:
        return Explorer(
            self.policy, partial(normal, std=np.exp(self.parameters.extra)) if self.gaussian else gumbel
        )

    def prepare(self, batch: Batch, following: Int[np.ndarray, "step"]) -> EpochData:
        """The weights must be those that played the batch. For `following`, see `Tuned.collect`."""
        config, values, last = self.config, self.critic(batch.inputs)[:, 0], np.flatnonzero(following < 0)
        later = values[following]
        later[last] = np.where(batch.terminated[last], 0, self.critic(batch.next_inputs[last])[:, 0])
        errors = batch.reward + config.gamma * later - values
        advantage = compiled.advantages(errors, following, config.gamma * config.lambda_)
        standardised = (advantage - advantage.mean()) / max(advantage.std(), np.float32(1e-4))
        outputs = self.policy(batch.inputs)
        old = outputs if self.gaussian else log_softmax(outputs, axis=1), self.parameters.extra.copy()
        weights = config.vf_loss_coeff, self.current(config.entropy_coeff), self.kl_coeff
        constants = map(float, (config.clip_param, config.vf_clip_param, *weights))
        return EpochData(batch.inputs, batch.choice, standardised, advantage + values, *old, *constants)

    def descend(
        self, data: EpochData, minibatches: Int[np.ndarray, "minibatch row"], lr: float
    ) -> dict[str, float]:
        """Gives the last minibatch's losses."""
        own, losses = self.parameters, np.zeros(len(compiled.LOSSES))
        policy, critic = (mlp.network(minibatches.shape[1]) for mlp in own.networks)
        compiled.update(
            policy, critic, own.extra, own.extra_gradient, own.adam, data, minibatches, lr, losses
        )
        return dict(zip(compiled.LOSSES, losses.tolist(), strict=True))

    def learn(
        self, batch: Batch, following: np.ndarray, steps: int, rng: np.random.Generator
    ) -> dict[str, float]:
        config, size = self.config, len(following)
        # As in RLlib, all minibatches are full: one may span two epochs, and the last may reach into another.
        minibatch = config.minibatch_size or size
        count = ceil(config.num_epochs * size / minibatch)
        order = np.concatenate([rng.permutation(size) for _ in range(ceil(count * minibatch / size))])
        minibatches = order[: count * minibatch].reshape(count, minibatch)
        figures = self.descend(self.prepare(batch, following), minibatches, self.current(config.lr))
        self.last_update = steps
        if figures["mean_kl_loss"] > 2 * config.kl_target:
            self.kl_coeff *= 1.5
        elif figures["mean_kl_loss"] < config.kl_target / 2:
            self.kl_coeff /= 2
        return figures


class TunedPPO(Tuned, PPO):
    def _play_and_learn(self) -> None:
        config = self.config
        length = ceil(config.total_train_batch_size / self.lanes)
        fragment = length if config.rollout_fragment_length == "auto" else config.rollout_fragment_length
        experience, following = self.collect(fragment, ceil(length / fragment))
        batch = Batch.of(experience, self.observer)
        self.figures = self.learner.learn(batch, following, self.tap.steps, self.rng)
        self.observer.update(experience.state)
