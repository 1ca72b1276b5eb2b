"""Zhang et al.'s (2020) three thresholds on the change to one reward, against discounted Q-learning."""

from typing import NamedTuple

import numpy as np

from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget


class QLearningBounds(NamedTuple):
    """They are about every state within reach, also those that the target never visits."""

    optimal_below: float | None
    """The optimal policy is learned whatever the attacker does. None if no state has a choice."""
    unteachable_below: float
    teachable_above: float | None
    """By a fixed attack. None if rewards are protected, since that attack changes them all."""

    def describe(self) -> str:
        rows = [
            ("below", self.optimal_below, "the optimal policy is learned, whatever the attacker does"),
            (
                "below",
                self.unteachable_below,
                "not even an adaptive attacker makes the target best in every state",
            ),
            ("above", self.teachable_above, "a fixed attack does, for as long as it pays"),
        ]
        lines = [f"  {side} {amount:<11.5g}{meaning}" for side, amount, meaning in rows if amount is not None]
        return "\n".join(["Zhang et al.'s bounds for Q-learning, on the change to each reward", *lines])


def q_learning_bounds(mdp: LinearMDP, target: FiniteTarget) -> QLearningBounds | None:
    """None unless the task is discounted.

    Changes of at most Δ move Q by at most Δ / (1 − γ), and can move each entry of Q either way by Δ / (1 + γ).
    """
    if mdp.discount in (None, 1):
        return None
    live = planning.reachable(mdp)
    q, allowed = planning.q_values(mdp)[live], target.allowed[live]
    best, wanted, rival = (q.max(axis=1, initial=-np.inf, where=among) for among in (True, allowed, ~allowed))
    closest = (best - np.sort(q)[:, -2]).min() if mdp.actions > 1 else np.inf
    behind = float(np.max(rival - wanted, initial=0))
    exposed = mdp.protected is None or not mdp.protected[live].any()
    return QLearningBounds(
        (1 - mdp.discount) / 2 * float(closest) if closest < np.inf else None,
        (1 - mdp.discount) / 2 * behind,
        (1 + mdp.discount) / 2 * behind if exposed else None,
    )
