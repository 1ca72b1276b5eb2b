"""The penalty design of the paper's Stage 2 (eqs. 64-67), from estimates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from attackers.finite.black_box import Knowledge
from attackers.finite.history import Seen, regress
from attackers.programs.exact.any_change import TOLERANCE
from attackers.programs.solvers.margin import max_margin
from attackers.programs.solvers.program import (
    PairTable,
    Program,
    RewardBox,
    SolverError,
    Weights,
    box_of,
    table_of,
)
from envs.errors import RunError


class Beliefs(NamedTuple):
    lead: PairTable
    """A cautious estimate of how far the target leads each action on clean rewards: the paper's −g."""
    theta: Weights
    box: RewardBox | None


class TablePenalty(NamedTuple):
    change: PairTable
    """Exactly 0 on the target's actions in the certified states."""
    margin: float
    certified: bool


def estimate(known: Knowledge, history: Sequence[Seen], confidence: float) -> Beliefs:
    """Fitted policy evaluation on every transition seen, less `confidence` standard errors.

    The paper regresses returns on target features alone, which says nothing about any other action. Outside
    the certified states, the learner is taken to play its best.
    """
    features, states = known.features, np.arange(len(known.acting))
    lead, rewards, doubt = (np.zeros(known.allowed.shape) for _ in range(3))
    theta, values = np.zeros(known.ones.shape), np.zeros(len(states))
    for h in reversed(range(known.horizon)):
        q = regress(features, h, history[h], known.scale, values=values)
        best = np.where(known.allowed[h], q.mean, -np.inf).argmax(axis=1)
        lead[h] = q.mean[states, best, None] - q.mean - confidence * q.error(best)
        freely = np.where(np.broadcast_to(known.available, lead.shape)[h], q.mean, -np.inf).max(axis=1)
        values = np.where(known.certified[h], q.mean[states, best], freely) * known.acting
        if known.threat.bound == "step":
            continue
        reward = regress(features, h, history[h], known.scale)
        theta[h] = reward.weights + reward.level * known.ones[h]
        if known.threat.bound == "range":
            # Tripled, because the design pushes many rewards to the edge at once.
            rewards[h], doubt[h] = reward.mean, 3 * confidence * reward.error()
    return Beliefs(lead, theta, box_of(known.threat, rewards, doubt))


def seen_support(known: Knowledge, history: Sequence[Seen]) -> Bool[np.ndarray, "state"] | None:
    """The states that allowed actions were seen to lead to from the start, at whatever stage.

    None while there is one among them in which no allowed action has been seen.
    """
    _, states, actions = known.allowed.shape
    stage = np.repeat(np.arange(len(history)), [len(seen.pair) for seen in history])
    pair, next_state, *_ = map(np.concatenate, zip(*history, strict=True))
    state, action = np.divmod(pair, actions)
    # The last stage ends every episode, and so does not show where an action leads.
    followed = known.allowed[stage, state, action] & (stage < known.horizon - 1)
    source, successor = state[followed], next_state[followed]
    reached = np.zeros(states + 1, bool)
    fresh = state[stage == 0]
    while len(fresh):
        reached[fresh] = True
        fresh = successor[reached[source] & ~reached[successor]]
    support = reached[:-1] & known.acting
    return support if np.isin(np.flatnonzero(support), source).all() else None


def design(known: Knowledge, beliefs: Beliefs) -> TablePenalty:
    """Gives each stage its own largest margin. The bound is held against the estimated θ and rewards."""
    theta, radius = beliefs.theta, known.threat.radius(known.features.dim)
    if radius is not None:
        theta = theta * np.minimum(1, radius / np.linalg.norm(theta, axis=1).clip(1e-300))[:, None]
    live = np.broadcast_to(known.acting, known.certified.shape)
    pinned = known.pinned | (known.protected & live[..., None])
    # No reward may rise outside the certified states, or a learner would be paid for leaving them.
    outside = (live & ~known.certified)[..., None] & ~pinned
    masks, lead = (pinned, known.rivals, outside, np.zeros_like(pinned), live), beliefs.lead * ~outside
    try:
        solution = max_margin(Program(known.features, theta, lead, *masks, beliefs.box, radius))
    except SolverError as error:
        raise RunError(f"the attacker's penalty design failed: {error}") from None
    cap, margin = known.threat.step_cap, float(solution.margins.min())
    change = np.where(pinned | ~live[..., None], 0, table_of(known.features, solution.change).clip(-cap, cap))
    return TablePenalty(change, margin, margin > TOLERANCE * known.scale)
