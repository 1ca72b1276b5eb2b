"""A linear MDP in the form that compiled code can play. Randomness comes in as arrays of draws."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numba.extending import register_jitable
from scipy import sparse

from envs.finite.features import DenseFeatures
from envs.finite.model import LinearMDP

inlined = register_jitable(forceinline=True, error_model="numpy", _nrt=False)
"""For loops that allocate nothing: without reference counting, passing tuples of arrays is free."""


class Simulator(NamedTuple):
    """Has either the dense group of fields or the one-hot group. The other is empty."""

    table: Float[np.ndarray, "stages state action dim"]
    mu: Float[np.ndarray, "stages dim state"]
    cumulative_mu: Float[np.ndarray, "stages state dim"]

    codes: Int[np.ndarray, "stages state action"]
    starts: Int[np.ndarray, "stages dim+1"]
    """Where each code's part of the next two begins."""
    successors: Int[np.ndarray, "slot"]
    chances: Float[np.ndarray, "slot"]

    rewards: Float[np.ndarray, "stage state action"]
    initial: Float[np.ndarray, "state"]
    cumulative_initial: Float[np.ndarray, "state"]
    terminal: Bool[np.ndarray, "state"]
    mass: Float[np.ndarray, "2 state"]
    """Scratch, as is `flow`."""
    flow: Float[np.ndarray, "dim"]
    endless: bool
    """Whether it has no horizon, so that an episode's last step only cuts it off."""

    @staticmethod
    def of(mdp: LinearMDP) -> "Simulator":
        floats, indices = np.empty((0, 0, 0)), np.empty((0, 0, 0), np.int64)
        if isinstance(mdp.features, DenseFeatures):
            dense = mdp.features.table, mdp.mu, np.ascontiguousarray(mdp.mu.mT).cumsum(axis=1)
            one_hot = indices, np.empty((0, 0), np.int64), np.empty(0, np.int64), np.empty(0)
        else:
            rows = _rows(mdp)
            starts = rows.indptr[mdp.dim * np.arange(len(mdp.mu))[:, None] + np.arange(mdp.dim + 1)]
            dense = np.empty((0, 0, 0, 0)), floats, floats
            one_hot = mdp.features.codes, starts.astype(np.int64), rows.indices.astype(np.int64), rows.data
        scratch = np.empty((2, mdp.states)), np.empty(mdp.dim)
        shared = mdp.rewards(), mdp.initial, mdp.initial.cumsum(), mdp.terminal
        return Simulator(*dense, *one_hot, *shared, *scratch, mdp.discount is not None)


def _rows(mdp: LinearMDP) -> sparse.csr_array:
    return sparse.vstack([sparse.csr_array(mdp.kernel(h)) for h in range(len(mdp.mu))], format="csr")


def most_successors(mdp: LinearMDP) -> int:
    return int(np.diff(_rows(mdp).indptr).max())


@inlined
def first_state(sim: Simulator, uniform: float) -> int:
    return int(np.searchsorted(sim.cumulative_initial, uniform * sim.cumulative_initial[-1], side="right"))


@inlined
def next_state(sim: Simulator, h: int, s: int, a: int, uniform: float) -> int:
    """With dense features it bisects φ·(cumulative μ), so the S×A×S kernel is never built."""
    if len(sim.codes):
        m, i = min(h, len(sim.starts) - 1), sim.codes[min(h, len(sim.codes) - 1), s, a]
        slot = sim.starts[m, i]
        below = sim.chances[slot]
        while below <= uniform and slot + 1 < sim.starts[m, i + 1]:
            slot += 1
            below += sim.chances[slot]
        return sim.successors[slot]
    table, cumulative = sim.table, sim.cumulative_mu
    m, f = min(h, len(cumulative) - 1), min(h, len(table) - 1)
    low, high = 0, cumulative.shape[1] - 1
    probe, level = high, -1.0
    while low < high:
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
    """The exact mean clean return within the horizon, by pushing the occupancy forward."""
    table, mu, codes, mass, flow = sim.table, sim.mu, sim.codes, sim.mass, sim.flow
    total, states = 0.0, len(sim.initial)
    for s in range(states):
        mass[0, s], mass[1, s] = sim.initial[s], 0.0
    for h in range(len(policy)):
        now, then = h % 2, 1 - h % 2
        m, f = min(h, max(len(mu), len(sim.starts)) - 1), min(h, max(len(table), len(codes)) - 1)
        if len(table):
            flow[:] = 0.0
        for s in range(states):
            here, a = mass[now, s], policy[h, s]
            mass[now, s] = 0.0
            if here == 0 or sim.terminal[s]:
                continue
            total += here * sim.rewards[h, s, a]
            if len(codes):
                i = codes[f, s, a]
                for slot in range(sim.starts[m, i], sim.starts[m, i + 1]):
                    mass[then, sim.successors[slot]] += here * sim.chances[slot]
            else:
                for i in range(len(flow)):
                    flow[i] += here * table[f, s, a, i]
        if len(table) and h + 1 < len(policy):
            for i in range(len(flow)):
                share = flow[i]
                for s in range(states):
                    mass[then, s] += share * mu[m, i, s]
    return total
