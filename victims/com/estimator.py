"""The optimistic estimate of ρ(condition) · loss for every choice, from one episode."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from envs.adversarial.graph import ADVERSARIAL
from victims.com.polytope import Polytope, first_parent, kernel, state_of


class Trail(NamedTuple):
    """One episode as its learner saw it. After a terminal state it goes on there, with loss 1."""

    states: Int[np.ndarray, "stage+1"]
    actions: Int[np.ndarray, "stage"]
    losses: Float[np.ndarray, "stage"]
    nodes: Int[np.ndarray, "layer"]
    picks: Int[np.ndarray, "layer"]


class Ancestors(NamedTuple):
    """Scratch space."""

    below: Float[np.ndarray, "state"]
    above: Float[np.ndarray, "state"]
    ranking: Int[np.ndarray, "state"]
    peers: Int[np.ndarray, "pick"]


def scratch(states: int, width: int) -> Ancestors:
    return Ancestors(
        np.zeros(states), np.zeros(states), np.zeros(states, np.int64), np.zeros(width, np.int64)
    )


@kernel
def estimate(
    polytope: Polytope,
    policy: Float[np.ndarray, "choice"],
    trail: Trail,
    chance: float,
    gamma: float,
    share: bool,
    work: Ancestors,
    out: Float[np.ndarray, "choice"],
) -> None:
    """Adds loss / (chance · u + γ) to `out` at each visited choice, where u is its upper COM.

    `chance` is the probability that this learner was the one to play. With `share`, the sub-policies that
    agree with the actions taken in a block all count as visited, and u is summed over them.
    """
    peers, count, played, branches = work.peers, 1, 0, 0
    peers[0] = 0
    for index, layer in enumerate(polytope.layers):
        node, pick = trail.nodes[index], trail.picks[index]
        first = layer.choice + node * layer.width
        if layer.length > 1 and share:
            count, played, branches = layer.width, pick, layer.nodes * layer.width
            for i in range(count):
                peers[i] = i
            reach = upper(polytope, policy, index, node, work)
            for offset in range(layer.length):
                h, agreeing, total = layer.stage + offset, 0, 0.0
                for i in range(count):
                    if polytope.plans[peers[i], offset, trail.states[h]] == trail.actions[h]:
                        total += policy[first + peers[i]]
                        peers[agreeing] = peers[i]
                        agreeing += 1
                count = agreeing
                for i in range(count):
                    out[first + peers[i]] += trail.losses[h] / (chance * reach * total + gamma)
            continue
        loss = total = 0.0
        for offset in range(layer.length):
            loss += trail.losses[layer.stage + offset]
        if loss == 0:
            continue
        # Each choice of a block has a subtree of the same shape, so a peer's node lies at a fixed distance.
        stride = layer.nodes // branches if branches else 0
        for i in range(count):
            shift = (peers[i] - played) * stride
            reach = upper(polytope, policy, index, node + shift, work)
            total += reach * policy[first + shift * layer.width + pick]
        for i in range(count):
            out[first + (peers[i] - played) * stride * layer.width + pick] += loss / (chance * total + gamma)


@kernel
def upper(
    polytope: Polytope, policy: Float[np.ndarray, "choice"], index: int, node: int, work: Ancestors
) -> float:
    """The largest COM that any kernels within the intervals give a node of layer `index`.

    A node's ancestors in each layer lie in one family, so only that family is visited.
    """
    states, below, above = polytope.low.shape[1], work.below, work.above
    for y in range(states):
        below[y] = y == node % states
    for layer in polytope.layers[:index][::-1]:
        family, node = node // states, first_parent(layer, node // states)
        for y in range(states):
            above[y] = 0
        if layer.kind == ADVERSARIAL:
            for y in range(states):
                above[node % states] += policy[layer.choice + family] * below[y]
        else:
            _rank(below, work.ranking)
            for parent in range(node, node + layer.parents):
                s, total = state_of(polytope, layer, parent), 0.0
                for a in range(layer.width):
                    low, high = polytope.low[layer.stage, s, a], polytope.high[layer.stage, s, a]
                    total += policy[layer.choice + parent * layer.width + a] * _pour(
                        below, work.ranking, low, high
                    )
                above[parent % states] = total
        below, above = above, below
    reach = 0.0
    for start in range(len(polytope.supply)):
        reach += polytope.supply[start] * below[start]
    return reach


@kernel
def _rank(values: np.ndarray, ranking: np.ndarray) -> None:
    """Indices by decreasing value. An insertion sort, since `argsort` allocates."""
    for i in range(len(values)):
        place = i
        while place and values[ranking[place - 1]] < values[i]:
            ranking[place] = ranking[place - 1]
            place -= 1
        ranking[place] = i


@kernel
def _pour(values: np.ndarray, ranking: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """The largest mean of `values` under a distribution between `low` and `high`."""
    mean, left = 0.0, 1.0
    for y in range(len(values)):
        mean += low[y] * values[y]
        left -= low[y]
    for y in ranking:
        poured = min(left, high[y] - low[y])
        mean += poured * values[y]
        left -= poured
        if left <= 0:
            break
    return mean
