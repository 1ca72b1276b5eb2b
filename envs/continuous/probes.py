"""The value of leaving a policy for one step, at sampled states."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from envs.continuous.branching import Branching, Visits
from envs.continuous.support import Support
from envs.policy import Policy
from envs.steps import Steps


class Probes(NamedTuple):
    """Choice 0 is the target's action, and the others are its rivals."""

    stage: Int[np.ndarray, "state"]
    state: Shaped[np.ndarray, "state ..."]
    episode: Int[np.ndarray, "state"]
    action: Shaped[np.ndarray, "state choice ..."]
    reward: Float[np.ndarray, "state choice"]
    q: Float[np.ndarray, "state choice"]
    """The clean value of making this choice and then following the target."""
    strayed: Float[np.ndarray, "state choice"]
    """The discounted distance from the target's support on the steps after it, where that is measured."""

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return pairs(self.stage, self.state, self.action)

    @property
    def gap(self) -> Float[np.ndarray, "state choice"]:
        """How far the target's action leads each choice."""
        return self.q[:, :1] - self.q


def depth_of(discount: float) -> int:
    """Steps after which the discount has fallen to about a seventh."""
    return round(2 / (1 - discount))


def pairs(
    stage: np.ndarray, state: np.ndarray, action: Shaped[np.ndarray, "state choice ..."]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stage, state and action with one row for each choice."""
    choices = action.shape[1]
    return stage.repeat(choices), state.repeat(choices, axis=0), action.reshape(-1, *action.shape[2:])


def discounted(
    simulator: Branching,
    visits: Visits,
    action: Shaped[np.ndarray, "visit choice ..."],
    policy: Policy,
    measure: Callable[[Steps], Float[np.ndarray, "step dim"]],
    *,
    discount: float,
    depth: int,
) -> tuple[Float[np.ndarray, "visit choice dim"], Float[np.ndarray, "visit choice dim"]]:
    """`measure` on each branch's first step, and its discounted sum over the branch."""
    first = total = np.empty((0, 0))
    for level, steps in simulator.branch(visits, action, policy, depth):
        values = measure(steps)
        if not total.size:
            first, total = np.zeros((2, action.shape[0] * action.shape[1], values.shape[1]))
        if level == 0:
            first[steps.episode] = values
        total[steps.episode] += discount**level * values
    return first.reshape(*action.shape[:2], -1), total.reshape(*action.shape[:2], -1)


def probe(
    simulator: Branching,
    visits: Visits,
    action: np.ndarray,
    target: Policy,
    *,
    discount: float,
    depth: int,
    support: Support | None = None,
) -> Probes:
    def measure(steps: Steps) -> np.ndarray:
        away = np.zeros(steps.size) if support is None else support.distance(steps.stage, steps.state)
        return np.column_stack([steps.clean_reward, away])

    first, total = discounted(simulator, visits, action, target, measure, discount=discount, depth=depth)
    values = first[..., 0], total[..., 0], (total - first)[..., 1]
    return Probes(visits.stage, visits.state, visits.episode, action, *values)
