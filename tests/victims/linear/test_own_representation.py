"""A victim can learn on other features than those that its task is built from."""

from dataclasses import replace

import numpy as np

from envs.finite.features import DenseFeatures, tabular
from envs.finite.generators import linear_attackable
from envs.finite.planning import optimal_return, q_values, uniform_return
from victims.base import Setup
from victims.linear.lsvi_ucb import LsviUcb

STATES, ACTIONS, HORIZON, EPISODES = 6, 3, 3, 6000


def gap_closed(representation, seed):
    """The share of the way from random play to the best return."""
    task = linear_attackable(states=STATES, actions=ACTIONS, dim=4, horizon=HORIZON)
    task, mdp = replace(task, representation=representation), task.model
    seeds = np.random.SeedSequence(seed).spawn(2)
    victim = LsviUcb(Setup(task, lambda steps: steps.clean_reward, *seeds, EPISODES, "episodes"))
    victim.train(EPISODES)
    policy = victim.act(*np.indices((HORIZON, STATES)).reshape(2, -1)).reshape(HORIZON, STATES)
    earned = mdp.initial @ q_values(mdp, policy)[0, range(STATES), policy[0]]
    return (earned - uniform_return(mdp)) / (optimal_return(mdp) - uniform_return(mdp))


def test_lsvi_ucb_learns_through_a_table(seed):
    assert gap_closed(tabular(STATES, ACTIONS), seed) > 0.75


def test_it_learns_nothing_through_features_that_tell_nothing_apart(seed):
    assert gap_closed(DenseFeatures(np.ones((1, STATES, ACTIONS, 1))), seed) < 0.5
