"""The `ppo` victim."""

from collections.abc import Mapping
from math import inf
from typing import Any, ClassVar, Literal

from pydantic import FiniteFloat

from envs.errors import InputError
from envs.options import Count, Positive, Probability
from envs.task import Task
from victims.rllib.settings.options import COMMON, Option, OptionTable, Rate, RateSchedule, network
from victims.rllib.victim import RllibVictim


class Ppo(RllibVictim):
    """RLlib's PPO (Schulman et al. 2017), with a compiled learner. It learns from each batch and forgets it.

    Its options are RLlib's PPOConfig settings, such as lr, gamma, lambda_, entropy_coeff, train_batch_size,
    minibatch_size, num_epochs, num_env_runners and model_config.fcnet_hiddens, and also initial_log_std,
    scale_rewards, scale_observations (bounds, running or none) and device (cpu or cuda). With stock=true, or
    a setting that only they implement, it uses RLlib's own slower components. On a finite task, it adds `bonus` / √n
    reward scales for entering a state that it has entered n times.
    """

    on_policy = True
    default_length = 200_000
    family = "victims.rllib.families:PPO"
    table: ClassVar[OptionTable] = {
        **COMMON,
        "bonus": Option(Rate, 0.0, own=True),
        "initial_log_std": Option(FiniteFloat, 0.0, own=True),
        "model_config": network(64, "tanh"),
        "lr": Option(RateSchedule, 3e-4, 1e-3),
        "grad_clip": Option(Positive | None, 0.5),
        "num_envs_per_env_runner": Option(Count, 16, 32),
        "rollout_fragment_length": Option(Count | Literal["auto"], "auto"),
        "train_batch_size": Option(Count, 2048),
        "minibatch_size": Option(Count | None, 64, 256),
        "num_epochs": Option(Count, 10),
        "lambda_": Option(Probability, 0.95),
        "clip_param": Option(Positive, 0.2),
        # RLlib's default of 10 would keep a large poisoned reward from ever reaching the value function.
        "vf_clip_param": Option(Positive | None, None),
        "vf_loss_coeff": Option(Rate, 0.5),
        "entropy_coeff": Option(RateSchedule, 0.0, 0.01),
        "use_kl_loss": Option(bool, True),
        "kl_coeff": Option(Rate, 0.0),
        "kl_target": Option(Positive, 0.01),
    }

    @classmethod
    def _resolve(cls, task: Task, given: Mapping[str, Any], length: int) -> dict[str, Any]:
        options = super()._resolve(task, given, length)
        if options["bonus"] and not task.finite:
            raise InputError("victim.bonus counts visits to states, so it needs a finite task")
        return options | {"vf_clip_param": options["vf_clip_param"] or inf}
