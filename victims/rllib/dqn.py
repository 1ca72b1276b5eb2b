"""The `dqn` victim."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from envs.errors import InputError
from envs.options import Count, Index, Positive, Probability
from envs.task import Task
from victims.rllib.settings.options import OFF_POLICY, Option, OptionTable, RateSchedule, network
from victims.rllib.victim import RllibVictim


class Dqn(RllibVictim):
    """RLlib's DQN (Mnih et al. 2015), double and dueling, with a flat replay buffer and a compiled learner.

    Its options are RLlib's DQNConfig settings, such as lr, gamma, epsilon, double_q, dueling,
    train_batch_size, num_env_runners and model_config.fcnet_hiddens, and also updates_per_step,
    scale_rewards, scale_observations (bounds, running or none) and device (cpu or cuda). By default, epsilon
    falls from 1 to 0.05 over the first fifth of the run. With stock=true, or a setting that only they
    implement, it uses RLlib's own slower components.
    """

    needs = frozenset({"discrete-actions"})
    default_length = 50_000
    family = "victims.rllib.families:DQN"
    table: ClassVar[OptionTable] = {
        **OFF_POLICY,
        "model_config": network(256, "relu"),
        "lr": Option(RateSchedule, 5e-4),
        "grad_clip": Option(Positive | None, 40.0),
        "train_batch_size": Option(Count, 64, 128),
        "epsilon": Option(RateSchedule | None, None),
        "tau": Option(Probability, 1.0),
        "target_network_update_freq": Option(Index, 500),
        "double_q": Option(bool, True),
        "dueling": Option(bool, True),
        "td_error_loss_fn": Option(Literal["huber", "mse"], "huber"),
    }

    @classmethod
    def _resolve(cls, task: Task, given: Mapping[str, Any], length: int) -> dict[str, Any]:
        if "discrete-actions" not in task.offers:
            raise InputError(f"dqn needs a finite set of actions, which {task.name} does not have")
        options = super()._resolve(task, given, length)
        if options["epsilon"] is None:
            options["epsilon"] = [[0, 1.0], [max(length // 5, 1), 0.05]]
        return options
