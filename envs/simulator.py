"""A linear MDP in the form that compiled code can play. Randomness comes in as arrays of draws."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numba.extending import register_jitable

from envs.features import DenseFeatures
from envs.mdp import LinearMDP

inlined = register_jitable(forceinline=True, error_model="numpy", _nrt=False)
"""For loops that allocate nothing: without reference counting, passing tuples of arrays is free."""


class Simulator(NamedTuple):
    table: Float[np.ndarray, "stages state action dim"]
    """Dense features; empty for one-hot ones."""
    codes: Int[np.ndarray, "stages state action"]
    """One-hot features; empty for dense ones."""
    mu: Float[np.ndarray, "stages dim state"]
    cumulative_mu: Float[np.ndarray, "stages state dim"]
    rewards: Float[np.ndarray, "stage state action"]
    initial: Float[np.ndarray, "state"]
    cumulative_initial: Float[np.ndarray, "state"]
    terminal: Bool[np.ndarray, "state"]
    mass: Float[np.ndarray, "state"]
    """Scratch, as is `flow`."""
    flow: Float[np.ndarray, "dim"]

    @staticmethod
    def of(mdp: LinearMDP) -> "Simulator":
        features = mdp.features
        return Simulator(
            features.table if isinstance(features, DenseFeatures) else np.empty((0, 0, 0, 0)),
            np.empty((0, 0, 0), np.int64) if isinstance(features, DenseFeatures) else features.codes,
            mdp.mu,
            np.ascontiguousarray(mdp.mu.transpose(0, 2, 1)).cumsum(axis=1),
            mdp.rewards(),
            mdp.initial,
            mdp.initial.cumsum(),
            mdp.terminal,
            np.empty(mdp.states),
            np.empty(mdp.dim),
        )


@inlined
def first_state(sim: Simulator, uniform: float) -> int:
    return int(np.searchsorted(sim.cumulative_initial, uniform * sim.cumulative_initial[-1], side="right"))


@inlined
def next_state(sim: Simulator, h: int, s: int, a: int, uniform: float) -> int:
    """Bisects the distribution function φ·(cumulative μ), so the S×A×S kernel is never built."""
    table, codes, cumulative = sim.table, sim.codes, sim.cumulative_mu
    m, f = min(h, len(cumulative) - 1), min(h, max(len(table), len(codes)) - 1)
    low, high = 0, cumulative.shape[1] - 1
    probe, level = high, -1.0
    while low < high:
        if len(codes):
            below = cumulative[m, probe, codes[f, s, a]]
        else:
            below = 0.0
            for i in range(table.shape[3]):
                below += table[f, s, a, i] * cumulative[m, probe, i]
        if level < 0:  # The first probe finds the total, which rounding may leave short of 1.
            level = uniform * below
        elif below > level:
            high = probe
        else:
            low = probe + 1
        probe = (low + high) // 2
    return low


@inlined
def policy_return(sim: Simulator, policy: Int[np.ndarray, "stage state"]) -> float:
    """The exact mean clean return, by pushing the occupancy forward."""
    table, codes, mu, rewards, mass, flow = sim.table, sim.codes, sim.mu, sim.rewards, sim.mass, sim.flow
    total = 0.0
    for s in range(len(mass)):
        mass[s] = sim.initial[s]
    for h in range(len(policy)):
        m, f = min(h, len(mu) - 1), min(h, max(len(table), len(codes)) - 1)
        flow[:] = 0.0
        for s in range(len(mass)):
            here, a = mass[s], policy[h, s]
            mass[s] = 0.0
            if here != 0 and not sim.terminal[s]:
                total += here * rewards[h, s, a]
                if len(codes):
                    flow[codes[f, s, a]] += here
                else:
                    for i in range(len(flow)):
                        flow[i] += here * table[f, s, a, i]
        if h + 1 < len(policy):
            for i in range(len(flow)):
                share = flow[i]
                if share != 0:
                    for s in range(len(mass)):
                        mass[s] += share * mu[m, i, s]
    return total
