"""Sizing and allocating a team of learners, one for each graph."""

import math
from collections.abc import Sequence

import numpy as np

from envs.adversarial.graph import GraphLayer
from envs.adversarial.schedule import Schedule
from envs.errors import InputError
from victims.com import estimator, projection
from victims.com.loop import Learned, Scratch, Team
from victims.com.polytope import build, uniform

MAX_VARIABLES = 2_000_000
"""Over all the learners of a victim. The same limit holds for their tables of H·S²·A transition counts."""
SLOTS = 16
"""Regimes in which a learner's expected loss is remembered."""

Graph = Sequence[GraphLayer]


def check_size(entries: int, what: str, advice: str) -> None:
    if entries > MAX_VARIABLES:
        size = f"{entries:,}" if entries < 10**12 else f"about 10^{math.log10(entries):.0f}"
        raise InputError(f"{what} would be {size}, and the limit is {MAX_VARIABLES:,}. {advice}")


def widest(graphs: Sequence[Graph], field: str) -> int:
    """The most nodes, choices or variables that any of the graphs has."""
    return max(sum(getattr(layer, field) for layer in graph) for graph in graphs)


def assemble(graphs: Sequence[Graph], schedule: Schedule) -> tuple[Team, Learned, Scratch]:
    """Every learner starts from the uniform policy, and every learner is equally likely to play."""
    size, (horizon, states, actions) = len(graphs), schedule.rewards.shape[1:]
    nodes, choices, variables = (widest(graphs, field) for field in ("nodes", "choices", "variables"))
    polytopes = [build(graph, schedule.initial, actions) for graph in graphs]
    first = polytopes[0]
    team = Team(
        np.stack([polytope.layers for polytope in polytopes]), first.starts, first.supply, first.plans
    )
    x, policy = np.zeros((size, variables)), np.zeros((size, choices))
    for member, graph in enumerate(graphs):
        start = uniform(graph, team.supply)
        widths = np.repeat([layer.width for layer in graph], [layer.choices for layer in graph])
        x[member, : len(start)], policy[member, : len(widths)] = start, 1 / widths
    learned = Learned(
        x=x,
        policy=policy,
        counts=np.zeros((size, *first.low.shape)),
        low=np.stack([polytope.low for polytope in polytopes]),
        high=np.stack([polytope.high for polytope in polytopes]),
        scores=np.zeros(size),
        chances=np.full(size, 1 / size),
        expected_loss=np.zeros(1),
    )
    trail = estimator.Trail(
        states=np.zeros(horizon + 1, np.int64),
        actions=np.zeros(horizon, np.int64),
        losses=np.zeros(horizon),
        nodes=np.zeros(len(first.layers), np.int64),
        picks=np.zeros(len(first.layers), np.int64),
    )
    scratch = Scratch(
        newton=projection.scratch(nodes, choices, variables, states),
        ancestors=estimator.scratch(states, len(team.plans)),
        trail=trail,
        z=np.zeros(variables),
        estimates=np.zeros(choices),
        reach=np.zeros(nodes),
        inside=np.zeros((2, states)),
        q=np.zeros((horizon, states, actions)),
        known_regime=np.full((size, SLOTS), -1),
        known_loss=np.zeros((size, SLOTS)),
    )
    return team, learned, scratch
