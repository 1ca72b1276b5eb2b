"""The equations of Gymnasium's Pendulum, CartPole and two MountainCars, compiled, for many lanes at once."""

from typing import NamedTuple

import numba
import numpy as np
from jaxtyping import Bool, Float, Int

from envs.finite.simulator import inlined

PENDULUM, CART_POLE, MOUNTAIN_CAR, CONTINUOUS_MOUNTAIN_CAR = range(4)
CONSTANTS = {
    PENDULUM: ("g", "m", "l", "dt", "max_speed", "max_torque"),
    CART_POLE: (
        *("gravity", "masspole", "total_mass", "length", "polemass_length", "force_mag", "tau"),
        *("x_threshold", "theta_threshold_radians", "_sutton_barto_reward"),
    ),
    MOUNTAIN_CAR: (
        "min_position",
        "max_position",
        "max_speed",
        "goal_position",
        "goal_velocity",
        "force",
        "gravity",
    ),
    CONTINUOUS_MOUNTAIN_CAR: (
        *("min_position", "max_position", "max_speed", "goal_position", "goal_velocity"),
        *("power", "min_action", "max_action"),
    ),
}
"""The attributes of Gymnasium's class that each system reads, in order."""

_kernel = numba.njit(cache=True, error_model="numpy", no_cfunc_wrapper=True)


class Physics(NamedTuple):
    system: int
    constants: Float[np.ndarray, "constant"]
    repeat: int
    """How many steps an action is held for."""
    start: Float[np.ndarray, "2 coordinate"]
    """The bounds between which a first state is drawn."""
    state: Float[np.ndarray, "lane coordinate"]


@inlined
def _clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


# Each of these moves one lane on, and gives its reward and whether it terminated.


@inlined
def _pendulum(c: np.ndarray, state: np.ndarray, lane: int, action: float) -> tuple[float, bool]:
    gravity, mass, length, dt, top_speed, torque = c[0], c[1], c[2], c[3], c[4], _clip(action, -c[5], c[5])
    angle, speed = state[lane, 0], state[lane, 1]
    from_upright = angle - 2 * np.pi * np.floor(angle / (2 * np.pi) + 0.5)
    cost = from_upright * from_upright + 0.1 * speed * speed + 0.001 * torque * torque
    push = np.float32(3 / (mass * length * length)) * np.float32(torque)  # Gymnasium rounds it so.
    acceleration = 1.5 * gravity / length * np.sin(angle) + push
    speed = _clip(speed + dt * acceleration, -top_speed, top_speed)
    state[lane, 0], state[lane, 1] = angle + dt * speed, speed
    return -cost, False


@inlined
def _cart_pole(c: np.ndarray, state: np.ndarray, lane: int, action: float) -> tuple[float, bool]:
    gravity, pole_mass, mass, length, moment, force, dt = c[0], c[1], c[2], c[3], c[4], c[5], c[6]
    sin, cos, spin = np.sin(state[lane, 2]), np.cos(state[lane, 2]), state[lane, 3]
    push = ((force if action == 1 else -force) + moment * spin * spin * sin) / mass
    turning = (gravity * sin - cos * push) / (length * (4 / 3 - pole_mass * cos * cos / mass))
    state[lane, 0] += dt * state[lane, 1]
    state[lane, 1] += dt * (push - moment * turning * cos / mass)
    state[lane, 2] += dt * spin
    state[lane, 3] += dt * turning
    fallen = abs(state[lane, 0]) > c[7] or abs(state[lane, 2]) > c[8]
    return (-1.0 if fallen else 0.0) if c[9] else 1.0, fallen


@inlined
def _climb(c: np.ndarray, state: np.ndarray, lane: int, push: float, gravity: float) -> bool:
    speed = _clip(state[lane, 1] + (push - gravity * np.cos(3 * state[lane, 0])), -c[2], c[2])
    position = _clip(state[lane, 0] + speed, c[0], c[1])
    state[lane, 0], state[lane, 1] = position, 0.0 if position == c[0] and speed < 0 else speed
    return position >= c[3] and state[lane, 1] >= c[4]


@inlined
def _step(system: int, c: np.ndarray, state: np.ndarray, lane: int, action: float) -> tuple[float, bool]:
    if system == PENDULUM:
        return _pendulum(c, state, lane, action)
    if system == CART_POLE:
        return _cart_pole(c, state, lane, action)
    discrete = system == MOUNTAIN_CAR
    push = c[5] * (action - 1 if discrete else _clip(action, c[6], c[7]))
    arrived = _climb(c, state, lane, push, c[6] if discrete else 0.0025)
    return -1.0 if discrete else 100.0 * arrived - 0.1 * action * action, arrived


@inlined
def _observe(system: int, state: np.ndarray, lane: int, out: np.ndarray) -> None:
    if system == PENDULUM:
        out[lane, 0], out[lane, 1], out[lane, 2] = (
            np.cos(state[lane, 0]),
            np.sin(state[lane, 0]),
            state[lane, 1],
        )
    else:
        for k in range(state.shape[1]):
            out[lane, k] = state[lane, k]


@_kernel
def advance(
    physics: Physics,
    action: Float[np.ndarray, "lane 1"],
    observation: Float[np.ndarray, "lane number"],
    reward: Float[np.ndarray, "lane"],
    terminated: Bool[np.ndarray, "lane"],
) -> None:
    """Steps every lane, and writes the last three."""
    for lane in range(len(action)):
        reward[lane], held = 0, np.float64(np.float32(action[lane, 0]))
        for _ in range(physics.repeat):
            earned, terminated[lane] = _step(physics.system, physics.constants, physics.state, lane, held)
            reward[lane] += earned
            if terminated[lane]:
                break
        _observe(physics.system, physics.state, lane, observation)


@_kernel
def restart(
    physics: Physics,
    lanes: Int[np.ndarray, "chosen"],
    rng: np.random.Generator,
    observation: Float[np.ndarray, "lane number"],
) -> None:
    """Starts an episode in each of these lanes, and writes its row of `observation`."""
    for lane in lanes:
        for k in range(physics.state.shape[1]):
            low, high = physics.start[0, k], physics.start[1, k]
            physics.state[lane, k] = low + (high - low) * rng.random()
        _observe(physics.system, physics.state, lane, observation)
