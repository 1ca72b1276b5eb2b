"""Many episodes of a schedule as one layered problem, on which a Markov policy's total loss is a recursion.

A node is a state together with what else decides its future: either the condition or the regime. At each
stage Q = cost + flow · V, where only the cost depends on how often each regime was played.
"""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from envs.adversarial.graph import ADVERSARIAL, layers
from envs.adversarial.schedule import Schedule

Costs = list[Float[np.ndarray, "node action"]]

DENSE = 1024
"""Up to this many entries, a dense product beats the overhead of a sparse one."""


class Unrolled(ABC):
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.starts = np.flatnonzero(schedule.initial)
        self.split = min(schedule.adversarial, default=schedule.horizon)
        """Up to and including this stage, each state has one node."""
        self.nodes = self._nodes()

    def states(self, stage: int) -> Int[np.ndarray, "node"]:
        return np.arange(self.nodes[stage]) % self.schedule.states if stage else self.starts

    def flow(self, stage: int) -> sparse.csr_array | np.ndarray:
        """The weight of each node of the next stage in each choice of this one."""
        weights, families = self._edges(stage)
        rows, states = self.nodes[stage] * self.schedule.actions, self.schedule.states
        columns = families[..., None] * states + np.arange(states)
        weights, columns = (array.reshape(rows, -1) for array in np.broadcast_arrays(weights, columns))
        matrix = sparse.csr_array(
            (weights.flatten(), columns.flatten(), np.arange(rows + 1) * columns.shape[1]),
            shape=(rows, self.nodes[stage + 1]),
        )
        matrix.eliminate_zeros()
        return matrix.toarray() if rows * self.nodes[stage + 1] <= DENSE else matrix

    @abstractmethod
    def costs(self, counts: Float[np.ndarray, "regime"]) -> Costs:
        """For `counts` episodes in each regime."""

    @abstractmethod
    def _nodes(self) -> list[int]: ...

    @abstractmethod
    def _edges(self, stage: int) -> tuple[np.ndarray, np.ndarray]:
        """Weights by node, action, ... and next state, and their families by node, action and ..."""


class ByCondition(Unrolled):
    """Its size is exponential in the adversarial stages, whatever the number of regimes.

    The cost of a choice is Σ_k ρ_k(condition) loss_k, so the flow leaves adversarial transitions out.
    """

    def _nodes(self) -> list[int]:
        schedule = self.schedule
        _, horizon, states, actions = schedule.rewards.shape
        self._layers = layers(horizon, states, actions, len(self.starts), schedule.adversarial)
        return [layer.nodes for layer in self._layers]

    def _edges(self, stage: int) -> tuple[np.ndarray, np.ndarray]:
        layer = self._layers[stage]
        if layer.kind == ADVERSARIAL:
            return np.ones(1), np.arange(layer.choices).reshape(layer.nodes, -1)
        kernel = self.schedule.transitions[0, stage]
        return kernel[self.states(stage)], np.arange(layer.nodes)[:, None] // layer.parents

    def costs(self, counts: Float[np.ndarray, "regime"]) -> Costs:
        schedule, played = self.schedule, np.flatnonzero(counts)
        rho = np.outer(counts[played], np.ones(self.nodes[0]))
        costs = []
        for h, layer in enumerate(self._layers):
            states = self.states(h)
            costs.append(np.einsum("rn,rna->na", rho, 1 - schedule.rewards[played, h][:, states]))
            if layer.kind == ADVERSARIAL:
                rho = rho[..., None, None] * schedule.kernels(played, h)[:, states]
                rho = rho.reshape(len(played), self.nodes[h + 1])
            else:
                rho = rho[:, :: layer.parents].repeat(layer.arity, axis=1)
        return costs


class ByRegime(Unrolled):
    """Branches into the regimes at the first adversarial stage, so its size is linear in everything."""

    def _nodes(self) -> list[int]:
        schedule = self.schedule
        copies = [1 if h <= self.split else schedule.regimes for h in range(1, schedule.horizon)]
        return [len(self.starts)] + [count * schedule.states for count in copies]

    def _edges(self, stage: int) -> tuple[np.ndarray, np.ndarray]:
        schedule, states = self.schedule, self.states(stage)
        if stage == self.split:
            regimes = np.arange(schedule.regimes)
            return np.moveaxis(schedule.kernels(regimes, stage)[:, states], 0, 2), regimes
        regimes = np.arange(len(states)) // schedule.states
        return schedule.transitions[regimes % len(schedule.transitions), stage, states], regimes[:, None]

    def costs(self, counts: Float[np.ndarray, "regime"]) -> Costs:
        losses = counts[:, None, None, None] * (1 - self.schedule.rewards)
        pooled = losses.sum(axis=0)
        return [
            pooled[h, self.states(h)] if h <= self.split else losses[:, h].reshape(nodes, -1)
            for h, nodes in enumerate(self.nodes)
        ]
