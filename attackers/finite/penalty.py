"""The penalty design of the paper's Stage 2 (eqs. 64-67), from estimates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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

    The paper regresses returns on target features alone, which says nothing about any other action.
    """
    features, states = known.features, np.arange(len(known.acting))
    lead, rewards, doubt = (np.zeros(known.allowed.shape) for _ in range(3))
    theta, values = np.zeros(known.ones.shape), np.zeros(len(states))
    for h in reversed(range(known.horizon)):
        q = regress(features, h, history[h], known.scale, values=values)
        best = np.where(known.allowed[h], q.mean, -np.inf).argmax(axis=1)
        values = q.mean[states, best] * known.acting
        lead[h] = values[:, None] - q.mean - confidence * q.error(best)
        if known.threat.bound == "step":
            continue
        reward = regress(features, h, history[h], known.scale)
        theta[h] = reward.weights + reward.level * known.ones[h]
        if known.threat.bound == "range":
            # Tripled, because the design pushes many rewards to the edge at once.
            rewards[h], doubt[h] = reward.mean, 3 * confidence * reward.error()
    return Beliefs(lead, theta, box_of(known.threat, rewards, doubt))


def design(known: Knowledge, beliefs: Beliefs) -> TablePenalty:
    """Gives each stage its own largest margin. The bound is held against the estimated θ and rewards."""
    theta, radius = beliefs.theta, known.threat.radius(known.features.dim)
    if radius is not None:
        theta = theta * np.minimum(1, radius / np.linalg.norm(theta, axis=1).clip(1e-300))[:, None]
    live = np.broadcast_to(known.acting, known.certified.shape)
    pinned = known.pinned | (known.protected & live[..., None])
    masks = pinned, known.rivals, np.zeros_like(pinned), np.zeros_like(pinned), live
    try:
        solution = max_margin(Program(known.features, theta, beliefs.lead, *masks, beliefs.box, radius))
    except SolverError as error:
        raise RunError(f"the attacker's penalty design failed: {error}") from None
    cap, margin = known.threat.step_cap, float(solution.margins.min())
    change = np.where(pinned | ~live[..., None], 0, table_of(known.features, solution.change).clip(-cap, cap))
    return TablePenalty(change, margin, margin > TOLERANCE * known.scale)
