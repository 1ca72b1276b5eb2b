"""A policy on the graph of conditions meets an episode's true kernels: one sample, or the exact mean."""

import numpy as np
from jaxtyping import Float

from victims.com.estimator import Trail
from victims.com.polytope import Polytope, family_of, kernel, state_of

Kernels = Float[np.ndarray, "stage state action state"]


@kernel
def draw(probabilities: Float[np.ndarray, "outcome"], uniform: float) -> int:
    """Never an outcome of probability 0, even when rounding leaves the sum short of 1."""
    outcome = 0
    for i in range(len(probabilities)):
        if probabilities[i] > 0:
            outcome = i
            uniform -= probabilities[i]
            if uniform < 0:
                break
    return outcome


@kernel
def sample(
    polytope: Polytope,
    policy: Float[np.ndarray, "choice"],
    kernels: Kernels,
    policy_draws: Float[np.ndarray, "stage+1"],
    env_draws: Float[np.ndarray, "stage+1"],
    trail: Trail,
) -> None:
    """Writes all of `trail` but its losses. The lucks are uniform numbers."""
    node = draw(polytope.supply, env_draws[-1])
    s = trail.states[0] = polytope.starts[node]
    for index, layer in enumerate(polytope.layers):
        first = layer.choice + node * layer.width
        pick = draw(policy[first : first + layer.width], policy_draws[layer.stage])
        trail.nodes[index], trail.picks[index] = node, pick
        for h in range(layer.stage, layer.stage + layer.length):
            a = trail.actions[h] = polytope.plans[pick, h - layer.stage, s]
            s = trail.states[h + 1] = draw(kernels[h, s, a], env_draws[h])
        node = family_of(layer, node, pick) * kernels.shape[1] + s


@kernel
def occupancy(
    polytope: Polytope,
    policy: Float[np.ndarray, "choice"],
    kernels: Kernels,
    reach: Float[np.ndarray, "node"],
    inside: Float[np.ndarray, "2 state"],
    out: Float[np.ndarray, "stage state action"],
) -> None:
    """Writes q = Σ_c μρ to `out`, and each node's probability to `reach`. `inside` is scratch space."""
    layers, states = polytope.layers, kernels.shape[1]
    out[:] = 0
    reach[: layers[-1].node + layers[-1].nodes] = 0
    for start in range(layers[0].nodes):
        reach[start] = polytope.supply[start]
    for layer in layers:
        h = layer.stage
        for node in range(layer.nodes):
            if reach[layer.node + node] == 0:
                continue
            s = state_of(polytope, layer, node)
            for pick in range(layer.width):
                mass = reach[layer.node + node] * policy[layer.choice + node * layer.width + pick]
                children = reach[layer.node + layer.nodes + states * family_of(layer, node, pick) :]
                if layer.length > 1:
                    _through_block(polytope.plans[pick], kernels[h:], s, mass, inside, out[h:], children)
                    continue
                out[h, s, pick] += mass
                if h < len(out) - 1:
                    for y in range(states):
                        children[y] += mass * kernels[h, s, pick, y]


@kernel
def _through_block(
    plan: np.ndarray,
    kernels: Kernels,
    entry: int,
    mass: float,
    inside: np.ndarray,
    out: np.ndarray,
    exits: np.ndarray,
) -> None:
    now, then = inside[0], inside[1]
    now[:] = 0
    now[entry] = mass
    for offset in range(len(plan)):
        then[:] = 0
        for s in range(len(now)):
            out[offset, s, plan[offset, s]] += now[s]
            for y in range(len(now)):
                then[y] += now[s] * kernels[offset, s, plan[offset, s], y]
        now, then = then, now
    for y in range(len(now)):
        exits[y] = now[y]
