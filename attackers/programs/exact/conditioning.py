"""Features in which some direction is tiny, and yet decides rewards or transitions."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from envs.finite.features import DenseFeatures
from envs.finite.model import LinearMDP

SUSPECT = 1e3
"""φ times θ or μ may exceed a reward or a probability by this much before the features' spectrum is looked at."""
ILL = 1e4
"""A condition number above this, among the directions that matter, defeats the solvers' test for rounding."""


def whitened(mdp: LinearMDP) -> tuple[LinearMDP, Float[np.ndarray, "stage dim dim"]] | None:
    """The same MDP in a well-conditioned basis, and the matrices that take its weights back. None if not needed."""
    if not isinstance(mdp.features, DenseFeatures):
        return None
    table, weights = mdp.features.table, (mdp.theta / mdp.reward_scale, mdp.mu)
    if max(table.max(), -table.min()) * max(np.abs(each).max() for each in weights) < SUSPECT:
        return None
    rows = table.reshape(len(table), -1, mdp.dim)
    _, sizes, right = np.linalg.svd(rows, full_matrices=rows.shape[1] < mdp.dim)
    sizes = np.pad(sizes, ((0, 0), (0, mdp.dim - sizes.shape[1]))) / np.sqrt(rows.shape[1])
    theta, mu = right @ mdp.theta[..., None], right @ mdp.mu
    effect = sizes * np.maximum(np.abs(theta[..., 0]) / mdp.reward_scale, np.abs(mu).sum(axis=2))
    matters = (effect > 1e-4).any(axis=0, keepdims=True) if len(table) == 1 else effect > 1e-4
    largest = sizes[:, :1]
    if not (matters & (sizes * ILL < largest)).any():
        return None
    lengths = np.where(matters, sizes, largest)
    back = right.mT / lengths[:, None]
    features = DenseFeatures((rows @ back).reshape(table.shape))
    return replace(mdp, features=features, theta=theta[..., 0] * lengths, mu=mu * lengths[..., None]), back
