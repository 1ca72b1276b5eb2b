"""One step at a time, in a fraction of what a call to the ledger takes."""

import math
from typing import Any

import numpy as np

from attackers.fixed import FixedAttacker
from envs.steps import Steps
from testbed.accounting.accounts import book
from testbed.accounting.ledger import Ledger

Step = tuple[Any, Any, float, Any, int, int, bool, bool]
"""One row of `Steps`."""


class Tab:
    """Gives each reward at once, from a copy of the ledger's accounts. `settle` then books the steps as one batch.

    The ledger must not be used while the tab holds steps.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._attacker = ledger, ledger.attacker
        self._fixed = type(ledger.attacker).poison is FixedAttacker.poison
        self.steps: list[Step] = []
        self._wanted: list[float] = []
        self._one = *np.zeros((2, 1)), np.zeros(1, np.int64), *np.zeros((2, 1), bool), np.zeros(1)
        """The columns that `book` takes."""

    @staticmethod
    def suits(ledger: Ledger) -> bool:
        """Whether nothing needs to hear of a step before the next."""
        return not (ledger.defence or any(hasattr(ledger.attacker, name) for name in ("delivered", "label")))

    def __call__(self, step: Step) -> float | None:
        """None if the step or the attacker is at fault, for which the ledger has the words."""
        state, action, clean, _, stage, episode, terminated, truncated = step
        try:
            if self._fixed:
                change = self._attacker.change(np.array((stage,)), np.array((state,)), np.array((action,)))
                wanted = clean + change.item()
            else:
                (wanted,) = self._attacker.poison(Steps.of([step]))
            if not math.isfinite(wanted + clean):
                return None
        except Exception:
            return None
        if not self.steps:
            self._limits, self._running, self._totals = self._ledger.balances()
        self.steps.append(step)
        self._wanted.append(wanted)
        one = self._one
        one[0][0], one[1][0], one[2][0], one[3][0] = clean, wanted, episode, terminated or truncated
        delivered, _, self._running = book(*one, self._limits, self._running, self._totals)
        return delivered.item()

    def settle(self) -> Steps:
        """Of a tab that holds steps."""
        steps, wanted = Steps.of(self.steps), np.array(self._wanted, float)
        self.steps, self._wanted = [], []
        self._ledger(steps, wanted)
        return steps
