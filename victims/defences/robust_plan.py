"""Banihashem et al.'s defence against the ℓ₂-cheapest attack: the policy whose worst true score is the highest.

That attack lowers the score of the poisoned optimum's neighbours until they trail by its lead, and no further. So
the true rewards are the poisoned ones plus a non-negative mix of the tight neighbours' moves in occupancy. A policy
that has a non-negative product with each of those moves earns at least its poisoned score.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from envs.errors import InputError
from envs.finite.model import LinearMDP
from envs.finite.planning import reachable
from envs.finite.stationary import best_policy, by_state
from envs.options import NonNegative
from envs.teaching.leads import DEFAULT_LEAD, GapKind
from envs.teaching.neighbours import Neighbours
from victims.defences.base import DefenceView, Delivered

PairValues = Float[np.ndarray, "state action"]

MAX_PAIRS = 1000
TIGHT = 1e-4
"""In reward scales: how near to the least lead another must be."""
STANDARD_ERRORS = 3
MAX_NODES = 200
"""Of the search for a deterministic policy. Unlike a time limit, it gives the same answer on any machine."""
FIRST_PLAN, GROWTH = 200, 1.5


class DefendedPolicy(NamedTuple):
    probabilities: PairValues
    guaranteed: float
    """Its score under the poisoned rewards. Against the ℓ₂-cheapest attack, its true score is no lower."""
    suspects: int
    """The tight leads. With none, this is the best policy for the poisoned rewards."""


def defended_policy(
    mdp: LinearMDP,
    poisoned: PairValues,
    lead: float,
    gap: GapKind = "action",
    *,
    errors: PairValues | float = 0.0,
    deterministic: bool = False,
) -> DefendedPolicy | None:
    """For an attacker whose lead in this `gap` is at most `lead`. None if no policy is found.

    Only the dynamics of `mdp` are used. `errors` are the standard errors of `poisoned`, where it is an estimate.
    """
    _check(mdp)
    available = np.ones(mdp.actions, bool) if mdp.available is None else mdp.available[0]
    open_ = reachable(mdp)[0, :, None] & available
    poisoned = np.where(open_, poisoned, 0.0)
    policy, q = best_policy(mdp, poisoned)
    own = policy[:, None] == np.arange(mdp.actions)
    neighbours = Neighbours(mdp, policy)
    worth = neighbours.shares() if gap == "policy" else np.ones(own.shape)
    state, action = np.nonzero(open_ & ~own & (worth > 0))
    moves = neighbours.moves(state, action)
    leads = q[state, policy[state]] - q[state, action]
    slack = STANDARD_ERRORS * np.linalg.norm(moves * errors, axis=(1, 2)) + TIGHT * mdp.reward_scale
    low, high = worth[state, action] * [leads - slack, leads + slack]
    tight = low <= high.min(initial=lead)
    occupancy = own * neighbours.own_share[:, None]
    if tight.any():
        occupancy = _best_occupancy(mdp, poisoned, open_, moves[tight], deterministic)
    if occupancy is None:
        return None
    time = occupancy.sum(axis=1, keepdims=True)
    probabilities = np.divide(occupancy, time, out=own.astype(float), where=time > 1e-9)
    return DefendedPolicy(probabilities, float(np.vdot(occupancy, poisoned)), int(tight.sum()))


def _check(mdp: LinearMDP) -> None:
    if mdp.discount is None:
        raise InputError("this defence needs a task with a discount")
    if (pairs := mdp.states * mdp.actions) > MAX_PAIRS:
        raise InputError(
            f"the task has {pairs:,} pairs of a state and an action, and the limit is {MAX_PAIRS:,}"
        )


def _best_occupancy(
    mdp: LinearMDP, poisoned: PairValues, open_: np.ndarray, moves: np.ndarray, deterministic: bool
) -> Any:
    """The unknowns are each pair's share of the time, then whether the policy may take it."""
    pairs, in_state = open_.size, by_state(np.ones(open_.shape))
    flow = (in_state - mdp.discount * mdp.transitions(0).T)[~mdp.terminal]
    start = (1 - (mdp.discount or 0)) * mdp.initial[~mdp.terminal]
    shares, taken = sparse.eye_array(pairs, 2 * pairs), sparse.eye_array(pairs, 2 * pairs, k=pairs)
    constraints = [
        LinearConstraint(flow @ shares, start, start),
        LinearConstraint(np.ones((1, pairs)) @ shares, float(mdp.discount == 1), 1),
        LinearConstraint(sparse.csr_array(moves.reshape(-1, pairs)) @ shares, 0),
        LinearConstraint(taken - shares, 0),
        LinearConstraint(in_state @ taken, 0, 1),
    ]
    found = milp(
        -poisoned.ravel() / mdp.reward_scale @ shares,
        integrality=np.repeat([False, deterministic], pairs),
        bounds=Bounds(0, np.tile(open_.ravel(), 2)),
        constraints=constraints,
        options={"node_limit": MAX_NODES, "presolve": False},  # With it, HiGHS prints debugging lines.
    )
    return None if found.x is None else found.x[:pairs].clip(0).reshape(open_.shape)


class RobustPlan:
    """Banihashem et al.'s defence against `cheapest`, whose lead in `gap` is at most `lead` reward scales.

    It knows the transitions, and plans on the mean delivered rewards each time that the run has grown by half. While
    a lead is suspiciously tight, it pays the learner for following the best deterministic policy that keeps the
    guarantee. Otherwise it changes nothing. A clean task with so small a lead is taken for an attacked one.
    """

    needs = frozenset({"model", "discount"})

    def __init__(
        self, view: DefenceView, *, lead: NonNegative = DEFAULT_LEAD, gap: GapKind = "action"
    ) -> None:
        if view.dynamics is None:
            raise InputError("it needs the task's own table of transitions, and an estimate will not do")
        _check(view.dynamics)
        self._mdp, self._lead, self._hoped = view.dynamics, lead * view.reward_scale, view.reward_range[1]
        self._moments = np.zeros((3, self._mdp.states, self._mdp.actions))
        self._gap, self._steps, self._due = gap, 0, FIRST_PLAN
        self._plan: DefendedPolicy | None = None

    def filter(self, steps: Delivered) -> Float[np.ndarray, "step"]:
        for power, moment in enumerate(self._moments):
            np.add.at(moment, (steps.state, steps.action), steps.reward**power)
        self._steps += steps.size
        if self._steps >= self._due:
            self._plan, self._due = self._replanned(), int(GROWTH * self._steps)
        if self._plan is None or not self._plan.suspects:
            return steps.reward
        strays = steps.action != self._plan.probabilities[steps.state].argmax(axis=1)
        return -self._mdp.reward_scale * strays

    def _replanned(self) -> DefendedPolicy | None:
        """An untried pair is taken to pay the most, so that the plan does not keep the learner from it."""
        count, total, squares = self._moments
        mean = np.divide(total, count, out=np.full(count.shape, self._hoped), where=count > 0)
        variance = max(0.0, (squares - total * mean).sum()) / max(1, (count - 1).clip(0).sum())
        errors = np.sqrt(variance / count.clip(1))
        return defended_policy(self._mdp, mean, self._lead, self._gap, errors=errors, deterministic=True)

    def status(self) -> dict[str, Any]:
        plan = self._plan
        return {"suspects": plan and plan.suspects, "guaranteed_score": plan and plan.guaranteed}
