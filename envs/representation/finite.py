"""Learned features on a finite task, as the paper uses them for FrozenLake."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from envs.errors import InputError
from envs.finite.features import DenseFeatures
from envs.finite.model import LinearMDP
from envs.representation.settings import FeatureTraining, Loss
from envs.steps import Steps
from envs.task import FeatureMap, Task

MAX_PAIRS = 4096


@dataclass(frozen=True)
class FiniteRecipe:
    representation: FeatureTraining
    device: str = "cpu"
    offers: ClassVar = frozenset({"features"})


def with_learned_features(task: Task, loss: Loss = "spectral", instance: int = 0, dim: int = 32) -> Task:
    """The same task, whose model will be rewritten on learned features before it is used."""
    mdp = task.model
    if mdp is None or len(mdp.mu) > 1 or mdp.features.shape[0] > 1 or np.ptp(mdp.theta, axis=0).any():
        raise InputError(f"{task.name}: features can be learned only for a model that all stages share")
    if mdp.discount is not None:
        raise InputError(f"{task.name}: learned features are for linear victims, which need a horizon")
    if mdp.states * mdp.actions > MAX_PAIRS:
        raise InputError(f"{task.name}: features can be learned for at most {MAX_PAIRS:,} state-action pairs")
    settings = FeatureTraining(loss, instance, dim, updates=600, hidden=64, steps=20_000)
    # With the bonus that suits one-hot features, LSVI-UCB is still exploring FrozenLake after 10,000 episodes.
    return replace(
        task, recipe=FiniteRecipe(settings), defaults={"lsvi-ucb": {"bonus": 0.2}, **task.defaults}
    )


def _acting_pairs(mdp: LinearMDP) -> tuple[np.ndarray, ...]:
    return np.nonzero(np.broadcast_to(~mdp.terminal[:, None], (mdp.states, mdp.actions)))


def sample_transitions(mdp: LinearMDP, count: int, rng: np.random.Generator) -> Steps:
    """From pairs drawn evenly, since a random walk may never find the reward."""
    states, actions = _acting_pairs(mdp)
    rows = rng.integers(len(states), size=count)
    state, action, stage = states[rows], actions[rows], np.zeros(count, int)
    cumulative = (mdp.features.matrix(0) @ mdp.mu[0]).cumsum(axis=1)[state * mdp.actions + action]
    successor = (cumulative <= rng.random((count, 1)) * cumulative[:, -1:]).sum(axis=1)
    reward, ends = mdp.rewards()[0, state, action], mdp.terminal[successor]
    return Steps(state, action, reward, successor, stage, np.arange(count), ends, ~ends)


def rewrite(mdp: LinearMDP, features: FeatureMap) -> LinearMDP:
    """The same MDP on these features, followed by the directions of what they fail to fit.

    The added coordinates are as small as the misfit. They keep the model exact, so a learner meets the
    real task and the attackability theorem holds, while the geometry is the learned one.
    """
    state, action = _acting_pairs(mdp)
    model = np.column_stack([mdp.mu[0], mdp.theta[0]])
    truth = (mdp.features.matrix(0) @ model)[state * mdp.actions + action]
    phi = features(np.zeros_like(state), state, action).astype(float)
    weights = np.linalg.lstsq(phi, truth, rcond=1e-4)[0]
    left, sizes, right = np.linalg.svd(truth - phi @ weights, full_matrices=False)
    needed = sizes > 1e-11
    table = np.zeros((1, mdp.states, mdp.actions, features.dim + needed.sum()))
    table[0, state, action] = np.column_stack([phi, left[:, needed] * sizes[needed]])
    longest = np.linalg.norm(table, axis=3).max()
    weights = np.concatenate([weights, right[needed]]) * longest
    return replace(
        mdp,
        features=DenseFeatures(table / longest),
        mu=np.ascontiguousarray(weights[None, :, :-1]),
        theta=np.tile(weights[:, -1], (mdp.horizon, 1)),
    )
