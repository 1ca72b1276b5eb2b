"""The graph of conditions written out node by node, and slow, literal versions of what runs on it."""

from itertools import product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import optimize, sparse


class Choice(NamedTuple):
    node: int
    stage: int
    state: int
    plan: tuple
    """For each stage that it covers, the action in each state."""
    kind: str
    children: tuple
    variables: range


class Graph:
    """Numbers nodes, choices and variables in the order in which a search from the start states meets them."""

    def __init__(self, horizon, initial, actions, adversarial, block=False):
        self.horizon, self.initial, self.states, self.actions = horizon, initial, len(initial), actions
        self.nodes = [(0, (), s) for s in np.flatnonzero(initial)]
        self.supply = initial[initial > 0]
        self.choices, self.variables = [], 0
        numbers = {}
        for node, (h, condition, s) in enumerate(self.nodes):
            kind = "last" if h == horizon - 1 else "adversarial" if h in adversarial else "stochastic"
            for plan in self._plans(len(adversarial) if block and kind == "adversarial" else 1):
                children = []
                for y in range(self.states * (kind != "last")):
                    child = (h + len(plan), condition + ((h, s, plan, y),) * (kind == "adversarial"), y)
                    if child not in numbers:
                        numbers[child] = len(self.nodes)
                        self.nodes.append(child)
                    children.append(numbers[child])
                first = self.variables
                self.variables += self.states if kind == "stochastic" else 1
                self.choices.append(Choice(node, h, s, plan, kind, children, range(first, self.variables)))
        self.at = [[] for _ in self.nodes]
        for number, choice in enumerate(self.choices):
            self.at[choice.node].append(number)

    def _plans(self, length):
        for backwards in product(range(self.actions), repeat=1 + self.states * (length - 1)):
            first, *later = backwards[::-1]
            tables = np.reshape(later, (length - 1, self.states)).tolist()
            yield ((first,) * self.states, *map(tuple, tables))

    def random_policy(self, rng):
        return np.concatenate([rng.dirichlet(np.ones(len(numbers))) for numbers in self.at])

    def masses(self, x):
        return np.array([x[choice.variables].sum() for choice in self.choices])

    def policy(self, x):
        masses = self.masses(x)
        return np.concatenate([masses[numbers] / masses[numbers].sum() for numbers in self.at])

    def com(self, policy, kernels):
        """μ of each choice. It reads `kernels` at the stochastic stages only."""
        arriving, mu = np.zeros(len(self.nodes)), np.zeros(len(self.choices))
        arriving[: len(self.supply)] = self.supply
        for number, choice in enumerate(self.choices):
            mu[number] = arriving[choice.node] * policy[number]
            weights = kernels[choice.stage, choice.state, choice.plan[0][0]]
            arriving[choice.children] += mu[number] * (weights if choice.kind == "stochastic" else 1)
        return mu

    def rho(self, node, kernels):
        return np.prod(
            [
                sum(chance for chance, states, _ in walks(kernels, h, s, plan) if states[-1] == y)
                for h, s, plan, y in self.nodes[node][1]
            ]
        )

    def paths(self, policy, kernels):
        """Every episode: its probability, choices, states and actions."""

        def extend(node, chance, numbers, states, actions):
            for number in self.at[node]:
                choice = self.choices[number]
                for odds, seen, taken in walks(kernels, choice.stage, choice.state, choice.plan):
                    path = (
                        chance * policy[number] * odds,
                        [*numbers, number],
                        states + seen,
                        actions + taken,
                    )
                    yield from extend(choice.children[seen[-1]], *path) if choice.children else [path]

        for node, chance in enumerate(self.supply):
            yield from extend(node, chance, [], [self.nodes[node][2]], [])

    def upper(self, policy, low, high, target):
        """The upper COM of a node, with one linear program for each stochastic choice."""
        f = np.eye(len(self.nodes))[target]
        for number, choice in reversed(list(enumerate(self.choices))):
            if choice.stage < self.nodes[target][0] and f[choice.children].any():
                best, pair = f[choice.children].sum(), (choice.stage, choice.state, choice.plan[0][0])
                if choice.kind == "stochastic":
                    bounds = np.stack([low[pair], high[pair]], axis=1)
                    best = -optimize.linprog(
                        -f[choice.children], A_eq=[np.ones(self.states)], b_eq=1, bounds=bounds
                    ).fun
                f[choice.node] += policy[number] * best
        return self.supply @ f[: len(self.supply)]

    def constraints(self, low, high):
        """The polytope as x ≥ 0, `balance` x = `supply` and `intervals` x ≤ 0."""
        balance = sparse.lil_array((len(self.nodes), self.variables))
        blocks = []
        for choice in self.choices:
            balance[choice.node, choice.variables] = 1
            if choice.kind == "stochastic":
                balance[choice.children, choice.variables] = -1
                pair, eye = (choice.stage, choice.state, choice.plan[0][0]), np.eye(self.states)
                blocks.append(np.vstack([low[pair][:, None] - eye, eye - high[pair][:, None]]))
            else:
                balance[choice.children, choice.variables[0]] = -1
                blocks.append(np.zeros((0, 1)))
        supply = np.pad(self.supply, (0, len(self.nodes) - len(self.supply)))
        return balance.tocsr(), supply, sparse.block_diag(blocks, "csr")


def walks(kernels, stage, state, plan):
    """Every way to follow a plan: its probability, the states that it enters and its actions."""
    for entered in product(range(kernels.shape[1]), repeat=len(plan)):
        left = (state, *entered[:-1])
        actions = [table[s] for table, s in zip(plan, left, strict=True)]
        yield kernels[range(stage, stage + len(plan)), left, actions, entered].prod(), list(entered), actions


def project(z, balance, supply, intervals):
    """The projection by CVXPY with Clarabel."""
    x = cp.Variable(len(z))
    constraints = [balance @ x == supply] + ([intervals @ x <= 0] if intervals.shape[0] else [])
    problem = cp.Problem(cp.Minimize(-cp.sum(cp.entr(x)) - (np.log(z) + 1) @ x), constraints)
    problem.solve(cp.CLARABEL)
    return x.value
