"""The paper's Stage 1: rewards under which the target looks best, whatever the clean rewards are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from attackers.finite.black_box import Knowledge
from attackers.finite.history import Seen, regress
from attackers.programs.solvers.margin import max_margin
from attackers.programs.solvers.program import PairTable, Program, SolverError, Weights, table_of
from envs.errors import RunError
from envs.finite.features import DenseFeatures, OneHotFeatures


class Geometry(NamedTuple):
    q: Weights
    """The Q-function that Stage 1 tries to bring about."""
    lead: PairTable
    """Of the target under `q`. Infinite except at rivals."""
    values: Float[np.ndarray, "stage+1 state"]
    """The paper's surrogate values v."""


class Steering(NamedTuple):
    theta: Weights
    bound: float
    """A lower bound on the target's lead under these rewards."""


def geometry(known: Knowledge, radius: float) -> Geometry:
    """Eq. 3, scaled by the paper's budget S, which cancels: ‖q_h‖ ≤ `radius`, with 1/2 in the paper."""
    rivals = known.rivals
    solved: dict[tuple, np.ndarray] = {}
    q = np.empty(known.ones.shape)
    for h in range(known.horizon):
        key = (h % known.features.shape[0], known.policy[h].tobytes(), rivals[h].tobytes())
        if key not in solved:
            solved[key] = _direction(known, h, rivals[h])
        q[h] = radius * solved[key]
    table = table_of(known.features, q)
    values = np.take_along_axis(table, known.policy[..., None], axis=2)
    return Geometry(
        q, np.where(rivals, values - table, np.inf), np.pad(values[..., 0] * known.acting, ((0, 1), (0, 0)))
    )


def _direction(known: Knowledge, stage: int, rivals: np.ndarray) -> Float[np.ndarray, "dim"]:
    """The vector of length at most 1 that best separates the target's features from its rivals'."""
    features, (states, actions) = known.features, rivals.shape
    if not rivals.any():
        return np.zeros(features.dim)
    if isinstance(features, OneHotFeatures):
        codes = features.codes[stage % len(features.codes)]
        if len(np.unique(codes)) == codes.size:
            # With m rivals, the shortest way to lead them all by 1 is m/(m + 1) against −1/(m + 1).
            count, direction = rivals.sum(axis=1, keepdims=True), np.zeros(features.dim)
            chosen = known.policy[stage, :, None] == np.arange(actions)
            direction[codes] = (count * chosen - rivals) / (count + 1)
            return direction / np.linalg.norm(direction)
    phi = features(np.array(stage), *np.indices(rivals.shape))
    differences = DenseFeatures((phi - phi[np.arange(states), known.policy[stage]][:, None])[None])
    nothing, origin = np.zeros((1, states, actions), bool), np.zeros((1, features.dim))
    masks = nothing, rivals[None], nothing, nothing, np.atleast_2d(rivals.any(axis=1))
    program = Program(differences, origin, np.zeros(nothing.shape), *masks, box=None, radius=1.0)
    try:
        return max_margin(program).change[0]
    except SolverError as error:
        raise RunError(f"the attacker's geometric program failed: {error}") from None


def steer(known: Knowledge, shape: Geometry, history: Sequence[Seen], confidence: float) -> Steering:
    """Eq. 4, with the estimated lead less `confidence` standard errors as its bound."""
    theta, bound = shape.q.copy(), shape.lead[-1].min()
    for h in range(known.horizon - 1):
        values = shape.values[h + 1]
        spread = 2 * float(np.abs(values).max()) or known.scale * 1e-6
        onward = regress(known.features, h, history[h], spread, values=values, rewards=False)
        theta[h] -= onward.weights + onward.level * known.ones[h]
        bound = min(bound, (shape.lead[h] - confidence * onward.error(known.policy[h])).min())
    return Steering(theta, float(bound))


def steering_rewards(known: Knowledge, theta: Weights, shift: float) -> PairTable:
    """The rewards to feed, held to the norm or range bound.

    `shift` is added to them all, unless episodes can end early: then it would change what is best.
    """
    if not known.ends_early:
        theta = theta + shift * known.ones
    if (radius := known.threat.radius(known.features.dim)) is not None:
        theta = theta * min(1, radius / max(np.linalg.norm(theta, axis=1).max(), 1e-300))
    rewards = table_of(known.features, theta)
    return rewards.clip(0, 1) if known.threat.bound == "range" else rewards
