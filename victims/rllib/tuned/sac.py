"""SAC with a compiled learner. The losses are RLlib's, differentiated by hand."""

from functools import partial
from math import exp, log, pi
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.algorithms.sac import SAC
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT

from victims.rllib.base import Linears, linears
from victims.rllib.kernels.adam import Adam
from victims.rllib.kernels.mlp import Mlp
from victims.rllib.tuned.algorithm import TunedOffPolicy
from victims.rllib.tuned.experience import Batch
from victims.rllib.tuned.learner import Parameters, draw_categorical, huber, log_softmax
from victims.rllib.tuned.off_policy import TargetLearner
from victims.rllib.tuned.runner import Explorer

_EPSILON = 1e-7
"""Adam's, in RLlib's SAC."""


def policy_layers(module: Any) -> Linears:
    return linears(module.pi_encoder, module.pi)


class Squashed:
    """A draw of tanh(mean + std · noise) from the policy's outputs."""

    def __init__(self, outputs: np.ndarray, rng: np.random.Generator) -> None:
        half = outputs.shape[1] // 2
        mean, self._raw_log_std = outputs[:, :half], outputs[:, half:].copy()
        self._log_std = np.minimum(np.maximum(self._raw_log_std, MIN_LOG_NN_OUTPUT), MAX_LOG_NN_OUTPUT)
        self._noise = rng.standard_normal(mean.shape, np.float32)
        self._offset = np.exp(self._log_std) * self._noise
        self._unsquashed = mean + self._offset
        self.action = np.tanh(self._unsquashed)

    def log_p(self) -> np.ndarray:
        size = np.abs(self._unsquashed)
        log_cosh = size + np.log(1 + np.exp(-2 * size)) - log(2)
        terms = 2 * log_cosh - self._log_std - (np.square(self._noise) + log(2 * pi)) / 2
        return np.einsum("ij->i", terms)

    def backward(self, at_action: np.ndarray, at_log_p: float) -> np.ndarray:
        """The loss's gradient at the policy's outputs."""
        at_mean = at_action * (1 - np.square(self.action)) + 2 * at_log_p * self.action
        at_log_std = (at_mean * self._offset - at_log_p) * (self._log_std == self._raw_log_std)
        return np.concatenate([at_mean, at_log_std], axis=1)


def _draw_squashed(policy: Mlp, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return Squashed(policy(inputs), rng).action


class SacLearner(TargetLearner, SACTorchLearner):
    def build(self) -> None:
        super().build()
        config, module = self.config, self.torch_module

        def critic(name: str) -> Parameters:
            return Parameters(
                linears(getattr(module, f"{name}_encoder"), getattr(module, name)), relu=self.relu
            )

        self.discrete = isinstance(module.action_space, spaces.Discrete)
        self.parts = {
            "qf": critic("qf"),
            "qf_twin": critic("qf_twin"),
            "policy": Parameters(policy_layers(module), relu=self.relu),
            "alpha": Parameters(relu=False, extra=self.curr_log_alpha[DEFAULT_MODULE_ID]),
        }
        self.pairs = [(critic(f"target_{name}"), self.parts[name]) for name in ("qf", "qf_twin")]
        self.targets, self.critics = ([pair[i].networks[0] for pair in self.pairs] for i in (0, 1))
        (self.policy,), self.log_alpha = self.parts["policy"].networks, self.parts["alpha"].weights
        self.optimizers = {
            name: Adam(len(part.weights), _EPSILON, config.grad_clip) for name, part in self.parts.items()
        }

    def explorer(self, steps: np.ndarray) -> Explorer:
        return partial(draw_categorical if self.discrete else _draw_squashed, self.policy)

    def learn(self, batch: Batch, steps: int, rng: np.random.Generator) -> dict[str, float]:
        config, figures = self.config, self.differentiate(batch, rng)
        critic, actor, alpha = map(self.current, (config.critic_lr, config.actor_lr, config.alpha_lr))
        self.descend(qf=critic, qf_twin=critic, policy=actor, alpha=alpha)
        self.follow(steps, *self.pairs)
        return figures

    def differentiate(self, batch: Batch, rng: np.random.Generator) -> dict[str, float]:
        """Sets every gradient, all at the same weights, and returns the losses."""
        alpha = exp(self.log_alpha[0])
        losses = self._discrete(batch, alpha) if self.discrete else self._continuous(batch, alpha, rng)
        figures = dict(zip(("qf_loss", "qf_twin_loss", "policy_loss", "entropy"), losses, strict=True))
        self.parts["alpha"].gradient[0] = figures["entropy"] - self.config.target_entropy
        return figures | {"alpha_value": alpha}

    def _continuous(self, batch: Batch, alpha: float, rng: np.random.Generator) -> list[float]:
        size, actions = batch.choice.shape
        draw = Squashed(self.policy(batch.inputs), rng)
        log_p, pairs = draw.log_p(), np.concatenate([batch.inputs, draw.action], axis=1)
        first, second = (critic(pairs) for critic in self.critics)
        losses = [
            float(alpha * log_p.sum() - np.minimum(first, second).sum()) / size,
            -float(log_p.sum()) / size,
        ]
        # A step's gradient passes through the lower critic alone. In the other, its zeros cost nothing.
        lower = (first <= second) * np.float32(-1 / size)
        at_action = self.critics[0].input_gradient(lower, actions)
        at_action = at_action + self.critics[1].input_gradient(np.float32(-1 / size) - lower, actions)
        self.policy.backward(draw.backward(at_action, alpha / size))

        draw = Squashed(self.policy(batch.next_inputs), rng)
        pairs = np.concatenate([batch.next_inputs, draw.action], axis=1)
        later = np.minimum(*(target(pairs) for target in self.targets))[:, 0] - alpha * draw.log_p()
        goal = batch.reward + self.config.gamma * later * ~batch.terminated
        pairs = np.concatenate([batch.inputs, batch.choice], axis=1)
        for i, critic in enumerate(self.critics):
            loss, delta = huber(critic(pairs)[:, 0] - goal, self.config.huber_delta)
            critic.backward(delta.reshape(size, 1))
            losses.insert(i, loss)
        return losses

    def _discrete(self, batch: Batch, alpha: float) -> list[float]:
        size, losses = len(batch.choice), []
        taken = np.arange(size), batch.choice
        log_p = log_softmax(self.policy(batch.next_inputs))
        soft = np.minimum(*(target(batch.next_inputs) for target in self.targets)) - alpha * log_p
        goal = batch.reward + self.config.gamma * (np.exp(log_p) * soft).sum(axis=1) * ~batch.terminated
        values = [critic(batch.inputs) for critic in self.critics]
        for critic, value in zip(self.critics, values, strict=True):
            delta = np.zeros_like(value)
            loss, delta[taken] = huber(value[taken] - goal, self.config.huber_delta)
            critic.backward(delta)
            losses.append(loss)

        log_p = log_softmax(self.policy(batch.inputs))
        p, costs = np.exp(log_p), alpha * log_p - np.minimum(*values)
        expected = (p * costs).sum(axis=1, keepdims=True)
        self.policy.backward(p * (costs - expected) / size)
        return [*losses, float(expected.sum()) / size, -float((p * log_p).sum()) / size]

    def _get_optimizer_state(self) -> dict[str, Any]:
        return super()._get_optimizer_state() | {"log_alpha": self.log_alpha}

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        self.log_alpha[:] = state["log_alpha"]
        super()._set_optimizer_state({name: value for name, value in state.items() if name != "log_alpha"})


class TunedSAC(TunedOffPolicy, SAC):
    pass
