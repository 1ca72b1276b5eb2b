"""One step at a time, in a fraction of what a call to the ledger takes. On single numbers, NumPy is the slow part."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from attackers.baselines.distance import ByDistance
from attackers.fixed import FixedAttacker
from envs.adapter.targets import ConstantPolicy
from envs.policy import FiniteTarget, PolicyTarget
from envs.steps import Steps
from testbed.accounting.accounts import charge
from testbed.accounting.ledger import Ledger

Step = tuple[Any, Any, float, Any, int, int, bool, bool]
"""One row of `Steps`."""
OfOneStep = Callable[[Any, Any, Any], Any]
"""From a stage, a state and an action to a number."""


class Tab:
    """Gives each reward at once, from a copy of the ledger's balances. `settle` then books the steps as one batch.

    The ledger must not be used while the tab holds steps.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._change = ledger, _change_of(ledger.attacker)
        self.steps: list[tuple[Step, float]] = []
        """Each with the reward that the attacker wanted."""

    @staticmethod
    def suits(ledger: Ledger) -> bool:
        """Whether nothing else bears on a step's reward, or needs to hear of it before the next."""
        listens = any(hasattr(ledger.attacker, name) for name in ("delivered", "label"))
        return ledger.only_charges and not listens

    def __call__(self, step: Step) -> float | None:
        """None if the step or the attacker is at fault, for which the ledger has the words."""
        state, action, clean, _, stage, episode, _, _ = step
        try:
            if self._change is None:
                (wanted,) = np.asarray(self._ledger.attacker.poison(Steps.of([step])), float).tolist()
            else:
                wanted = clean + float(self._change(stage, state, action))
            if not math.isfinite(wanted + clean):
                return None
        except Exception:
            return None
        if not self.steps:
            self._limits, self._costs, self._totals = self._ledger.balances()
        self.steps.append((step, wanted))
        costs = self._costs
        reward, costs[episode], self._totals = charge(
            clean, wanted, self._limits, costs.get(episode, 0.0), self._totals
        )
        return reward

    def settle(self) -> Steps:
        """Of a tab that holds steps."""
        rows, wanted = zip(*self.steps, strict=True)
        steps, self.steps = Steps.of(rows), []
        self._ledger(steps, np.array(wanted))
        return steps


def _change_of(attacker: Any) -> OfOneStep | None:
    """None unless it is fixed."""
    if getattr(type(attacker), "poison", None) is not FixedAttacker.poison:
        return None
    if type(attacker).change is not ByDistance.change:
        return _as_batch(attacker.change)
    at, distance = attacker.at, _distance_of(attacker.view.target)
    return lambda stage, state, action: at(distance(stage, state, action))


def _distance_of(target: Any) -> OfOneStep:
    """`target.distance` for single numbers."""
    if type(target) is FiniteTarget:
        return lambda stage, state, action: (
            1.0 - target.allowed.item(stage % len(target.allowed), state, action)
        )
    if type(target) is not PolicyTarget:
        return _as_batch(target.distance)
    constant = target.policy.action.tolist() if isinstance(target.policy, ConstantPolicy) else None

    def aim(stage: int, state: Any) -> Any:
        return (
            constant if constant is not None else target(np.array((stage,)), np.array((state,))).tolist()[0]
        )

    if not isinstance(space := target.space, spaces.Box):
        return lambda stage, state, action: float(action != aim(stage, state))
    widths = np.subtract(space.high, space.low, dtype=float).tolist()

    def distance(stage: int, state: Any, action: np.ndarray) -> float:
        parts = zip(action.tolist(), aim(stage, state), widths, strict=True)
        return math.sqrt(sum([((taken - aimed) / width) ** 2 for taken, aimed, width in parts]) / len(widths))

    return distance


def _as_batch(function: Callable[..., np.ndarray]) -> OfOneStep:
    return lambda stage, state, action: function(
        np.array((stage,)), np.array((state,)), np.array((action,))
    ).item()
