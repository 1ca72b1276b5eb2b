"""Where the target would go, as far as the steps that an attacker has seen can tell."""

import numpy as np
from jaxtyping import Bool, Float

from attackers.base import View
from attackers.programs.sampled.off_target import SUPPORT_EPISODES
from envs.representation.card import ridge
from envs.representation.network import encode
from envs.steps import Steps

ANCHOR = 0.1
"""How far a foreseen state is drawn to a seen one. Small errors would else add up to states that cannot occur."""


class SeenDynamics:
    """A step's change of state is linear in φ, the state and the action, plus the misfit of the nearest seen step.

    The misfit corrects the fit where the victim has been, and carries the task's noise.
    """

    def __init__(self, steps: Steps, view: View) -> None:
        assert view.features is not None
        self._features, self._actions, self._terminated = view.features, view.action_space, steps.terminated
        pairs = np.column_stack([steps.state, encode(self._actions, steps.action)])
        self._mean, self._spread = pairs.mean(axis=0), pairs.std(axis=0) + 1e-9
        self._low, self._high = steps.next_state.min(axis=0), steps.next_state.max(axis=0)
        self._seen, inputs = self._inputs(steps.stage, steps.state, steps.action)
        self._half_squares = np.square(self._seen).sum(axis=1) / 2
        self._following, change = steps.next_state, steps.next_state - steps.state
        self._weights = ridge(inputs, change)
        self._misfit = change - inputs @ self._weights

    def _inputs(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        pairs = (np.column_stack([state, encode(self._actions, action)]) - self._mean) / self._spread
        inputs = np.column_stack([pairs, self._features(stage, state, action), np.ones(len(stage))])
        return pairs.astype(np.float32), inputs

    def __call__(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> tuple[Float[np.ndarray, "step input"], Bool[np.ndarray, "step"]]:
        """The next states, within the range that has been seen, and whether each ends its episode."""
        pairs, inputs = self._inputs(stage, state, action)
        nearest = (pairs @ self._seen.T - self._half_squares).argmax(axis=1)
        following = state + inputs @ self._weights + self._misfit[nearest]
        following += ANCHOR * (self._following[nearest] - following)
        return following.clip(self._low, self._high).astype(state.dtype), self._terminated[nearest]


def foresee(steps: Steps, view: View) -> Steps:
    """Episodes of the target on the seen dynamics, from the earliest states that were seen. They earn nothing."""
    assert view.target is not None
    dynamics, played = SeenDynamics(steps, view), []
    state = steps.state[steps.stage.argsort(kind="stable")[:SUPPORT_EPISODES]]
    episode = np.arange(len(state))
    for number in range(view.horizon):
        stage = np.full(len(state), number)
        action = view.target(stage, state)
        following, ended = dynamics(stage, state, action)
        last = stage == view.horizon - 1
        played.append(Steps(state, action, np.zeros(len(state)), following, stage, episode, ended, last))
        state, episode = following[~ended], episode[~ended]
        if ended.all():
            break
    return Steps.join(played)
