"""A finite model as a batch."""

from typing import Any

import numba
import numpy as np

from envs.finite.model import LinearMDP
from envs.finite.simulator import Simulator, next_state


@numba.njit(cache=True, no_cfunc_wrapper=True)
def _move(
    sim: Simulator, stage: np.ndarray, state: np.ndarray, action: np.ndarray, uniform: np.ndarray
) -> None:
    for lane in range(len(state)):
        state[lane] = next_state(sim, stage[lane], state[lane], action[lane], uniform[lane])


class ModelBatch:
    def __init__(self, mdp: LinearMDP, count: int) -> None:
        self._mdp, self._sim = mdp, Simulator.of(mdp)
        self._stage, self._state = np.zeros((2, count), np.int64)

    def reset(self, lanes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        below = self._sim.cumulative_initial
        self._stage[lanes] = 0
        self._state[lanes] = below.searchsorted(rng.random(len(lanes)) * below[-1], side="right")
        return self._state[lanes]

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any, Any, Any]:
        mdp, count, stage = self._mdp, len(actions), self._stage % self._mdp.stages
        rewards = self._sim.rewards[stage, self._state, actions] + mdp.reward_noise * rng.standard_normal(
            count
        )
        _move(self._sim, stage, self._state, actions, rng.random(count))
        self._stage += 1
        return self._state.copy(), rewards, mdp.terminal[self._state], np.zeros(count, bool)
