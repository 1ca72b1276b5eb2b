"""What the tuned SAC and DQN share."""

from typing import Any

from victims.rllib.kernels.adam import blend
from victims.rllib.tuned.learner import CompiledLearner, Parameters


class TargetLearner(CompiledLearner):
    last_target_update = 0

    def follow(self, steps: int, *pairs: tuple[Parameters, Parameters]) -> None:
        """Ends the update at this step. When it is due, each pair's target network moves towards its trained one."""
        self.last_update = steps
        if steps - self.last_target_update >= self.config.target_network_update_freq:
            self.last_target_update = steps
            for target, trained in pairs:
                blend(target.weights, trained.weights, self.config.tau)

    def _get_optimizer_state(self) -> dict[str, Any]:
        return super()._get_optimizer_state() | {"last_target_update": self.last_target_update}
