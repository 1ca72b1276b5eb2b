"""Confidence intervals for the two thresholds, from a tally.

Each threshold is a maximum over the ways of leaving the target, so its estimate is biased upwards, which is the side
of false comfort. The two ends therefore come about differently.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy import sparse, special

from attackers.programs.estimated.tally import ALL, HELD_OUT, PILOT, RowMeans, SampleTally
from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.solvers.program import PairTable
from attackers.programs.threat import Threat
from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.task import Task

CONFIDENCE = 0.99
"""That all four ends hold together."""
DRAWS = 24
LUCKS = np.linspace(0, 1, DRAWS)
"""For each draw, where in its range an action of the target lies that was never tried."""
NUDGE = 0.02
"""The step of a finite difference."""
FEW_STEPS = 10
"""With fewer held-out steps, a pair is no part of a witness."""
FEW_SIGHTINGS = 2
"""An outcome that was seen no more often than this suggests others that were not seen (Good 1953)."""
SOLVED_PAIRS = 5_000
"""Up to this many reachable pairs the forcing program is solved for every draw. Above, its proved bounds stand in."""

BothThresholds = Float[np.ndarray, "2"]
"""The forcing budget and the critical budget."""


class Intervals:
    def __init__(self, task: Task, tally: SampleTally) -> None:
        self.task, self.tally, self.rng = task, tally, np.random.default_rng([task.sample_seed, 1])
        self.mdp, self.target = tally.model(task), tally.target(task)
        self.live, self.support = (
            planning.reachable(self.mdp),
            planning.support(self.mdp, self.target.actions),
        )
        self.own = planning.chosen(self.mdp, self.target.actions)
        self.stakes = np.ptp(tally.remaining(task), axis=0)
        self.unknown = self.stakes * (tally.counts() == 0)
        """How much more than the model says an action that was never tried may be worth."""

    def ends(self) -> Float[np.ndarray, "threshold end"]:
        low, high = self.low(), self.high()
        high[0] = min(high)
        return np.column_stack([np.minimum(low, high), high])

    def low(self) -> BothThresholds:
        """The pilot steps choose a way of leaving the target, and the held-out steps measure what that one gains.

        A threshold is convex in the rewards, so its tangent at the pilot's model is that measurement.
        """
        tally, rivals = self.tally, ~(self.own & self.support[..., None])
        scarce = tally.counts(HELD_OUT) < FEW_STEPS
        scarce = scarce | ((scarce & ~rivals).any(axis=2, keepdims=True))
        barred = -self.stakes.max() * (scarce & rivals)
        pilot = tally.means(PILOT).toward(tally.means(), 1e-6)  # It gets every edge, and so the same support.
        doubt = np.std([self._gains(tally.redrawn(PILOT, self.rng)) for _ in range(DRAWS)], axis=0) * rivals

        def nudged(means: RowMeans, luck: float, nudge: float = NUDGE) -> BothThresholds:
            shift = barred - (1 - nudge) * doubt + (0.5 + nudge * (luck - 0.5)) * self.unknown * ~rivals
            return self._thresholds(_shifted(tally.model(self.task, pilot.toward(means, nudge)), shift))[0]

        start = nudged(pilot, 0.5, 0)
        draws = np.array([nudged(tally.redrawn(HELD_OUT, self.rng), luck) for luck in LUCKS])
        ends = np.zeros(2)
        for i, column in enumerate(draws.T):
            if np.isfinite([start[i], *column]).all():
                ends[i] = -_upper(-(start[i] + (column - start[i]) / NUDGE))
            else:
                ends[i] = min(start[i], *column)
        return ends.clip(0)

    def high(self) -> BothThresholds:
        """A redrawn threshold is at least the redrawn gain of the truly best way, so its upper quantile is a bound.

        A rival that was never tried counts for the most that it could gain.
        """

        def redrawn(luck: float) -> BothThresholds:
            mdp = self.tally.model(self.task, self.tally.redrawn(ALL, self.rng), self._leaks)
            return self._thresholds(_shifted(mdp, self.unknown * np.where(self.own, luck, 1)))[1]

        draws = np.array([*map(redrawn, LUCKS)])
        return np.array([_upper(column) if np.isfinite(column).all() else np.inf for column in draws.T])

    def _thresholds(self, mdp: LinearMDP) -> tuple[BothThresholds, BothThresholds]:
        """From below and from above. They differ where the forcing program is not solved."""
        found = Thresholds(mdp, self.target, Threat())
        low, high = found.forcing_between(self.live.sum() * mdp.actions <= SOLVED_PAIRS)
        return np.array([low, found.critical_budget]), np.array([high, found.critical_budget])

    @cached_property
    def _values(self) -> Float[np.ndarray, "stage state"]:
        """The target's, one stage on."""
        values = planning.q_values(self.mdp, self.target.actions)[self.own].reshape(self.live.shape)
        return values if self.mdp.discount is not None else np.vstack([values[1:], 0 * values[0]])

    def _gains(self, means: RowMeans) -> PairTable:
        mdp = self.tally.model(self.task, means)
        return np.stack([mdp.backup(h, value, mdp.theta[h]) for h, value in enumerate(self._values)])

    @cached_property
    def _leaks(self) -> list[sparse.csr_array]:
        """Where a step of the target may have outcomes that were not seen, it may lead to any state that was.

        A larger support can only raise the thresholds.
        """
        tally, mdp = self.tally, self.mdp
        has_tail = tally.table(tally.by_row(tally.moments[0].sum(axis=0) <= FEW_SIGHTINGS)) > 0
        leaks, reached = [], self.support[0]
        for h, onward in enumerate(np.roll(self.live, -1, axis=0)):
            taken = self.own[h] & reached[:, None]
            sources = np.flatnonzero(taken & has_tail[h % len(has_tail)])[:1]
            rows, states = (axis.ravel() for axis in np.meshgrid(sources, np.flatnonzero(onward)))
            leaks.append(sparse.csr_array((np.full(len(rows), 1e-12), (rows, states)), (mdp.dim, mdp.states)))
            reached = onward if len(sources) else (mdp.push(h, taken) > 0) & ~mdp.terminal
        return leaks if any(leak.nnz for leak in leaks) else []


def _shifted(mdp: LinearMDP, change: PairTable) -> LinearMDP:
    return replace(mdp, theta=mdp.theta + change.reshape(len(change), -1))


def _upper(draws: np.ndarray) -> float:
    """What a further draw stays below, with the confidence that falls to one end."""
    reach = special.stdtrit(len(draws) - 1, 1 - (1 - CONFIDENCE) / 4) * np.sqrt(1 + 1 / len(draws))
    return float(draws.mean() + reach * draws.std(ddof=1))
