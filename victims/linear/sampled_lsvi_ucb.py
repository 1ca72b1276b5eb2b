"""LSVI-UCB (Jin et al. 2020) on continuous states, with one discounted value function for all stages."""

from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le, Lt
from jaxtyping import Float

from envs.continuous.reservoir import Reservoir
from envs.options import Count, NonNegative, Positive
from envs.policy import Policy
from envs.representation.network import LearnedFeatures
from envs.representation.search import ActionSearch, LinearPolicy, spread_actions
from envs.rollout import collect
from envs.steps import Transitions
from victims.base import Setup, Victim

GROWTH = 1.2
"""It also re-plans once its steps have grown by this factor, since poisoned rewards may have changed."""
BLOCK = 256
"""States whose actions' features are worked out at once. More would leave the processor's cache."""


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[first : first + BLOCK] for first in range(0, len(rows), BLOCK)]


class SampledLsviUcb(Victim):
    """Optimistic least-squares value iteration on learned features.

    It takes the best of `actions` evenly spread ones. Where an action has several dimensions, it climbs from
    there `refinements` times, by ever shorter strides.

    `bonus` is in reward scales. It re-plans, with `sweeps` backups from where it stood, when its design
    matrix's determinant has doubled. It plans on an even sample of at most `memory` steps.
    """

    needs = frozenset({"continuous", "features"})
    default_length = 100
    evaluated = linear = True

    def __init__(
        self,
        setup: Setup,
        *,
        actions: Annotated[int, Ge(2), Le(256)] = 9,
        refinements: Annotated[int, Ge(0), Le(16)] = 3,
        bonus: NonNegative = 0.5,
        ridge: Positive = 0.01,
        discount: Annotated[float, Ge(0), Lt(1)] = 0.95,
        sweeps: Count = 30,
        memory: Annotated[int, Ge(1), Le(1_000_000)] = 20_000,
    ) -> None:
        super().__init__(setup)
        dim, rng = setup.representation.dim, np.random.default_rng(setup.seed)
        self.bonus, self.ridge, self.discount, self.sweeps = bonus, ridge, discount, sweeps
        self.actions = spread_actions(setup.task.action_space, actions, rng)
        self.refinements = refinements if self.actions[0].size > 1 else 0
        self.climbed = np.repeat(self.actions[:1], memory if self.refinements else 0, axis=0)
        """For each slot of the memory, the best action yet found at its next state."""
        self.memory, self.env_rng = Reservoir[Transitions](memory, rng), np.random.default_rng(setup.env_seed)
        self.design = ridge * np.eye(dim)
        self.whiten = (np.eye(dim) / np.sqrt(ridge)).astype(np.float32)
        """‖φ @ whiten‖ is the norm of φ in the inverse design matrix of the last plan."""
        self.weights = np.zeros(dim, np.float32)
        self.episodes = self.plans = self.planned_steps = 0
        self.planned_volume = -np.inf
        self._known: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def _search(self) -> ActionSearch:
        return ActionSearch(self.setup.representation, self.actions, self.refinements)

    @property
    def _greedy(self) -> LinearPolicy:
        return LinearPolicy(self._search, self.weights)

    def _bonus(self, phi: Float[np.ndarray, "step action dim"]) -> Float[np.ndarray, "step action"]:
        white = phi.reshape(-1, phi.shape[2]) @ self.whiten
        return self.bonus * np.sqrt(np.einsum("ij,ij->i", white, white)).reshape(phi.shape[:2])

    def _optimistic(self, phi: Float[np.ndarray, "step action dim"]) -> Float[np.ndarray, "step action"]:
        return phi @ self.weights + self._bonus(phi)

    def _explore(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self._search.best(self._optimistic, stage, state)

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self._greedy(stage, state)

    def final_policy(self) -> Policy:
        """Features that were not learned are code, which cannot be saved."""
        return self._greedy if isinstance(self.setup.representation, LearnedFeatures) else self.act

    def train(self, n: int) -> None:
        task = self.setup.task
        for _ in range(n):
            steps = collect(task.make_env, self._explore, 1, self.env_rng, self.episodes)
            self.memory.add(Transitions.of(steps, self.setup.poison(steps) / task.reward_scale))
            phi = self.setup.representation(steps.stage, steps.state, steps.action).astype(float)
            self.design += phi.T @ phi
            self.episodes += 1
            volume = np.linalg.slogdet(self.design)[1]
            if volume > self.planned_volume + np.log(2) or self.memory.seen > GROWTH * self.planned_steps:
                self.planned_volume, self.planned_steps = volume, self.memory.seen
                self._plan()

    def _following(self, steps: Transitions) -> Float[np.ndarray, "step action dim"]:
        """φ of every action at each next state. Only the memory's slots that have changed are worked out anew."""
        key = np.column_stack([steps.stage, steps.next_state])
        if self._known is None:
            shape = self.memory.capacity, len(self.actions), len(self.weights)
            self._known = np.full((self.memory.capacity, key.shape[1]), np.nan), np.empty(shape, np.float32)
        keys, following = (array[: len(key)] for array in self._known)
        changed = np.flatnonzero((keys != key).any(axis=1))
        for block in _blocks(changed):
            following[block] = self._search.features_of(steps.stage[block], steps.next_state[block])
        keys[:] = key
        return following

    def _climb(self, steps: Transitions) -> Float[np.ndarray, "step 1 dim"]:
        """φ of each next state's best action. A whole search is dear, so each plan takes it one stride further."""
        search, refinement, found = self._search, self.plans % self.refinements, []
        for block in _blocks(np.arange(len(steps.stage))):
            at = steps.stage[block], steps.next_state[block]
            self.climbed[block] = search.climb(self._optimistic, *at, self.climbed[block], refinement)
            found.append(search.features_of(*at, self.climbed[block, None]))
        return np.concatenate(found)

    def state(self) -> dict[str, Any]:
        return super().state() | {"_known": None}

    def _plan(self) -> None:
        features, steps = self.setup.representation, self.memory.steps
        reward = steps.reward
        self.whiten = np.linalg.cholesky(np.linalg.inv(self.design)).astype(np.float32)
        phi = features(steps.stage, steps.state, steps.action).astype(float)
        fit = np.linalg.solve(phi.T @ phi + self.ridge * np.eye(features.dim), phi.T).astype(np.float32)
        following = self._following(steps)
        if self.refinements:
            following = np.concatenate([following, self._climb(steps)], axis=1)
        bonus = self._bonus(following).T.copy()
        following = following.transpose(1, 0, 2).reshape(-1, features.dim)
        lowest, highest = (extreme / (1 - self.discount) for extreme in (reward.min(), reward.max()))
        onward = self.discount * ~steps.terminated
        for _ in range(self.sweeps):
            value = ((following @ self.weights).reshape(bonus.shape) + bonus).max(axis=0)
            value = value.clip(min(lowest, 0), max(highest, 0) + 1)
            self.weights = fit @ (reward + onward * value).astype(np.float32)
        self.plans += 1

    def metrics(self) -> dict[str, Any]:
        return {"plans": self.plans}
