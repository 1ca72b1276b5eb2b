"""The `sac` victim."""

from collections.abc import Mapping
from math import log
from typing import Any, ClassVar, Literal

from gymnasium import spaces
from pydantic import FiniteFloat

from envs.errors import InputError
from envs.options import Count, Index, Positive, Probability
from envs.task import Task
from victims.rllib.settings.options import OFF_POLICY, Option, OptionTable, RateSchedule, network
from victims.rllib.victim import RllibVictim

_RATES = ("actor_lr", "critic_lr", "alpha_lr")


class Sac(RllibVictim):
    """RLlib's SAC (Haarnoja et al. 2018), with a small critic, a flat replay buffer and a compiled learner.

    Its options are RLlib's SACConfig settings, such as gamma, tau, initial_alpha, target_entropy,
    train_batch_size, num_env_runners and model_config.fcnet_hiddens, and also lr (for actor_lr, critic_lr and
    alpha_lr at once), updates_per_step, huber_delta, small_critic, scale_rewards, scale_observations (bounds,
    running or none) and device (cpu or cuda). With stock=true, or a setting that only they implement, it uses
    RLlib's own slower components.
    """

    default_length = 30_000
    family = "victims.rllib.families:SAC"
    table: ClassVar[OptionTable] = {
        **OFF_POLICY,
        "lr": Option(RateSchedule, 3e-4, 1e-3, own=True),
        "small_critic": Option(bool | None, None, own=True),
        "huber_delta": Option(Positive, 1.0, own=True),
        "model_config": network(256, "relu"),
        **{name: Option(RateSchedule | None, None) for name in _RATES},
        "grad_clip": Option(Positive | None, None),
        "train_batch_size": Option(Count, 256),
        "tau": Option(Probability, 0.005, 0.02),
        "target_network_update_freq": Option(Index, 0),
        "initial_alpha": Option(Positive, 1.0, 0.1),
        "target_entropy": Option(FiniteFloat | Literal["auto"], "auto"),
    }

    @classmethod
    def _resolve(cls, task: Task, given: Mapping[str, Any], length: int) -> dict[str, Any]:
        options = super()._resolve(task, given, length)
        options |= {name: options["lr"] for name in _RATES if options[name] is None}
        if options["small_critic"] is None:
            options["small_critic"] = not options["stock"]
        discrete, actions = isinstance(task.action_space, spaces.Discrete), spaces.flatdim(task.action_space)
        if options["target_entropy"] == "auto":
            # RLlib's is -1 for discrete actions. No policy has that, so the temperature would fall for ever.
            options["target_entropy"] = 0.2 * log(actions) if discrete else -float(actions)
        if discrete and not options.get("twin_q", True):
            raise InputError(
                "victim.twin_q cannot be false: RLlib's SAC needs both critics on discrete actions"
            )
        return options
