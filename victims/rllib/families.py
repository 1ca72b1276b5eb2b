"""Each RLlib algorithm in its stock and its tuned form, with the networks that both use."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from victims.rllib.base import Family, linears
from victims.rllib.stock.algorithm import StockDQN, StockPPO, StockSAC
from victims.rllib.tuned import dqn, ppo, sac


class EvenStartCatalog(PPOCatalog):
    """Starts from a policy that hardly depends on the state, which matters (Andrychowicz et al. 2021)."""

    def build_pi_head(self, framework: str) -> Any:
        head = _orthogonal_output(super().build_pi_head(framework), gain=0.01)
        if hasattr(head, "log_std"):
            torch.nn.init.constant_(head.log_std, self._model_config_dict["initial_log_std"])
        return head

    def build_vf_head(self, framework: str) -> Any:
        return _orthogonal_output(super().build_vf_head(framework), gain=1.0)


def _orthogonal_output(head: Any, gain: float) -> Any:
    (output,) = linears(head)[-1]
    torch.nn.init.orthogonal_(output.weight, gain)
    torch.nn.init.zeros_(output.bias)
    return head


def _configure_ppo(config: Any, options: Mapping[str, Any]) -> None:
    network = {
        "free_log_std": isinstance(config.env_config["task_spec"].action_space, spaces.Box),
        "initial_log_std": options["initial_log_std"],
        "fcnet_kernel_initializer": "orthogonal_",
        "fcnet_kernel_initializer_kwargs": {"gain": 2**0.5},
        "fcnet_bias_initializer": "zeros_",
    }
    config.rl_module(model_config=network, rl_module_spec=RLModuleSpec(catalog_class=EvenStartCatalog))


class JoinedEncoder(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return self.encoder({Columns.OBS: torch.cat([batch[Columns.OBS], batch[Columns.ACTIONS]], dim=-1)})


class SmallCriticCatalog(SACCatalog):
    """One network on state and action together. RLlib's has one for each and a third on top."""

    def _build_qf_encoder_continuous(self, framework: str) -> JoinedEncoder:
        inputs = self.observation_space.shape[0] + self.action_space.shape[0]
        return JoinedEncoder(replace(self._encoder_config, input_dims=(inputs,)).build(framework=framework))


def _configure_off_policy(config: Any, options: Mapping[str, Any]) -> None:
    config.updates_per_step = options["updates_per_step"]


def _configure_sac(config: Any, options: Mapping[str, Any]) -> None:
    _configure_off_policy(config, options)
    config.huber_delta = options["huber_delta"]
    if options["small_critic"]:
        config.rl_module(rl_module_spec=RLModuleSpec(catalog_class=SmallCriticCatalog))


PPO = Family(StockPPO, ppo.TunedPPO, ppo.PpoLearner, _configure_ppo, ppo.policy_layers)
SAC = Family(StockSAC, sac.TunedSAC, sac.SacLearner, _configure_sac, sac.policy_layers, squash=True)
DQN = Family(StockDQN, dqn.TunedDQN, dqn.DqnLearner, _configure_off_policy, dqn.policy_layers)
