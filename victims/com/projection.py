"""Projection onto the COM polytope in unnormalised KL divergence, by Newton's method on the dual.

With one multiplier v for each node, every choice's best variables have a closed form. The dual
F(v) = Σ mass − supply·v is convex, and its gradient is each node's outflow minus its inflow. The Hessian
ties a family only to itself and to its parents, who are siblings. Eliminating the last nodes first thus
fills in nothing new, and the work is linear in the number of nodes.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from envs.adversarial.graph import ADVERSARIAL, LAST, STOCHASTIC
from victims.com.polytope import Polytope, family_of, first_parent, kernel, state_of

TOLERANCE = 1e-9
"""On |out − in| / (out + in), at every node."""
MAX_ITERATIONS = 5000
"""A handful is usual. Hundreds are needed when narrow intervals force mass into nodes that had almost none."""
MAX_HALVINGS = 50
MAX_STEP = 5.0
"""On `_reach`."""
DAMPING = 1e-10
ARMIJO = 1e-4
SLACK = 1e-12


class Newton(NamedTuple):
    """Scratch space. After a projection, `mass` and `outflow` describe its result."""

    v: Float[np.ndarray, "node"]
    scale: Float[np.ndarray, "node"]
    """exp(−v), relative to the first node of the layer. Over a long horizon, exp(v) itself overflows."""
    step: Float[np.ndarray, "node"]
    inflow: Float[np.ndarray, "node"]
    outflow: Float[np.ndarray, "node"]
    siblings: Float[np.ndarray, "node state"]
    """The Hessian between a node and its family, up to the diagonal."""
    links: Float[np.ndarray, "node state"]
    """The Hessian between a node and its parents."""
    mass: Float[np.ndarray, "choice"]
    clipped: Bool[np.ndarray, "choice"]
    free: Bool[np.ndarray, "variable"]
    """For a choice that is `clipped`, its variables that are inside their intervals."""
    shares: Float[np.ndarray, "state"]


def scratch(nodes: int, choices: int, variables: int, states: int) -> Newton:
    return Newton._make(
        [
            *np.zeros((5, nodes)),
            *np.zeros((2, nodes, states)),
            np.zeros(choices),
            np.zeros(choices, bool),
            np.zeros(variables, bool),
            np.zeros(states),
        ]
    )


@kernel
def project(
    polytope: Polytope, z: Float[np.ndarray, "variable"], x: Float[np.ndarray, "variable"], work: Newton
) -> int:
    """Writes the point that minimises Σ x ln(x/z) − x + z. Returns the Newton steps taken, or −1 on failure."""
    nodes = polytope.layers[-1].node + polytope.layers[-1].nodes
    v, step, inflow, outflow = work.v, work.step, work.inflow, work.outflow
    for n in range(nodes):
        v[n] = 0
    value = _dual(polytope, z, x, work)
    for iteration in range(MAX_ITERATIONS):
        balanced = True
        for n in range(nodes):
            step[n] = inflow[n] - outflow[n]
            balanced &= abs(step[n]) < TOLERANCE * (inflow[n] + outflow[n])
        if balanced:
            return iteration
        _hessian(polytope, x, work)
        _solve(polytope, work)
        slope = 0.0
        for n in range(nodes):
            slope += (outflow[n] - inflow[n]) * step[n]
        size, taken = min(1.0, MAX_STEP / _reach(polytope, step)), 0.0
        for _ in range(MAX_HALVINGS):
            for n in range(nodes):
                v[n] += (size - taken) * step[n]
            trial = _dual(polytope, z, x, work)
            if trial <= value + ARMIJO * size * slope + SLACK * (1 + abs(value)):
                break
            size, taken = size / 2, size
        else:
            break
        value = trial
    return -1


@kernel
def _reach(polytope: Polytope, step: np.ndarray) -> float:
    """How far a step moves the logarithms of the variables, up to a small factor.

    They depend on differences of v between layers. A cap on v itself would shrink steps with the horizon.
    """
    reach = below = 0.0
    for layer in polytope.layers[::-1]:
        first = step[layer.node]
        reach = max(reach, abs(first - below * (polytope.low.shape[1] if layer.kind == ADVERSARIAL else 1)))
        for n in range(layer.node, layer.node + layer.nodes):
            reach = max(reach, abs(step[n] - first))
        below = first
    return reach


@kernel
def _dual(polytope: Polytope, z: np.ndarray, x: np.ndarray, work: Newton) -> float:
    """F at `work.v`. Writes the variables, masses and flows that go with it."""
    layers, low, high, states = polytope.layers, polytope.low, polytope.high, polytope.low.shape[1]
    v, scale, inflow = work.v, work.scale, work.inflow
    for layer in layers:
        for n in range(layer.node, layer.node + layer.nodes):
            power = v[layer.node] - v[n]
            scale[n], inflow[n] = np.exp(power) if power else 1.0, 0.0
    value = 0.0
    for n in range(layers[0].nodes):
        inflow[n] = polytope.supply[n]
        value -= inflow[n] * v[n]
    for layer in layers:
        h, choice, first = layer.stage, layer.choice, layer.variable
        descent = np.exp(v[layer.node] - (0.0 if layer.kind == LAST else v[layer.node + layer.nodes]))
        for node in range(layer.nodes):
            n, outflow = layer.node + node, 0.0
            gain = descent / scale[n]
            if layer.kind == STOCHASTIC:
                s = state_of(polytope, layer, node)
                child = layer.node + layer.nodes + states * family_of(layer, node, 0)
                scales, inflows = scale[child : child + states], inflow[child : child + states]
                for a in range(layer.width):
                    w, weights, mass, clipped = x[first : first + states], z[first:], 0.0, False
                    for y in range(states):
                        w[y] = weights[y] * gain * scales[y]
                        mass += w[y]
                    for y in range(states):
                        clipped |= (w[y] < mass * low[h, s, a, y]) | (w[y] > mass * high[h, s, a, y])
                    if clipped:
                        mass = _clip(w, low[h, s, a], high[h, s, a], work.free[first:], work.shares)
                    for y in range(states):
                        inflows[y] += w[y]
                    work.mass[choice], work.clipped[choice] = mass, clipped
                    outflow, choice, first = outflow + mass, choice + 1, first + states
            else:
                for pick in range(layer.width):
                    if layer.kind == LAST:
                        mass = z[first] * gain
                    else:
                        child, power = layer.node + layer.nodes + states * family_of(layer, node, pick), v[n]
                        for y in range(states):
                            power -= v[child + y]
                        mass = z[first] * np.exp(power) if power else z[first]
                        for y in range(states):
                            inflow[child + y] = mass
                    work.mass[choice] = x[first] = mass
                    outflow, choice, first = outflow + mass, choice + 1, first + 1
            work.outflow[n] = outflow
            value += outflow
    return value


@kernel
def _clip(w: np.ndarray, low: np.ndarray, high: np.ndarray, free: np.ndarray, p: np.ndarray) -> float:
    """Replaces w by mass · p, where p = clip(t w, low, high) sums to 1 and mass = exp Σ p ln(w/p).

    Each pass pins the side that is violated more, which is sure to be pinned in the solution. So it is exact
    and needs no sorting.
    """
    for y in range(len(w)):
        free[y] = True
    left, log_mass = 1.0, 0.0
    while True:
        total = over = under = 0.0
        for y in range(len(w)):
            total += w[y] * free[y]
        for y in range(len(w)):
            if free[y]:
                p[y] = left * w[y] / total
                over += max(0.0, p[y] - high[y])
                under += max(0.0, low[y] - p[y])
        if not over + under > 0:
            break
        for y in range(len(w)):
            if free[y] and (p[y] > high[y] if over > under else p[y] < low[y]):
                p[y], free[y] = high[y] if over > under else low[y], False
                log_mass += p[y] * np.log(w[y] / p[y])
                left = max(0.0, left - p[y])
    if total > 0 and left > 0:
        log_mass += left * np.log(total / left)
    mass = np.exp(log_mass)
    for y in range(len(w)):
        w[y] = mass * p[y]
    return mass


@kernel
def _hessian(polytope: Polytope, x: np.ndarray, work: Newton) -> None:
    """Σ mass (b bᵀ + D) over the choices, where b is 1 at the node and minus each child's share of the mass.

    D = diag(r) − r rᵀ / Σr, with r the free shares. If none is clipped, its second term cancels b bᵀ's.
    """
    layers, siblings, links, states = polytope.layers, work.siblings, work.links, polytope.low.shape[1]
    for layer in layers:
        for node in range(layer.nodes):
            n = layer.node + node
            for y in range(states):
                siblings[n, y] = links[n, y] = 0
            siblings[n, node % states] = work.outflow[n] + DAMPING * (work.outflow[n] + work.inflow[n])
    for layer in layers[:-1]:
        choice = layer.choice
        for node in range(layer.nodes):
            parent = node % layer.parents
            for pick in range(layer.width):
                child, mass = (
                    layer.node + layer.nodes + states * family_of(layer, node, pick),
                    work.mass[choice],
                )
                first = layer.variable + (choice - layer.choice) * layer.arity
                flows, free = x[first:], work.free[first:]
                if layer.kind == ADVERSARIAL:
                    for y in range(states):
                        links[child + y, 0] = -mass
                        for other in range(y + 1):
                            siblings[child + y, other] += mass
                elif work.clipped[choice]:
                    loose = 0.0
                    for y in range(states):
                        loose += flows[y] * free[y]
                    for y in range(states):
                        row, share = siblings[child + y], flows[y] / mass
                        free_share = flows[y] / loose if free[y] and loose > 0 else 0.0
                        links[child + y, parent] -= flows[y]
                        for other in range(y + 1):
                            row[other] += (share - free_share * free[other]) * flows[other]
                        row[y] += flows[y] * free[y]
                else:
                    for y in range(states):
                        links[child + y, parent] -= flows[y]
                        siblings[child + y, y] += flows[y]
                choice += 1


@kernel
def _solve(polytope: Polytope, work: Newton) -> None:
    """Replaces `work.step` by the Hessian's inverse times it, by elimination and back substitution."""
    layers, states = polytope.layers, polytope.low.shape[1]
    siblings, links, step = work.siblings, work.links, work.step
    for index in range(len(layers) - 1, -1, -1):
        layer, above = layers[index], layers[index - 1]
        size, parents = (states, above.parents) if index else (layer.nodes, 0)
        for family in range(layer.nodes // size):
            base, parent = layer.node + family * size, first_parent(above, family)
            top, slot = above.node + parent, parent % states
            for y in range(size - 1, -1, -1):
                row, link = siblings[base + y], links[base + y]
                row[y] = inverse = 1 / row[y]
                for i in range(y):
                    factor, other_row, other_link = row[i] * inverse, siblings[base + i], links[base + i]
                    step[base + i] -= factor * step[base + y]
                    for j in range(i + 1):
                        other_row[j] -= factor * row[j]
                    for j in range(parents):
                        other_link[j] -= factor * link[j]
                for i in range(parents):
                    factor, other_row = link[i] * inverse, siblings[top + i, slot:]
                    step[top + i] -= factor * step[base + y]
                    for j in range(i + 1):
                        other_row[j] -= factor * link[j]
    for index in range(len(layers)):
        layer, above = layers[index], layers[index - 1]
        size, parents = (states, above.parents) if index else (layer.nodes, 0)
        for family in range(layer.nodes // size):
            base, top = layer.node + family * size, above.node + first_parent(above, family)
            for y in range(size):
                rest = step[base + y]
                for i in range(y):
                    rest -= siblings[base + y, i] * step[base + i]
                for i in range(parents):
                    rest -= links[base + y, i] * step[top + i]
                step[base + y] = rest * siblings[base + y, y]
