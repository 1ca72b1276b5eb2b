"""SAC with a compiled learner. The losses are RLlib's, differentiated by hand."""

from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.algorithms.sac import SAC
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID

from victims.rllib.base import Linears, linears
from victims.rllib.kernels import sac as compiled
from victims.rllib.kernels.losses import Replayed
from victims.rllib.tuned.algorithm import TunedOffPolicy
from victims.rllib.tuned.learner import Parameters
from victims.rllib.tuned.off_policy import TargetLearner
from victims.rllib.tuned.runner import Explorer, gumbel, normal

_EPSILON = 1e-7
"""Adam's, in RLlib's SAC."""


def policy_layers(module: Any) -> Linears:
    return linears(module.pi_encoder, module.pi)


class SacLearner(TargetLearner, SACTorchLearner):
    def build(self) -> None:
        super().build()
        config, module = self.config, self.torch_module

        def critic(name: str) -> Parameters:
            layers = linears(getattr(module, f"{name}_encoder"), getattr(module, name))
            return Parameters(config, layers, epsilon=_EPSILON)

        self.discrete = isinstance(module.action_space, spaces.Discrete)
        self.parts = [
            critic("qf"),
            critic("qf_twin"),
            Parameters(config, policy_layers(module), epsilon=_EPSILON),
            Parameters(config, epsilon=_EPSILON, extra=self.curr_log_alpha[DEFAULT_MODULE_ID]),
        ]
        self.rates = config.critic_lr, config.critic_lr, config.actor_lr, config.alpha_lr
        *self.critics, self.policy = (part.networks[0] for part in self.parts[:3])
        self.targets = [critic(name).networks[0] for name in ("target_qf", "target_qf_twin")]

    def explorer(self, steps: np.ndarray) -> Explorer:
        return (
            Explorer(self.policy, gumbel) if self.discrete else Explorer(self.policy, normal, squashes=True)
        )

    def update_on(self, data: Replayed, rng: np.random.Generator) -> dict[str, float]:
        config, (count, size, actions) = self.config, data.choice.shape
        critics, targets = (tuple(mlp.network(size) for mlp in pair) for pair in (self.critics, self.targets))
        optimizers, figures = tuple(part.adam for part in self.parts), np.zeros(len(compiled.FIGURES))
        constants = float(config.huber_delta), float(config.target_entropy)
        parts = compiled.SacParts(self.policy.network(size), critics, targets, optimizers, *constants)
        if self.discrete:
            compiled.update_discrete(parts, data, figures)
        else:
            compiled.update_continuous(parts, data, normal(rng, (count, 2, size, actions)), figures)
        return dict(zip(compiled.FIGURES, figures.tolist(), strict=True))


class TunedSAC(TunedOffPolicy, SAC):
    pass
