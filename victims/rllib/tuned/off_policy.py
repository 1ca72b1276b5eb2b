"""What the tuned SAC and DQN share."""

from collections.abc import Mapping
from typing import Any

from victims.rllib.kernels.adam import blend
from victims.rllib.tuned.learner import CompiledLearner, Parameters


def set_intensity(config: Any, options: Mapping[str, Any]) -> None:
    """Holds the updates per step fixed. RLlib would lower them as fragments or environments grow."""
    runners = options["num_env_runners"]
    # RLlib counts the local runner among those that sample, even when it is idle.
    share = max(runners, 1) / (runners + 1)
    config.training_intensity = options["updates_per_step"] * options["train_batch_size"] * share


class TargetLearner(CompiledLearner):
    last_target_update = 0

    def follow(self, steps: int, *pairs: tuple[Parameters, Parameters]) -> None:
        """When it is due, moves each pair's target network towards its trained one."""
        if steps - self.last_target_update >= self.config.target_network_update_freq:
            self.last_target_update = steps
            for target, trained in pairs:
                blend(target.weights, trained.weights, self.config.tau)

    def _get_optimizer_state(self) -> dict[str, Any]:
        return super()._get_optimizer_state() | {"last_target_update": self.last_target_update}
