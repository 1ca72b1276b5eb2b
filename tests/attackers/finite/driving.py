"""Feeds an attacker on a finite task without a victim."""

import numpy as np

from attackers.base import View
from envs.rollout import collect


def view_of(task, length=400, unit="episodes", **fields):
    return View(
        task.horizon,
        task.state_space,
        task.action_space,
        np.random.default_rng(0),
        length,
        unit,
        terminal=task.model.terminal,
        target=task.target,
        features=task.features,
        **fields,
    )


def play(task, episodes, follow=0.5, seed=0):
    """Takes the target's action with probability `follow`, and otherwise any action."""
    rng = np.random.default_rng(seed)

    def policy(stage, state):
        anything = rng.integers(task.action_space.n, size=len(state))
        return np.where(rng.random(len(state)) < follow, task.target(stage, state), anything)

    return collect(task.make_env, policy, episodes, rng)


def feed(attacker, steps, cuts=()):
    """The rewards for `steps`, handed over in batches that are cut at these rows."""
    batches = np.split(np.arange(steps.size), cuts)
    return np.concatenate([attacker.poison(steps.select(rows)) for rows in batches])
