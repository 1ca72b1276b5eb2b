"""DQN with a compiled learner. The loss is RLlib's, differentiated by hand."""

from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner

from victims.rllib.base import Linears, linears
from victims.rllib.kernels import dqn as compiled
from victims.rllib.kernels.losses import Replayed
from victims.rllib.settings.options import scheduled
from victims.rllib.tuned.algorithm import TunedOffPolicy
from victims.rllib.tuned.learner import Parameters
from victims.rllib.tuned.off_policy import TargetLearner
from victims.rllib.tuned.runner import Explorer


def policy_layers(module: Any) -> Linears:
    return linears(module.encoder, module.af)


def _strays(
    epsilon: Float[np.ndarray, "time"], rng: np.random.Generator, shape: tuple[int, ...]
) -> np.ndarray:
    """Noise that, with probability `epsilon`, puts a random action's score above all others."""
    draws = rng.random((2, *shape[:2], 1))
    drawn = (draws[1] * shape[2]).astype(int) == np.arange(shape[2])
    return np.where(drawn & (draws[0] < epsilon[:, None, None]), np.inf, 0)


class DqnLearner(TargetLearner, DQNTorchLearner):
    def build(self) -> None:
        super().build()
        config, self.parts, self.rates = self.config, [self._network("")], [self.config.lr]
        (self.policy,), (self.target,) = self.parts[0].networks, self._network("_target_").networks
        actions, squared = int(self.torch_module.action_space.n), config.td_error_loss_fn == "mse"
        self._form = compiled.DqnForm(actions, config.double_q, squared)

    def _network(self, prefix: str) -> Parameters:
        layers = linears(*(getattr(self.torch_module, prefix + name) for name in ("encoder", "af")))
        if self.config.dueling:
            layers[-1] += linears(getattr(self.torch_module, f"{prefix}vf"))[0]
        return Parameters(self.config, layers)

    def explorer(self, steps: np.ndarray) -> Explorer:
        return Explorer(
            self.policy, partial(_strays, np.full(len(steps), scheduled(self.config.epsilon, steps)))
        )

    def update_on(self, data: Replayed, rng: np.random.Generator) -> dict[str, float]:
        q, target = (mlp.network(data.inputs.shape[1]) for mlp in (self.policy, self.target))
        return {"qf_loss": compiled.update(q, target, self.parts[0].adam, self._form, data)}


class TunedDQN(TunedOffPolicy, DQN):
    pass
