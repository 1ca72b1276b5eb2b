"""A sequence of MDPs that is fixed before the first episode, and its Gymnasium environment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from envs.finite.environment import StagedEnv
from envs.finite.model import LinearMDP


@dataclass(frozen=True, eq=False)
class Schedule:
    """Each episode is played in one regime. Build a checked one with `envs.adversarial.files.from_arrays`.

    Terminal states absorb and pay nothing. Every episode therefore has `horizon` losses of 1 − reward, and
    the smallest total loss is the largest return, however early an episode ends.
    """

    transitions: Float[np.ndarray, "regimes stage state action state"]
    """Its regime axis has length 1 when all regimes share it."""
    rewards: Float[np.ndarray, "regime stage state action"]
    initial: Float[np.ndarray, "state"]
    terminal: Bool[np.ndarray, "state"]
    adversarial: tuple[int, ...]
    """The adversarial stages, in order. Before the last stage, no other stage's transitions change."""
    order: Int[np.ndarray, "turn"]
    """The regimes as they take turns. It repeats for ever."""
    dwell: int = 1
    """Episodes in each turn."""

    @property
    def regimes(self) -> int:
        return self.rewards.shape[0]

    @property
    def horizon(self) -> int:
        return self.rewards.shape[1]

    @property
    def states(self) -> int:
        return self.rewards.shape[2]

    @property
    def actions(self) -> int:
        return self.rewards.shape[3]

    def regime(self, episode: Int[np.ndarray, "..."] | int) -> Int[np.ndarray, "..."]:
        return self.order[episode // self.dwell % len(self.order)]

    def kernels(
        self, regime: Int[np.ndarray, "..."], stage: int
    ) -> Float[np.ndarray, "... state action state"]:
        return self.transitions[regime % len(self.transitions), stage]

    def shares(self) -> Float[np.ndarray, "regime"]:
        """Each regime's long-run share of the episodes."""
        return np.bincount(self.order, minlength=self.regimes) / len(self.order)

    def mean_transitions(self) -> Float[np.ndarray, "stage state action state"]:
        if len(self.transitions) == 1:
            return self.transitions[0]
        return np.tensordot(self.shares(), self.transitions, 1)


def absorbing(
    transitions: Float[np.ndarray, "regime stage state action state"], terminal: Bool[np.ndarray, "state"]
) -> Float[np.ndarray, "regime stage state action state"]:
    """A copy in which nothing leaves a terminal state."""
    transitions = np.array(transitions, order="C")
    ends = np.flatnonzero(terminal)
    transitions[:, :, ends] = 0
    transitions[:, :, ends, :, ends] = 1
    return transitions


def stationary(mdp: LinearMDP) -> Schedule:
    """A fixed model as a schedule of one regime, without its reward noise."""
    kernels = np.stack([mdp.features.matrix(h) @ mdp.mu_at(h) for h in range(mdp.horizon)]).clip(0)
    kernels = absorbing(kernels.reshape(1, mdp.horizon, mdp.states, mdp.actions, mdp.states), mdp.terminal)
    kernels /= kernels.sum(axis=-1, keepdims=True)
    return Schedule(kernels, mdp.rewards()[None], mdp.initial, mdp.terminal, (), np.zeros(1, np.int64))


class ScheduleEnv(StagedEnv):
    """Moves to the next episode on each `reset`.

    `reset(seed=k)` also jumps to episode k, so that seeding is repeatable and different seeds meet different
    regimes. `options={"episode": k}` picks the episode apart from the seed.
    """

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        self._episode = -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        self._episode = (options or {}).get("episode", self._episode + 1 if seed is None else seed)
        return super().reset(seed=seed)

    def outcome(self, stage: int, state: int, action: int) -> tuple[float, np.ndarray]:
        regime = self.model.regime(self._episode)
        return self.model.rewards[regime, stage, state, action], self.model.kernels(regime, stage)[
            state, action
        ]
