"""Algorithm 3's estimates with the theory's confidence radii, kept for comparison.

The paper gives the radii up to logarithms. These are the self-normalised bounds that it appeals to, with λ = 1.
"""

from collections.abc import Sequence

import numpy as np

from attackers.finite.black_box import Knowledge
from attackers.finite.history import Design, Seen
from attackers.finite.steering import Geometry, Steering
from attackers.programs.solvers.program import PairTable
from envs.steps import Steps

FAILURE_PROBABILITY = 0.05


def _radius(known: Knowledge, samples: float, noise: float, largest: float) -> float:
    """For `noise`-sub-Gaussian labels of at most `largest`, whose weights have norm at most √d times that."""
    logarithm = np.log((1 + samples) * known.horizon / FAILURE_PROBABILITY)
    return float(np.sqrt(known.features.dim) * (noise * np.sqrt(logarithm) + largest))


def steer(known: Knowledge, shape: Geometry, history: Sequence[Seen]) -> Steering:
    """Lines 6 and 8."""
    theta, doubt, pairs = shape.q.copy(), 0.0, known.allowed[0].size
    for h, seen in enumerate(history[:-1]):
        design = Design(known.features, h, np.bincount(seen.pair, seen.visits, pairs), 1.0)
        labels = seen.visits * np.append(shape.values[h + 1], 0)[seen.next_state]
        theta[h] -= design.fit(np.bincount(seen.pair, labels, pairs))
        size = float(np.linalg.norm(shape.q[h + 1]))
        doubt += _radius(known, seen.visits.sum(), size, size) * design.widths()[known.certified[h]].max(
            initial=0
        )
    return Steering(theta, float(shape.lead.min() - 2 * doubt))


def leads(known: Knowledge, batches: Sequence[Steps]) -> PairTable:
    """Lines 19 to 23: −g, from the returns of the whole episodes in `batches` that followed the target."""
    counts, sums = np.zeros(known.allowed.shape), np.zeros(known.allowed.shape)
    if batches:
        steps = Steps.join(batches)
        _, episode = np.unique(steps.episode, return_inverse=True)
        strayed = ~known.allowed[steps.stage, steps.state, steps.action]
        began, ended, strays = (
            np.bincount(episode, flag) > 0
            for flag in (steps.stage == 0, steps.terminated | steps.truncated, strayed)
        )
        rewards = np.zeros((len(began), known.horizon))
        rewards[episode, steps.stage] = steps.clean_reward
        returns = rewards[:, ::-1].cumsum(axis=1)[:, ::-1][episode, steps.stage]
        clean = (began & ended & ~strays)[episode]
        where = steps.stage[clean], steps.state[clean], steps.action[clean]
        np.add.at(counts, where, 1)
        np.add.at(sums, where, returns[clean])
    lead, states = np.empty(counts.shape), np.arange(len(known.acting))
    for h, chosen in enumerate(known.policy):
        design = Design(known.features, h, counts[h].ravel(), 1.0)
        q, widths = known.features.dot(h, design.fit(sums[h].ravel())), design.widths()
        largest = (known.horizon - h) * known.scale
        alpha = _radius(known, counts[h].sum(), largest / 2, largest)
        lead[h] = -(q - q[states, chosen, None]).clip(0) - alpha * (widths + widths[states, chosen, None])
    return lead
