"""What the optimistic linear learners on finite tasks share."""

from typing import NamedTuple

import numpy as np

from envs.errors import InputError
from envs.finite.features import FiniteFeatures
from envs.finite.model import LinearMDP
from envs.finite.planning import largest_return
from envs.task import Task
from victims.base import Setup
from victims.episodic import EpisodicVictim


class OptimisticVictim(EpisodicVictim):
    needs = frozenset({"model", "stages"})
    linear = True


class Optimism(NamedTuple):
    bonus: float
    cap: float
    ridge: float

    @staticmethod
    def suited_to(mdp: LinearMDP, bonus: float | None, cap: float | None, ridge: float | None) -> "Optimism":
        """Fills in what was left out from the two bounds that such learners assume: on rewards and returns.

        Under sparse rewards a bonus above the whole return would drown the signal, so it is at most half of
        that. The ridge is small enough for an untried action to look as good as the cap.
        """
        rewards = mdp.rewards()  # One far below the others marks a forbidden action, and bounds nothing.
        reward = float(np.abs(rewards.clip(rewards.max() - mdp.reward_scale)).max()) or mdp.reward_scale
        cap = max(largest_return(mdp), reward) if cap is None else cap
        bonus = max(min(2 * reward, cap / 2), 3 * mdp.reward_noise) if bonus is None else bonus
        return Optimism(bonus, cap, (min(1.0, (bonus / cap) ** 2) or 1.0) if ridge is None else ridge)


def model_of(setup: Setup) -> LinearMDP:
    assert setup.task.model is not None
    return setup.task.model


def representation_of(task: Task) -> FiniteFeatures:
    if not isinstance(phi := task.representation or task.features, FiniteFeatures):
        raise InputError(f"the representation of {task.name} must be a table of features")
    return phi
