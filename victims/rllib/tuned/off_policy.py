"""What the tuned SAC and DQN share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from victims.rllib.kernels.losses import Replayed
from victims.rllib.settings.options import scheduled
from victims.rllib.tuned.experience import Batch
from victims.rllib.tuned.learner import CompiledLearner


class TargetLearner(CompiledLearner):
    last_target_update = 0
    saved = (*CompiledLearner.saved, "last_target_update")
    rates: Sequence[Any]
    """The learning rate of each of `parts`, or its schedule."""

    def update_on(self, data: Replayed, rng: np.random.Generator) -> dict[str, float]:
        """Makes the updates, and gives the last one's losses."""
        raise NotImplementedError

    def learn(self, batches: Batch, steps: Sequence[int], rng: np.random.Generator) -> dict[str, float]:
        """One update at each of these steps, each on its share of the rows."""
        config, count = self.config, len(steps)
        lr, tau = np.empty((count, len(self.rates))), np.zeros(count)
        for part, rate in enumerate(self.rates):
            lr[:, part] = scheduled(rate, np.array([self.last_update, *steps[:-1]]))
        for number, step in enumerate(steps):
            if step - self.last_target_update >= config.target_network_update_freq:
                self.last_target_update, tau[number] = step, config.tau
        self.last_update = steps[-1]
        return self.update_on(self._replayed(batches, lr, tau), rng)

    def warm_up(self, blank: Batch) -> None:
        one = self._replayed(blank, np.zeros((1, len(self.rates))), np.zeros(1))
        self.update_on(Replayed(*(column[:0] for column in one)), np.random.default_rng(0))

    def _replayed(self, batches: Batch, lr: np.ndarray, tau: np.ndarray) -> Replayed:
        columns = *batches[:-1], np.float32(self.config.gamma) * ~batches.terminated
        return Replayed(*(column.reshape(len(tau), -1, *column.shape[1:]) for column in columns), lr, tau)  # type: ignore[call-arg]
