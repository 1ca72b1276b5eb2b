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
LONGEST_MEMORY = 200
AVERAGE_MEMORY = 20
"""Without a horizon, the step size takes 2 / (1 − γ) for one, up to the first; with average reward, the second."""
ENDLESS_STEPS = 5_000_000
"""The default length of a run without a horizon, whose episodes can be long."""
CURIOUS_EPISODES = 10
"""Without a horizon, optimism also acts at random, with probability (1 + episodes so far / this) ** (−1/3)."""


class QTable(NamedTuple):
    """Without a horizon it has one stage. Average reward is learned as by Wan, Naik and Sutton (2021)."""

    q: Float[np.ndarray, "stage state action"]
    """−∞ for an action that is not available."""
    visits: Float[np.ndarray, "stage state action"]
    value: Float[np.ndarray, "stage+1 state+1"]
    """Its last row and column stay 0, for the end of an episode."""
    policy: Int[np.ndarray, "stage state"]
    bonus: float
    discount: float
    """0 with a horizon."""
    gain: Float[np.ndarray, "1"]
    """The estimate of the average reward, and otherwise 0."""

    @inlined
    def forecast(self, h: int, s: int, a: int, onward: int) -> tuple[float, float]:
        """The next `learn` of this step sets its value to the first plus the second times the reward."""
        rate, later = _terms(self, h, s, a, onward)
        return self.q[h, s, a] + rate * (later - self.q[h, s, a]), rate

    @inlined
    def learn(self, h: int, s: int, a: int, reward: float, onward: int) -> None:
        q, visits, value, policy, bonus, discount, gain = self
        if q[h, s, a] == -np.inf:  # The first available action was played instead.
            a = 0
            while q[h, s, a] == -np.inf:
                a += 1
        rate, later = _terms(self, h, s, a, onward)
        step = rate * (reward + later - q[h, s, a])
        visits[h, s, a] += 1
        q[h, s, a] += step
        if discount == 1:
            gain[0] += step / q.shape[1]
        total = 0.0
        for b in range(q.shape[2]):
            total += visits[h, s, b]
        best, highest, width = -np.inf, -np.inf, bonus * np.sqrt(np.log1p(total))
        for b in range(q.shape[2]):
            if q[h, s, b] == -np.inf:
                continue
            highest = max(highest, q[h, s, b])
            score = q[h, s, b] + width / np.sqrt(visits[h, s, b]) if visits[h, s, b] else np.inf
            if score > best or (score == best and visits[h, s, b] < visits[h, s, policy[h, s]]):
                best, policy[h, s] = score, b
        value[h, s] = highest

    @inlined
    def replan(self, plan: GreedyPlan) -> None:
        """Each update has already done its part."""


@inlined
def _terms(table: QTable, h: int, s: int, a: int, onward: int) -> tuple[float, float]:
    """The step size, and what follows the reward."""
    memory, later, discount = float(len(table.q) - h), table.value[h + 1, onward], table.discount
    if discount:
        memory = AVERAGE_MEMORY if discount == 1 else min(2 / (1 - discount), LONGEST_MEMORY)
        later = discount * table.value[0, onward] - table.gain[0]
    return memory / (memory + table.visits[h, s, a]), later


class QLearning(EpisodicVictim):
    """Keeps one value for each stage, state and action, and tries untried actions first. Ties go to the least tried.

    `exploration=optimistic` starts from the largest return, and acts on Q plus `bonus` reward scales times
    √(ln visits to the state / visits to the action). `epsilon-greedy` starts from 0, acts at random with probability
    `epsilon`, and is judged on a final evaluation.

    Without a horizon it keeps one table for all steps, learns from each episode when that ends, and is always judged on
    a final evaluation. Optimism then also acts at random, ever more rarely.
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
        optimistic = exploration == "optimistic"
        table = self.replica(setup.task, {"exploration": exploration, "bonus": bonus})
        self.evaluated = not optimistic or setup.task.discount is not None
        self.epsilon, self.rng = None if optimistic else epsilon, np.random.default_rng(setup.seed)
        super().__init__(setup, table, np.inf, table.policy)

    @classmethod
    def replica(cls, task: Task, options: Mapping[str, Any]) -> QTable:
        optimistic = options["exploration"] == "optimistic"
        stages, states, _ = shape = _shape(task)
        hope, value = optimistic * _largest_return(task), np.zeros((stages + 1, states + 1))
        start, gain = (0.0, hope) if task.discount == 1 else (hope, 0.0)
        value[:-1, :-1] = start * ~task.model.terminal if task.model else start
        q = np.where(True if task.available is None else task.available, np.full(shape, start), -np.inf)
        bonus, discount = optimistic * options["bonus"] * task.reward_scale, float(task.discount or 0)
        return QTable(q, np.zeros(shape), value, q.argmax(axis=2), bonus, discount, np.array([gain]))

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        episodes = min(cls.default_length, ENDLESS_STEPS // task.horizon)
        return {} if task.discount is None else {"episodes": episodes}

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        if (entries := int(np.prod(_shape(task)))) > MAX_ENTRIES:
            raise InputError(
                f"its table would have {entries:,} entries here, and the limit is {MAX_ENTRIES:,}"
            )

    def explore(self, episodes: int) -> Int[np.ndarray, "episode stage"]:
        if not self.evaluated or self.epsilon == 0:
            return super().explore(episodes)
        so_far = self.episodes + np.arange(episodes)[:, None]
        epsilon = self.epsilon or (1 + so_far / CURIOUS_EPISODES) ** (-1 / 3)
        draws = self.rng.random((episodes, self.setup.task.horizon)) / epsilon
        return np.where(draws < 1, draws * self.learner.q.shape[2], -1).astype(np.int64)

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        stage = stage % len(self.learner.q)
        tried = self.learner.visits[stage, state] > 0
        return np.where(tried, self.learner.q[stage, state], -np.inf).argmax(axis=-1)


def _largest_return(task: Task) -> float:
    if task.discount == 1:
        return float(task.model.rewards().max()) if task.model else task.largest_reward
    if task.model:
        return largest_return(task.model)
    steps = task.horizon if task.discount is None else 1 / (1 - task.discount)
    return steps * max(task.largest_reward, task.reward_scale)


def _shape(task: Task) -> tuple[int, int, int]:
    return task.stages, flatdim(task.state_space), flatdim(task.action_space)
