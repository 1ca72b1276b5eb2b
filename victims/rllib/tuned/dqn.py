"""DQN with a compiled learner. The loss is RLlib's, differentiated by hand."""

from collections.abc import Iterator
from functools import partial
from math import inf
from typing import Any

import numpy as np
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner

from victims.rllib.base import Linears, linears
from victims.rllib.kernels.adam import Adam
from victims.rllib.kernels.mlp import Mlp
from victims.rllib.settings.options import scheduled
from victims.rllib.tuned.algorithm import TunedOffPolicy
from victims.rllib.tuned.experience import Batch
from victims.rllib.tuned.learner import Parameters, huber
from victims.rllib.tuned.off_policy import TargetLearner
from victims.rllib.tuned.runner import Explorer


def policy_layers(module: Any) -> Linears:
    return linears(module.encoder, module.af)


def _draw_greedy(
    q: Mlp, actions: int, epsilons: Iterator[float], inputs: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    draws = rng.random((2, len(inputs)))
    return np.where(
        draws[0] < next(epsilons), (draws[1] * actions).astype(np.int64), q(inputs)[:, :actions].argmax(1)
    )


class DqnLearner(TargetLearner, DQNTorchLearner):
    def build(self) -> None:
        super().build()
        config, module = self.config, self.torch_module
        self.actions = int(module.action_space.n)
        self.parameters, self.target_parameters = self._network(""), self._network("_target_")
        (self.q,), (self.target,) = self.parameters.networks, self.target_parameters.networks
        self.parts = {"all": self.parameters}
        self.optimizers = {"all": Adam(len(self.parameters.weights), 1e-8, config.grad_clip)}
        # The outputs times this are Q. With dueling, they are the advantages and then the state's value.
        self._mixing = np.eye(self.actions, dtype=np.float32)
        if config.dueling:
            self._mixing = np.vstack([self._mixing - 1 / self.actions, np.ones(self.actions, np.float32)])

    def _network(self, prefix: str) -> Parameters:
        layers = linears(*(getattr(self.torch_module, prefix + name) for name in ("encoder", "af")))
        if self.config.dueling:
            layers[-1] += linears(getattr(self.torch_module, f"{prefix}vf"))[0]
        return Parameters(layers, relu=self.relu)

    def explorer(self, steps: np.ndarray) -> Explorer:
        epsilons = np.full(len(steps), scheduled(self.config.epsilon, steps))
        return partial(_draw_greedy, self.q, self.actions, iter(epsilons.tolist()))

    def learn(self, batch: Batch, steps: int, rng: np.random.Generator) -> dict[str, float]:
        figures = self.differentiate(batch, rng)
        self.descend(all=self.current(self.config.lr))
        self.follow(steps, (self.target_parameters, self.parameters))
        return figures

    def differentiate(self, batch: Batch, rng: np.random.Generator) -> dict[str, float]:
        """Sets the gradient, and returns the loss."""
        config, rows = self.config, np.arange(len(batch.choice))
        later = self.target(batch.next_inputs) @ self._mixing
        best = (self.q(batch.next_inputs)[:, : self.actions] if config.double_q else later).argmax(axis=1)
        goal = batch.reward + config.gamma * later[rows, best] * ~batch.terminated
        error = (self.q(batch.inputs) @ self._mixing)[rows, batch.choice] - goal
        if config.td_error_loss_fn == "huber":
            loss, slope = huber(error, 1.0)
        else:
            loss, slope = huber(error, inf)
            loss, slope = 2 * loss, 2 * slope
        self.q.backward(np.multiply(slope[:, None], self._mixing.T[batch.choice], order="C"))
        return {"qf_loss": loss}


class TunedDQN(TunedOffPolicy, DQN):
    pass
