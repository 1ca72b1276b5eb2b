"""A policy's actions, given its noise: for one step of any environment, or a whole fragment of a compiled one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from envs.batched.physics import Physics, advance, restart
from envs.mlp import from_unit
from victims.rllib.kernels.arrays import floats, inner, kernel
from victims.rllib.kernels.losses import best, bounded_log_std
from victims.rllib.kernels.mlp import Network, forward

_from_unit = inner(from_unit)


class Actor(NamedTuple):
    policy: Network
    squashes: bool
    """Whether the outputs are means and log deviations, and a draw goes through tanh. Else noise is just added."""
    low: Float[np.ndarray, "action"]
    high: Float[np.ndarray, "action"]
    """Both are empty for discrete actions, of which it takes the one whose score is highest."""


class Rollout(NamedTuple):
    """Each array's first axes are time and lane."""

    state: np.ndarray
    choice: np.ndarray
    """The policy's own output, before it is clipped and rescaled. A discrete one is a column of floats."""
    action: np.ndarray
    clean_reward: np.ndarray
    next_state: np.ndarray
    stage: np.ndarray
    """-1 where the lane took no step."""
    terminated: np.ndarray
    truncated: np.ndarray


@kernel
def act(
    actor: Actor,
    inputs: Float[np.ndarray, "lane number"],
    noise: Float[np.ndarray, "lane action"],
    choice: Float[np.ndarray, "lane action"],
    action: Float[np.ndarray, "lane action"],
) -> None:
    """Writes each lane's `choice` and `action`."""
    outputs, actions = floats(len(inputs), actor.policy.sizes[-1]), noise.shape[1]
    forward(actor.policy, inputs, outputs)
    for i in range(len(inputs)):
        for a in range(actions):
            if actor.squashes:
                spread = np.exp(bounded_log_std(outputs[i, actions + a]))
                outputs[i, a] = np.tanh(outputs[i, a] + spread * noise[i, a])
            else:
                outputs[i, a] += noise[i, a]
        for a in range(len(actor.low)):
            choice[i, a], action[i, a] = outputs[i, a], _from_unit(outputs[i, a], actor.low[a], actor.high[a])
        if not len(actor.low):
            choice[i, 0] = action[i, 0] = best(outputs, i, actions)


@kernel
def play(
    actor: Actor,
    shift: np.ndarray,
    scale: np.ndarray,
    noise: Float[np.ndarray, "time lane action"],
    physics: Physics,
    horizon: int,
    rng: np.random.Generator,
    state: Float[np.ndarray, "lane number"],
    stage: Int[np.ndarray, "lane"],
    out: Rollout,
) -> None:
    """Fills `out`, and moves `state` and `stage` on."""
    lanes, width = state.shape
    inputs, ended = floats(lanes, width), np.empty(lanes, np.int64)
    for t in range(len(noise)):
        for i in range(lanes):
            for k in range(width):
                out.state[t, i, k], inputs[i, k] = state[i, k], (state[i, k] - shift[k]) * scale[k]
        act(actor, inputs, noise[t], out.choice[t], out.action[t])
        advance(physics, out.action[t], state, out.clean_reward[t], out.terminated[t])
        count = 0
        for i in range(lanes):
            for k in range(width):
                out.next_state[t, i, k] = state[i, k]
            out.stage[t, i], out.truncated[t, i] = stage[i], stage[i] + 1 >= horizon
            stage[i] += 1
            if out.terminated[t, i] or out.truncated[t, i]:
                ended[count], stage[i], count = i, 0, count + 1
        if count:
            restart(physics, ended[:count], rng, state)
