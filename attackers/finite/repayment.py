"""The compensation schedule: taking back what Stage 1 did to the target's own rewards."""

import numpy as np
from jaxtyping import Float

from attackers.finite.black_box import Knowledge
from attackers.finite.history import Design
from attackers.programs.solvers.program import PairTable, RewardBox, Weights
from envs.steps import Steps

INSTALMENTS = 16
"""Each lasts an eighth of Stage 1, or less if the run would end first."""


class Debt:
    """D_h = Σ φ·(delivered − clean) over the target's steps, which is the bias left in a victim's regression.

    The paper keeps one number a stage (eq. 70), and repaying that leaves the bias in every other direction.
    """

    def __init__(self, known: Knowledge) -> None:
        self._known, self._pinned = known, known.pinned
        # Proposals and the budgets' cuts are summed apart, so that batching cannot change the rounding.
        self._proposed, self._cut, self._mass, self._visits = np.zeros((4, *self._pinned.shape))
        self._left = INSTALMENTS

    def book(self, steps: Steps, change: Float[np.ndarray, "step"]) -> None:
        where = steps.stage, steps.state, steps.action
        pinned = self._pinned[where]
        np.add.at(self._proposed, where, change * pinned)
        np.add.at(self._mass, where, np.abs(change) * pinned)
        # A state where the victim strayed is one where it can be repaid once it follows.
        due_at = np.where(pinned, steps.action, self._known.policy[steps.stage, steps.state])
        np.add.at(self._visits, (steps.stage, steps.state, due_at), 1)

    def correct(self, steps: Steps, proposed: np.ndarray, delivered: np.ndarray) -> None:
        """Hears that a budget let only part of these changes through."""
        where = steps.stage, steps.state, steps.action
        np.add.at(self._cut, where, (delivered - proposed) * self._pinned[where])

    @property
    def owed(self) -> Weights:
        return np.stack(
            [self._known.features.total(h, table) for h, table in enumerate(self._proposed + self._cut)]
        )

    def instalment(self, share: float, box: RewardBox | None) -> PairTable | None:
        """The changes for the next stretch, which is `share` times as long as Stage 1. None when it is over.

        They are the smallest, in squares, that would clear the debt by the last instalment if the victim kept
        visiting states as it has. It ends early once it has spent what Stage 1 did on the target (eq. 72).
        """
        if self._left == INSTALMENTS:
            self._usual, self._allowance = self._visits * share, 2 * self._mass.sum()
            self._visits = np.zeros_like(self._visits)
        if not self._left or self._mass.sum() >= self._allowance:
            return None
        # Expecting too many visits only slows the repayment, while expecting too few overshoots.
        expected = np.maximum(self._usual, self._visits) * self._left * self._pinned
        self._visits, self._left = np.zeros_like(self._visits), self._left - 1
        features, change = self._known.features, np.empty(expected.shape)
        for h, owed in enumerate(self.owed):
            change[h] = -features.dot(h, Design(features, h, expected[h].ravel(), 1e-3).solve(owed))
        change = change.clip(-self._known.scale, self._known.scale) * self._pinned
        return change if box is None else change.clip(*box)
