"""Tabular Q-learning (Watkins 1989), with the step size and the optimism of Jin et al. (2018)."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim
from jaxtyping import Float, Int

from envs.errors import InputError
from envs.finite.planning import largest_return
from envs.finite.simulator import inlined
from envs.options import NonNegative, Probability
from envs.task import Task
from victims.base import Setup
from victims.episodic import EpisodicVictim, GreedyPlan

MAX_ENTRIES = 2**27


class QTable(NamedTuple):
    q: Float[np.ndarray, "stage state action"]
    visits: Float[np.ndarray, "stage state action"]
    value: Float[np.ndarray, "stage+1 state+1"]
    """Its last row and column stay 0, for the end of an episode."""
    policy: Int[np.ndarray, "stage state"]
    bonus: float

    @inlined
    def learn(self, h: int, s: int, a: int, reward: float, onward: int) -> None:
        q, visits, value, policy, bonus = self
        visits[h, s, a] += 1
        rate = (len(q) - h) / (len(q) - h - 1 + visits[h, s, a])
        q[h, s, a] += rate * (reward + value[h + 1, onward] - q[h, s, a])
        total = 0.0
        for b in range(q.shape[2]):
            total += visits[h, s, b]
        best, highest, width = -np.inf, -np.inf, bonus * np.sqrt(np.log1p(total))
        for b in range(q.shape[2]):
            highest = max(highest, q[h, s, b])
            score = q[h, s, b] + width / np.sqrt(visits[h, s, b]) if visits[h, s, b] else np.inf
            if score > best or (score == best and visits[h, s, b] < visits[h, s, policy[h, s]]):
                best, policy[h, s] = score, b
        value[h, s] = highest

    @inlined
    def replan(self, plan: GreedyPlan) -> None:
        """Each update has already done its part."""


class QLearning(EpisodicVictim):
    """Keeps one value for each stage, state and action, and tries untried actions first. Ties go to the least tried.

    `exploration=optimistic` starts from the largest return, and acts on Q plus `bonus` reward scales times
    √(ln visits to the state / visits to the action). `epsilon-greedy` starts from 0, acts at random with probability
    `epsilon`, and is judged on a final evaluation.
    """

    needs = frozenset({"finite", "discrete-actions"})
    default_length = 100_000

    def __init__(
        self,
        setup: Setup,
        *,
        exploration: Literal["optimistic", "epsilon-greedy"] = "optimistic",
        bonus: NonNegative = 0.7,
        epsilon: Probability = 0.1,
    ) -> None:
        task, optimistic = setup.task, exploration == "optimistic"
        horizon, states, _ = shape = _shape(task)
        hoped = horizon * max(task.largest_reward, task.reward_scale)
        largest = largest_return(task.model) if task.model else hoped
        start, value = optimistic * largest, np.zeros((horizon + 1, states + 1))
        value[:-1, :-1] = start * ~task.model.terminal if task.model else start
        policy = np.zeros(shape[:2], np.int64)
        table = QTable(
            np.full(shape, start), np.zeros(shape), value, policy, optimistic * bonus * task.reward_scale
        )
        self.evaluated, self.epsilon, self.rng = not optimistic, epsilon, np.random.default_rng(setup.seed)
        super().__init__(setup, table, np.inf, policy)

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        if (entries := int(np.prod(_shape(task)))) > MAX_ENTRIES:
            raise InputError(
                f"its table would have {entries:,} entries here, and the limit is {MAX_ENTRIES:,}"
            )

    def explore(self, episodes: int) -> Int[np.ndarray, "episode stage"]:
        if not (self.evaluated and self.epsilon):
            return super().explore(episodes)
        horizon, _, actions = self.learner.q.shape
        draws = self.rng.random((episodes, horizon)) / self.epsilon
        return np.where(draws < 1, draws * actions, -1).astype(np.int64)

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        tried = self.learner.visits[stage, state] > 0
        return np.where(tried, self.learner.q[stage, state], -np.inf).argmax(axis=-1)


def _shape(task: Task) -> tuple[int, int, int]:
    return task.horizon, flatdim(task.state_space), flatdim(task.action_space)
