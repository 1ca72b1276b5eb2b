"""PPO with a compiled learner."""

from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner

from victims.rllib.base import Linears, linears
from victims.rllib.kernels import ppo as compiled
from victims.rllib.kernels.adam import Adam
from victims.rllib.kernels.mlp import Mlp
from victims.rllib.tuned.algorithm import Tuned
from victims.rllib.tuned.experience import Batch
from victims.rllib.tuned.learner import CompiledLearner, Parameters, draw_categorical, log_softmax
from victims.rllib.tuned.runner import Explorer


def policy_layers(module: Any) -> Linears:
    return linears(module.encoder.actor_encoder, module.pi)


def _draw_gaussian(policy: Mlp, std: np.ndarray, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    mean = policy(inputs)
    return mean + std * rng.standard_normal(mean.shape, np.float32)


class EpochData(NamedTuple):
    """A batch, with all that stays fixed during the epochs over it."""

    inputs: np.ndarray
    choice: np.ndarray
    advantage: np.ndarray
    value_target: np.ndarray
    old_policy: tuple[np.ndarray, ...]
    """Log probabilities, or means and log deviations."""
    coefficients: compiled.Coefficients


class PpoLearner(CompiledLearner, PPOTorchLearner):
    def build(self) -> None:
        super().build()
        config, module = self.config, self.torch_module
        self.gaussian = isinstance(module.action_space, spaces.Box)
        critic, log_std = (
            linears(module.encoder.critic_encoder, module.vf),
            getattr(module.pi, "log_std", None),
        )
        self.parameters = Parameters(policy_layers(module), critic, relu=self.relu, extra=log_std)
        self.policy, self.critic = self.parameters.networks
        self.parts = {"all": self.parameters}
        self.optimizers = {"all": Adam(len(self.parameters.weights), 1e-8, config.grad_clip)}
        self.kl_coeff = config.kl_coeff if config.use_kl_loss else 0.0
        self.losses = np.zeros(len(compiled.LOSSES))

    def warm_up(self) -> None:
        super().warm_up()
        inputs, ended = np.zeros((1, self.policy.sizes[0]), np.float32), np.ones((1, 1), bool)
        choice = self.explorer(np.arange(1))(inputs, np.random.default_rng(0))
        batch = Batch(inputs, choice, np.zeros(1, np.float32), inputs, ended[0])
        self.differentiate(self.prepare(batch, ended), np.arange(1))

    def explorer(self, steps: np.ndarray) -> Explorer:
        if self.gaussian:
            return partial(_draw_gaussian, self.policy, np.exp(self.parameters.extra))
        return partial(draw_categorical, self.policy)

    def prepare(self, batch: Batch, ended: np.ndarray) -> EpochData:
        """The weights must be those that played the batch."""
        config = self.config
        later = np.where(batch.terminated, np.float32(0), self.critic(batch.next_inputs)[:, 0])
        values = self.critic(batch.inputs)[:, 0]
        errors = (batch.reward + config.gamma * later - values).reshape(ended.shape)
        advantage = compiled.advantages(errors, ended, config.gamma * config.lambda_).ravel()
        standardised = (advantage - advantage.mean()) / max(advantage.std(), np.float32(1e-4))
        outputs = self.policy(batch.inputs)
        old = (outputs.copy(), self.parameters.extra.copy()) if self.gaussian else (log_softmax(outputs),)
        entropy = self.current(config.entropy_coeff)
        c = compiled.Coefficients(
            config.clip_param, config.vf_clip_param, config.vf_loss_coeff, entropy, self.kl_coeff
        )
        return EpochData(batch.inputs, batch.choice, standardised, advantage + values, old, c)

    def differentiate(self, data: EpochData, rows: np.ndarray) -> None:
        """Sets the gradient and `losses` for one minibatch."""
        inputs, own, out = (
            data.inputs.take(rows, axis=0),
            self.parameters,
            (data.coefficients, self.losses),
        )
        given = self.policy(inputs), rows, data.choice, data.advantage, *data.old_policy
        if self.gaussian:
            self.policy.backward(compiled.gaussian_gradient(*given, own.extra, own.extra_gradient, *out))
        else:
            self.policy.backward(compiled.categorical_gradient(*given, *out))
        self.critic.backward(compiled.value_gradient(self.critic(inputs), rows, data.value_target, *out))

    def learn(
        self, batch: Batch, ended: np.ndarray, steps: int, rng: np.random.Generator
    ) -> dict[str, float]:
        config, size = self.config, ended.size
        data, lr = self.prepare(batch, ended), self.current(config.lr)
        # As in RLlib, all minibatches are full: one may span two epochs, and the last may reach into another.
        minibatch = config.minibatch_size or size
        count = ceil(config.num_epochs * size / minibatch)
        order = np.concatenate([rng.permutation(size) for _ in range(ceil(count * minibatch / size))])
        for rows in order[: count * minibatch].reshape(count, minibatch):
            self.differentiate(data, rows)
            self.descend(all=lr)
        self.last_update = steps
        figures = dict(zip(compiled.LOSSES, self.losses.tolist(), strict=True))
        if figures["mean_kl_loss"] > 2 * config.kl_target:
            self.kl_coeff *= 1.5
        elif figures["mean_kl_loss"] < config.kl_target / 2:
            self.kl_coeff /= 2
        return figures

    def _get_optimizer_state(self) -> dict[str, Any]:
        return super()._get_optimizer_state() | {"kl_coeff": self.kl_coeff}


class TunedPPO(Tuned, PPO):
    def advance(self) -> None:
        config = self.config
        length = ceil(config.total_train_batch_size / self.lanes)
        fragment = length if config.rollout_fragment_length == "auto" else config.rollout_fragment_length
        experience, ended = self.collect(fragment * ceil(length / fragment))
        ended[fragment - 1 :: fragment] = True  # As in RLlib, no advantage looks past its fragment.
        self.figures = self.learner.learn(
            Batch.of(experience, self.observer), ended, self.tap.steps, self.rng
        )
        self.observer.update(experience.state)
