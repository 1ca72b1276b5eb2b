"""What the sampled steps of a finite task add up to, and the models that can be read off it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim
from jaxtyping import Bool, Float, Int
from scipy import sparse

from attackers.programs.estimated.dependence import depends
from envs.finite.features import tabular
from envs.finite.instances import MAX_DENSE
from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget
from envs.steps import Steps
from envs.task import Task

PILOT_SHARE = 1 / 3
"""Of the steps. They choose the witness of a lower bound, and the others measure it."""
PILOT, HELD_OUT, ALL = [0], [1], [0, 1]


class RowMeans(NamedTuple):
    """A row is a stage, state and action, or with pooled stages a state and action. An edge adds the next state."""

    chance: Float[np.ndarray, "edge"]
    reward: Float[np.ndarray, "row"]

    def toward(self, other: "RowMeans", share: float) -> "RowMeans":
        return RowMeans(*(own + share * (theirs - own) for own, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class SampleTally:
    """It has one state more than the environment. That last one is where episodes end."""

    edges: Int[np.ndarray, "edge"]
    """Each is `row * states + next state`, in ascending order."""
    moments: Float[np.ndarray, "3 part edge"]
    """The number of steps, and the sums of their rewards and squared rewards, for the pilot and for the rest."""
    starts: Int[np.ndarray, "state"]
    seen: Bool[np.ndarray, "state"]
    shape: Int[np.ndarray, "3"]
    """Stages (1 if they are pooled), states and actions."""
    reward_range: Float[np.ndarray, "2"]
    """Of those seen, and at least a reward scale wide, since a sparse reward may not have been found."""
    findings: Bool[np.ndarray, "2"]
    """Whether outcomes were seen to depend on the stage, and on the step before."""
    played: Int[np.ndarray, "1"]

    @staticmethod
    def of(task: Task, steps: Steps, rng: np.random.Generator) -> "SampleTally":
        """`steps` holds whole episodes, one after another."""
        states, actions = flatdim(task.state_space) + 1, flatdim(task.action_space)
        pair, reward, stage = steps.state * actions + steps.action, steps.clean_reward, steps.stage
        goes_on = stage < task.horizon - 1
        onward = np.where(steps.terminated | ~goes_on, states - 1, steps.next_state)
        marks = onward.astype(float), rng.standard_normal(states)[onward]
        staged = depends(pair, stage, reward) or depends(
            pair[goes_on], stage[goes_on], *(mark[goes_on] for mark in marks)
        )
        stages = task.stages if staged else 1
        row = stage % stages * states * actions + pair
        # The last step cannot show whether its episode would have gone on, so it stands in only for want of others.
        kept = goes_on | ~np.isin(row, row[goes_on])
        later, before = kept & (stage > 0), np.roll(pair, 1)
        remembers = depends(row[later], before[later], *(each[later] for each in (reward, *marks)))
        edges, edge = np.unique(row[kept] * states + onward[kept], return_inverse=True)
        slot = edge + len(edges) * (rng.random(len(edge)) >= PILOT_SHARE)
        moments = [np.bincount(slot, reward[kept] ** power, 2 * len(edges)) for power in range(3)]
        return SampleTally(
            edges=edges,
            moments=np.reshape(moments, (3, 2, -1)),
            starts=np.bincount(steps.state[stage == 0], minlength=states),
            seen=np.bincount(np.append(steps.state, steps.next_state), minlength=states) > 0,
            shape=np.array([stages, states, actions]),
            reward_range=np.array([reward.min(), max(reward.max(), reward.min() + task.reward_scale)]),
            findings=np.array([staged, remembers]),
            played=np.array([steps.size]),
        )

    def arrays(self) -> Mapping[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _rows(self) -> tuple[Int[np.ndarray, "row"], Int[np.ndarray, "edge"]]:
        """The rows that were tried, and the place among them of each edge's."""
        return np.unique(self.edges // self.shape[1], return_inverse=True)

    def by_row(self, values: Float[np.ndarray, "edge"]) -> Float[np.ndarray, "row"]:
        return np.bincount(self._rows[1], values)

    def table(self, values: Float[np.ndarray, "row"]) -> Float[np.ndarray, "stage state action"]:
        """0 where nothing was tried."""
        return np.bincount(self._rows[0], values, self.shape.prod()).reshape(self.shape)

    def counts(self, parts: list[int] = ALL) -> Float[np.ndarray, "stage state action"]:
        return self.table(self.by_row(self.moments[0, parts].sum(axis=0)))

    def _moments(self, parts: list[int]) -> Float[np.ndarray, "3 edge"]:
        """A row that these parts lack takes all of its steps."""
        own = self.moments[:, parts].sum(axis=1)
        return np.where(self.by_row(own[0])[self._rows[1]] > 0, own, self.moments.sum(axis=1))

    def means(self, parts: list[int] = ALL) -> RowMeans:
        count, total, _ = self._moments(parts)
        return self._weighted(count, total / count.clip(1))

    def redrawn(self, parts: list[int], rng: np.random.Generator) -> RowMeans:
        """Means that another sample might have given, by the Bayesian bootstrap (Rubin 1981). No edge is lost.

        Each reward also moves by about what one more step could do to it, since a few steps can agree by chance.
        """
        count, total, squares = self._moments(parts)
        mean = total / count.clip(1)
        error = np.sqrt((squares - total * mean).clip(0)) / count.clip(1)
        chance, reward = self._weighted(np.asarray(rng.gamma(count)), rng.normal(mean, error))
        return RowMeans(chance, rng.normal(reward, self.span / self.by_row(count)))

    def _weighted(self, weight: np.ndarray, reward: np.ndarray) -> RowMeans:
        chance = weight / self.by_row(weight)[self._rows[1]]
        return RowMeans(chance, self.by_row(chance * reward))

    @property
    def span(self) -> float:
        return float(np.ptp(self.reward_range))

    def model(self, task: Task, means: RowMeans | None = None, leaks: Sequence[Any] = ()) -> "EstimatedMDP":
        """An action that was never tried ends the episode, for the least that the rest of it could have paid.

        `leaks` holds a sparse matrix to add to each stage's transitions.
        """
        chance, reward = means or self.means()
        (stages, states, actions), untried = self.shape.tolist(), self.counts() == 0
        ends = np.flatnonzero(untried) * states + states - 1
        kernel = sparse.csr_array(
            (np.append(chance, np.ones(len(ends))), np.divmod(np.append(self.edges, ends), states)),
            shape=(untried.size, states),
        )
        rewards = np.where(untried, self.remaining(task)[0], self.table(reward))
        rewards[:, -1] = 0
        pairs = states * actions
        mu = [kernel[stage * pairs : (stage + 1) * pairs] for stage in range(stages)]
        mu = [mu[stage % stages] + leak for stage, leak in enumerate(leaks)] or mu
        is_large = len(mu) * pairs * states > MAX_DENSE
        return EstimatedMDP(
            tabular(states, actions),
            tuple(mu) if is_large else np.stack([each.toarray() for each in mu]),
            rewards.reshape(task.stages, pairs),
            self.starts / self.starts.sum(),
            np.arange(states) == states - 1,
            reward_scale=task.reward_scale,
            discount=task.discount,
            protected=None if task.protected is None else _padded(task.protected, states),
            names=task.names,
            tally=self,
        )

    def remaining(self, task: Task) -> Float[np.ndarray, "2 stage 1 1"]:
        """The least and the most that an episode can pay from each stage on, with rewards like those seen."""
        steps = np.arange(task.horizon, 0, -1) if task.discount is None else [1 / (1 - task.discount)]
        (low, high), (least, most) = self.reward_range, np.outer(self.reward_range, steps)
        return np.array([np.minimum(low, least), np.maximum(high, most)])[..., None, None]

    def target(self, task: Task) -> FiniteTarget:
        assert isinstance(task.target, FiniteTarget)
        return FiniteTarget(
            *(_padded(table, self.shape[1]) for table in (task.target.actions, task.target.allowed))
        )

    def task(self, task: Task) -> Task:
        """With the estimate as its model. Its environment and spaces stay the real ones."""
        mdp, target = self.model(task), None if task.target is None else self.target(task)
        return replace(task, model=mdp, features=mdp.features, target=target, protected=mdp.protected)


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatedMDP(LinearMDP):
    """It keeps what it rests on, so that no certificate takes it for exact."""

    tally: SampleTally


def _padded(table: np.ndarray, states: int) -> np.ndarray:
    return table.take(np.arange(states), axis=1, mode="clip")
