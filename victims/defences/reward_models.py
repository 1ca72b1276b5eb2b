"""Models of the reward, fitted to verified steps. Each says how far its estimates can be trusted."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete, Space, flatdim
from jaxtyping import Float

from victims.defences.base import DefenceView, Delivered

PRIOR_DOUBT = 0.5
"""In reward scales: the standard deviation of a reward that nothing is known about."""
ERROR_MEMORY = 100
RIDGE = 0.01
"""The variance of the noise that a regression assumes, over the prior's."""
MAX_ENTRIES = 2**22
"""Of a regression's covariances. A task with more is held in a table."""
WAVES, EMBEDDING, MAX_INPUTS, MAX_REFITTED, FURTHEST = 96, 16, 64, 2048, 5


class RewardEstimate(NamedTuple):
    mean: Float[np.ndarray, "step"]
    doubt: Float[np.ndarray, "step"]
    """The standard deviation of `mean`."""


class RewardModel(ABC):
    def __init__(self, view: DefenceView) -> None:
        self.prior = np.mean(view.reward_range).item(), PRIOR_DOUBT * view.reward_scale
        self.stages = view.stages
        self.checks, self.error = 0, self.prior[1] ** 2
        """The mean square by which it missed the latest verified rewards, before it learned them."""

    @abstractmethod
    def predict(self, steps: Delivered) -> RewardEstimate: ...

    @abstractmethod
    def _add(self, step: Delivered) -> None: ...

    def learn(self, steps: Delivered) -> None:
        """From `steps.verified`."""
        for row in range(steps.size):
            step = steps.select(slice(row, row + 1))
            miss = (step.verified - self.predict(step).mean).item()
            self.checks += 1
            self.error += (miss**2 - self.error) / min(self.checks + 1, ERROR_MEMORY)
            self._add(step)


def reward_model(view: DefenceView, use_features: bool) -> RewardModel:
    if not (isinstance(view.state_space, Discrete) and isinstance(view.action_space, Discrete)):
        return SmoothModel(view)
    if use_features and view.features and view.stages * view.features.dim**2 <= MAX_ENTRIES:
        return FeatureModel(view)
    return TableModel(view)


class TableModel(RewardModel):
    """Means by stage, state and action; by state and action; and by next state. It uses the one that has erred least.

    The last adds what the pair has paid beyond its next states' means. Or it could err least by explaining the noise,
    and yet be wrong about which action pays. However well one has done, it doubts a pair or a next state that was never
    verified, since it may hide a prize.
    """

    def __init__(self, view: DefenceView) -> None:
        super().__init__(view)
        self._means: list[dict[object, tuple[int, float]]] = [{}, {}, {}]
        """For each grouping, a group's count and mean."""
        self._errors, self._overall = [(0, 0.0)] * 3, (0, self.prior[0])
        self._order, self._beyond = [0, 1, 2], dict[object, tuple[int, float]]()

    def predict(self, steps: Delivered) -> RewardEstimate:
        means, doubts, (_, pairs, arrivals) = [], [], self._means
        for groups in _groups(steps, self.stages):
            mean, doubt = self._overall[1], self.prior[1]
            for n in self._order:
                if known := self._estimate(n, groups):
                    mean = known[1]
                    if groups[1] in pairs and groups[2] in arrivals:
                        doubt = (self._errors[n][1] / known[0]) ** 0.5
                    break
            means.append(mean)
            doubts.append(doubt)
        return RewardEstimate(np.array(means), np.array(doubts))

    def _estimate(self, n: int, groups: tuple[object, object, object]) -> tuple[int, float] | None:
        """The count behind a grouping's mean, and that mean."""
        known, beyond = self._means[n].get(groups[n]), self._beyond.get(groups[1])
        return (min(known[0], beyond[0]), known[1] + beyond[1]) if n == 2 and known and beyond else known

    def _add(self, step: Delivered) -> None:
        [groups], reward = _groups(step, self.stages), step.verified.item()
        for n, group in enumerate(groups):
            if known := self._estimate(n, groups):
                self._errors[n] = _mean_with(self._errors[n], (reward - known[1]) ** 2)
            self._means[n][group] = _mean_with(self._means[n].get(group, (0, 0.0)), reward)
        _, pair, arrival = groups
        self._beyond[pair] = _mean_with(self._beyond.get(pair, (0, 0.0)), reward - self._means[2][arrival][1])
        self._overall = _mean_with(self._overall, reward)
        self._order.sort(key=lambda n: (self._errors[n][1], n))


def _groups(steps: Delivered, stages: int) -> list[tuple[object, object, object]]:
    columns = (steps.stage % stages, steps.state, steps.action, steps.next_state)
    return [
        ((h, s, a), (s, a), onward) for h, s, a, onward in zip(*(c.tolist() for c in columns), strict=True)
    ]


def _mean_with(so_far: tuple[int, float], value: float) -> tuple[int, float]:
    count, mean = so_far
    return count + 1, mean + (value - mean) / (count + 1)


class _Regression:
    """Bayesian linear regression, a sample at a time. Weights start with variance 1."""

    def __init__(self, *shape: int) -> None:
        """The last axis is the dimension. One before it holds separate regressions."""
        self.weights = np.zeros(shape)
        self.covariance = np.broadcast_to(np.eye(shape[-1]), (*shape, shape[-1])).copy()

    def add(self, x: Float[np.ndarray, "dim"], y: float, index: tuple[int, ...] = ()) -> None:
        reach = self.covariance[index] @ x
        gain = reach / (RIDGE + x @ reach)
        self.weights[index] += gain * (y - x @ self.weights[index])
        self.covariance[index] -= np.outer(gain, reach)


class FeatureModel(RewardModel):
    """A regression on the task's features at each stage."""

    def __init__(self, view: DefenceView) -> None:
        super().__init__(view)
        assert view.features is not None
        self._features, self._fit = view.features, _Regression(view.stages, 1 + view.features.dim)
        self._size = np.linalg.norm(view.features.table, axis=-1).max()

    def _basis(self, steps: Delivered) -> Float[np.ndarray, "step dim"]:
        """The constant lets it start from the middle of the range, which the features need not span."""
        basis = np.ones((steps.size, 1 + self._features.dim))
        np.divide(self._features(steps.stage, steps.state, steps.action), self._size, out=basis[:, 1:])
        return basis

    def predict(self, steps: Delivered) -> RewardEstimate:
        x, (centre, doubt), stage = self._basis(steps), self.prior, steps.stage % self.stages
        variance = np.einsum("ni,nij,nj->n", x, self._fit.covariance[stage], x)
        return RewardEstimate(
            centre + np.vecdot(x, self._fit.weights[stage]), doubt * np.abs(variance) ** 0.5
        )

    def _add(self, step: Delivered) -> None:
        self._fit.add(
            self._basis(step)[0], step.verified.item() - self.prior[0], (step.stage.item() % self.stages,)
        )


class SmoothModel(RewardModel):
    """A regression on the state, action, next state and end: on each, its square, and random waves of them all.

    The waves stand for a Gaussian kernel (Rahimi and Recht 2007). Inputs are standardised by the verified steps, anew
    each time that those have doubled.
    """

    def __init__(self, view: DefenceView) -> None:
        super().__init__(view)
        rng, spaces = view.rng, (view.state_space, view.action_space)
        self._embeddings = [_embedding(space, rng) for space in spaces]
        state, action = (
            flatdim(space) if table is None else table.shape[1]
            for space, table in zip(spaces, self._embeddings, strict=True)
        )
        width = 2 * state + action + 1
        self._projection = rng.normal(size=(width, MAX_INPUTS)) / width**0.5 if width > MAX_INPUTS else None
        self._centre, self._spread, inputs = np.zeros(width), np.ones(width), min(width, MAX_INPUTS)
        self._waves = rng.normal(size=(inputs, WAVES)) * rng.uniform(0.5, 2, WAVES) / inputs**0.5
        self._phases = rng.uniform(0, 2 * np.pi, WAVES)
        self._fit = _Regression(1 + 2 * inputs + WAVES)
        self._kept: list[tuple[np.ndarray, float]] = []

    def _inputs(self, steps: Delivered) -> Float[np.ndarray, "step input"]:
        states, actions = self._embeddings
        parts = (
            (steps.state, states),
            (steps.action, actions),
            (steps.next_state, states),
            (steps.terminated, None),
        )
        columns = [
            values.reshape(steps.size, -1) if table is None else table[values] for values, table in parts
        ]
        return np.concatenate(columns, axis=1, dtype=float)

    def _basis(self, inputs: Float[np.ndarray, "step input"]) -> Float[np.ndarray, "step dim"]:
        z = ((inputs - self._centre) / self._spread).clip(-FURTHEST, FURTHEST)
        z = z if self._projection is None else z @ self._projection
        waves, size = np.cos(z @ self._waves + self._phases) / WAVES**0.5, 2 * z.shape[1] ** 0.5
        return np.concatenate([np.ones((len(z), 1)), z / size, z * z / (2 * size), waves], axis=1)

    def predict(self, steps: Delivered) -> RewardEstimate:
        x, (centre, doubt) = self._basis(self._inputs(steps)), self.prior
        variance = np.vecdot(x @ self._fit.covariance, x)
        return RewardEstimate(centre + x @ self._fit.weights, doubt * np.abs(variance) ** 0.5)

    def _add(self, step: Delivered) -> None:
        new = [(self._inputs(step)[0], step.verified.item() - self.prior[0])]
        self._kept = self._kept + new if self.checks <= MAX_REFITTED else []
        if self._kept and self.checks.bit_count() == 1:
            new, inputs = self._kept, np.array([x for x, _ in self._kept])
            self._centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
            self._spread = np.where(np.ptp(inputs, axis=0) > 0, spread, 1)
            self._fit = _Regression(len(self._fit.weights))
        for x, (_, y) in zip(self._basis(np.array([x for x, _ in new])), new, strict=True):
            self._fit.add(x, y)


def _embedding(space: Space, rng: np.random.Generator) -> Float[np.ndarray, "index input"] | None:
    """A random point for each value of a discrete space, whose indices have no order. It may start below 0."""
    if not isinstance(space, Discrete):
        return None
    return rng.normal(size=(int(space.n) + max(int(space.start), 0), min(int(space.n), EMBEDDING)))
