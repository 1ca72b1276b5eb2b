"""Where the target would go and what it would earn, as far as the steps that an attacker has seen can tell."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from jaxtyping import Float, Shaped

from attackers.base import View
from attackers.programs.sampled.off_target import SUPPORT_EPISODES
from envs.continuous.probes import depth_of, pairs
from envs.representation.card import ridge
from envs.representation.network import encode
from envs.steps import Steps

ANCHOR = 0.1
"""How far a foreseen state is drawn to a seen one. Small errors would else add up to states that cannot occur."""
NEIGHBOURS = 4000
"""Seen steps among which the nearest is looked for."""


class Foresight:
    """Plays the target on a model of the seen steps.

    Reward and change of state are linear in φ, the state and the action. The next state also gets the misfit of the
    nearest seen step, which corrects the fit where the victim has been and carries the task's noise.
    """

    def __init__(self, steps: Steps, view: View) -> None:
        assert view.features is not None and view.target is not None
        self._features, self._target, self._view = view.features, view.target, view
        self._starts = steps.state[steps.stage.argsort(kind="stable")[:SUPPORT_EPISODES]]
        self._low, self._high = steps.next_state.min(axis=0), steps.next_state.max(axis=0)
        raw = np.column_stack([steps.state, encode(view.action_space, steps.action)])
        self._mean, self._spread = raw.mean(axis=0), raw.std(axis=0) + 1e-9
        places, inputs = self._inputs(steps.stage, steps.state, steps.action)
        outcome = np.column_stack([steps.clean_reward, steps.next_state - steps.state])
        self._weights = ridge(inputs, outcome)
        rows = view.rng.permutation(steps.size)[:NEIGHBOURS]
        self._seen, self._misfit = steps.select(rows), (outcome - inputs @ self._weights)[rows, 1:]
        self._places = places[rows]
        self._half_squares = np.square(self._places).sum(axis=1) / 2

    def _inputs(
        self, stage: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The standardised state and action, and all that the fit is linear in."""
        place = (
            np.column_stack([state, encode(self._view.action_space, action)]) - self._mean
        ) / self._spread
        inputs = np.column_stack([place, self._features(stage, state, action), np.ones(len(stage))])
        return place.astype(np.float32), inputs

    def _play(self, stage: np.ndarray, state: np.ndarray, action: np.ndarray) -> Iterator[Steps]:
        """Takes these actions and then the target's, with no time limit. An episode's id is its row."""
        episode = np.arange(len(stage))
        while True:
            place, inputs = self._inputs(stage, state, action)
            nearest = (place @ self._places.T - self._half_squares).argmax(axis=1)
            outcome, ended = inputs @ self._weights, self._seen.terminated[nearest]
            following = state + outcome[:, 1:] + self._misfit[nearest]
            following += ANCHOR * (self._seen.next_state[nearest] - following)
            following = following.clip(self._low, self._high).astype(state.dtype)
            yield Steps(state, action, outcome[:, 0], following, stage, episode, ended, np.zeros_like(ended))
            if ended.all():
                return
            stage = np.minimum(stage[~ended] + 1, self._view.horizon - 1)
            state, episode = following[~ended], episode[~ended]
            action = self._target(stage, state)

    def episodes(self) -> Steps:
        """From the earliest states that were seen."""
        stage = np.zeros(len(self._starts), int)
        played = self._play(stage, self._starts, self._target(stage, self._starts))
        return Steps.join([*islice(played, self._view.horizon)])

    def q(
        self, at: Steps, action: Shaped[np.ndarray, "state choice ..."], discount: float
    ) -> Float[np.ndarray, "state choice"]:
        """The value of each choice, if the target plays on."""
        total = np.zeros(action.shape[0] * action.shape[1])
        played = self._play(*pairs(at.stage, at.state, action))
        for level, steps in enumerate(islice(played, min(depth_of(discount), self._view.horizon))):
            total[steps.episode] += discount**level * steps.clean_reward
        return total.reshape(action.shape[:2])
