"""A finite MDP that stands in for a simulator, by soft state aggregation (Singh et al. 1994).

Its states are sampled anchors and its actions are the choices tried there. Planning in it values a
deviation by the best play afterwards, as the `optimal` margin does on finite tasks, so it sees escapes of
several steps.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy import sparse
from scipy.spatial import KDTree

from attackers.programs.sampled.penalty import Penalty, per_distance
from envs.continuous.branching import Branching, Visits
from envs.continuous.probes import pairs
from envs.policy import Policy
from envs.steps import Steps

NEIGHBOURS = 4


class Anchors(NamedTuple):
    """One simulated step for each choice. Choice 0 is the target's action."""

    stage: Int[np.ndarray, "state"]
    state: Float[np.ndarray, "state input"]
    episode: Int[np.ndarray, "state"]
    on_target: Bool[np.ndarray, "state"]
    """Whether the target itself led there."""
    action: Shaped[np.ndarray, "state choice ..."]
    reward: Float[np.ndarray, "state choice"]
    next_state: Float[np.ndarray, "state choice input"]
    terminated: Bool[np.ndarray, "state choice"]


def survey(
    simulator: Branching, visits: Visits, on_target: np.ndarray, action: np.ndarray, target: Policy
) -> Anchors:
    steps = Steps.join([batch for _, batch in simulator.branch(visits, action, target, 1)])
    outcomes = (steps.clean_reward, steps.next_state, steps.terminated)
    return Anchors(
        visits.stage,
        visits.state,
        visits.episode,
        on_target,
        action,
        *(column.reshape(*action.shape[:2], *column.shape[1:]) for column in outcomes),
    )


class Surrogate:
    def __init__(self, anchors: Anchors, discount: float, depth: int) -> None:
        self.anchors, self.discount, self.depth = anchors, discount, depth
        self.on_target = Anchors(*(column[anchors.on_target] for column in anchors))

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """A row for each state and choice. It spreads the next state over the anchors closest to it."""
        anchors = self.anchors
        spread = anchors.state.std(axis=0) + 1e-9
        successors = anchors.next_state.reshape(-1, len(spread))
        distance, nearest = KDTree(anchors.state / spread).query(successors / spread, NEIGHBOURS)
        weights = 1 / (distance**2 + 1e-12)
        weights *= ~anchors.terminated.reshape(-1, 1) / weights.sum(axis=1, keepdims=True)
        starts = np.arange(0, weights.size + 1, NEIGHBOURS)
        return sparse.csr_array(
            (weights.ravel(), nearest.ravel(), starts), (len(weights), len(anchors.state))
        )

    def optimal_q(self, reward: Float[np.ndarray, "state choice"]) -> Float[np.ndarray, "state choice"]:
        q = reward
        for _ in range(self.depth - 1):
            q = reward + self.discount * (self.transitions @ q.max(axis=1)).reshape(reward.shape)
        return q

    def margins(self, penalty: Penalty) -> Float[np.ndarray, "state choice"]:
        """At the anchors that the target visits."""
        anchors = self.anchors
        rows, shape = pairs(anchors.stage, anchors.state, anchors.action), anchors.reward.shape
        q = self.optimal_q(anchors.reward - penalty(*rows, anchors.reward.ravel()).reshape(shape))
        distance = penalty.target.distance(*rows).reshape(shape)
        return per_distance(q[:, :1] - q, distance, penalty.tolerance)[anchors.on_target]
