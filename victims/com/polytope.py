"""The COM polytope: a graph of conditions laid out for compiled code, and intervals for its kernels.

Its points are non-negative flows that balance at every node. A stochastic choice splits its mass among its
children within the intervals. An adversarial choice hands all of its mass to each child.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numba import njit

from envs.adversarial.graph import ADVERSARIAL, GraphLayer

kernel = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"}, _nrt=False)
"""Compiles without reference counting, so the function may neither allocate nor return an array."""

LAYER = np.dtype([(name, np.int64) for name in (*GraphLayer._fields, "node", "choice", "variable")])
"""A `GraphLayer`, and the numbers of its first node, choice and variable."""


class Polytope(NamedTuple):
    layers: np.ndarray
    """Records of type `LAYER`."""
    starts: Int[np.ndarray, "start"]
    supply: Float[np.ndarray, "start"]
    """The probability of each start state."""
    plans: Int[np.ndarray, "pick offset state"]
    """The action that a node's n-th choice takes, some stages into its layer."""
    low: Float[np.ndarray, "stage state action state"]
    high: Float[np.ndarray, "stage state action state"]


def build(graph: Sequence[GraphLayer], initial: Float[np.ndarray, "state"], actions: int) -> Polytope:
    """The polytope before anything has been seen, when every interval is [0, 1]."""
    sizes = np.array([(layer.nodes, layer.choices, layer.variables) for layer in graph])
    firsts = sizes.cumsum(axis=0) - sizes
    records = np.array([(*layer, *first) for layer, first in zip(graph, firsts, strict=True)], LAYER)
    states, starts = len(initial), np.flatnonzero(initial)
    digit = 1 + np.arange(-states, states * (records["length"].max() - 1)).reshape(-1, states)
    plans = np.arange(records["width"].max())[:, None, None] // actions ** digit.clip(0) % actions
    shape = (graph[-1].stage + 1, states, actions, states)
    return Polytope(records, starts, initial[starts], plans, np.zeros(shape), np.ones(shape))


def uniform(graph: Sequence[GraphLayer], supply: Float[np.ndarray, "start"]) -> Float[np.ndarray, "variable"]:
    """The COM of the uniform policy under uniform kernels."""
    parts, mass = [], supply
    for layer, following in zip(graph, [*graph[1:], graph[-1]], strict=True):
        parts.append(mass.repeat(layer.width * layer.arity) / (layer.width * layer.arity))
        if layer.kind == ADVERSARIAL:
            mass = parts[-1].repeat(following.nodes // layer.choices)
        else:
            mass = mass.reshape(-1, layer.parents).sum(axis=1).repeat(layer.arity) / layer.arity
    return np.concatenate(parts)


@kernel
def state_of(polytope: Polytope, layer: np.record, node: int) -> int:
    """Here and below, nodes are numbered within their layer."""
    return node % polytope.low.shape[1] if layer.stage else polytope.starts[node]


@kernel
def family_of(layer: np.record, node: int, pick: int) -> int:
    """The family, in the next layer, of the children of a node's choice."""
    return node * layer.width + pick if layer.kind == ADVERSARIAL else node // layer.parents


@kernel
def first_parent(layer: np.record, family: int) -> int:
    """The first of the `layer.parents` nodes that lead to a family in the next layer."""
    return family // layer.width if layer.kind == ADVERSARIAL else family * layer.parents


@kernel
def tighten(
    counts: Float[np.ndarray, "state"],
    iota: float,
    beta: float,
    low: Float[np.ndarray, "state"],
    high: Float[np.ndarray, "state"],
) -> None:
    """Writes the Bernstein intervals of one visited pair (Jin et al.), their radius scaled by `beta`."""
    visits = 0.0
    for count in counts:
        visits += count
    rate = iota / max(1.0, visits - 1)
    for y in range(len(counts)):
        mean = counts[y] / visits
        radius = beta * (2 * np.sqrt(mean * rate) + 14 / 3 * rate)
        low[y], high[y] = max(0.0, mean - radius), min(1.0, mean + radius)
