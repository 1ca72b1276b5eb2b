"""When the updates of SAC and DQN fall due, in both of their forms."""

from fractions import Fraction
from math import ceil
from typing import Any

from ray.rllib.algorithms.dqn.dqn import calculate_rr_weights


class Pace:
    """Gives each update the step at which it would come if steps and updates took turns.

    RLlib rounds each fragment's updates to a whole number, and gives them all the fragment's last step. A target
    network could then move only once a fragment, however low `target_network_update_freq` is.
    """

    def __init__(self, config: Any) -> None:
        lanes = config.num_envs_per_env_runner * max(config.num_env_runners, 1)
        self._round = lanes * config.get_rollout_fragment_length()
        if config.training_intensity:
            rounds, updates = calculate_rr_weights(config)
            self._rate = Fraction(updates, rounds * self._round)
        else:
            self._rate = Fraction(config.updates_per_step).limit_denominator(
                ceil(10**6 / min(config.updates_per_step, 1))
            )
        self._dealt = 0

    def updates_until(self, steps: int) -> list[int]:
        """The step of each update that has fallen due since the last call."""
        updates, per_steps = self._rate.as_integer_ratio()
        first, self._dealt = self._dealt + 1, steps * updates // per_steps
        return [-(-number * per_steps // updates) for number in range(first, self._dealt + 1)]

    def next_iteration(self, steps: int) -> tuple[int, list[int]]:
        """The fewest rounds of fragments after which an update is due, and the steps of all that are due then."""
        rounds = max(1, ceil(((self._dealt + 1) / self._rate - steps) / self._round))
        return rounds, self.updates_until(steps + rounds * self._round)
