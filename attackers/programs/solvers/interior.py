"""A primal-dual interior-point method for linear rows plus one Euclidean ball a stage.

It is Mehrotra's predictor-corrector with Nesterov-Todd scaling. The caller supplies the linear algebra,
which is where the structure of a margin program pays off. Where the optimum is not unique, the method ends
near the centre of the optimal set, so slack rows stay as slack as they can.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from attackers.programs.solvers.program import SolverError

Vector = Float[np.ndarray, "n"]
Cones = Float[np.ndarray, "ball 1+free"]

ITERATIONS = 100
ACCURATE = 1e-8
ACCEPTABLE = 1e-6
"""Errors, relative to the margin or the leads: the one aimed for, and the one that will do after a stall."""


class System(Protocol):
    """Maximise gain·x subject to G·x ≤ bounds, and to ‖balls[i, 1:] + z_i‖ ≤ balls[i, 0].

    The z_i are the first entries of x, one after another.
    """

    gain: Vector
    bounds: Vector
    balls: Cones

    def apply(self, x: Vector) -> Vector:
        """G·x."""

    def adjoint(self, y: Vector) -> Vector:
        """Gᵀ·y."""

    def factor(self, weights: Vector, curvature: np.ndarray) -> Callable[[Vector], Vector]:
        """A solver for Gᵀ·diag(weights)·G, with `curvature[i]` added to the block of z_i."""


class _Point(NamedTuple):
    x: Vector
    slack: Vector
    price: Vector
    cone_slack: Cones
    cone_price: Cones

    def moved(self, direction: "_Point", share: float) -> "_Point":
        """A whole step, or this `share` of the way to the boundary. Slacks and prices each take their own."""
        primal = min(1.0, share * _reach(self.slack, direction.slack, self.cone_slack, direction.cone_slack))
        dual = min(1.0, share * _reach(self.price, direction.price, self.cone_price, direction.cone_price))
        steps = (primal, primal, dual, primal, dual)
        return _Point(*(mine + step * move for mine, step, move in zip(self, steps, direction, strict=True)))

    @property
    def gap(self) -> float:
        return float(self.slack @ self.price + np.vdot(self.cone_slack, self.cone_price))


def maximise(system: System, size: float, unit: float) -> Vector:
    """`size` is about the largest that a row's value can be, and `unit` the scale for absolute errors."""
    point = _start(system, size)
    best, least, stalled = point.x, np.inf, 0
    with np.errstate(all="ignore"):
        for _ in range(ITERATIONS):
            newton = _Newton(system, point)
            scale = unit + np.abs(point.x[system.gain > 0]).min()
            error = newton.error(size) / scale
            if not np.isfinite(error):
                break
            stalled = stalled + 1 if error > least / 2 else 0
            if error < least:
                best, least = point.x, error
            if least < ACCURATE or (least < ACCEPTABLE and stalled >= 2):
                break
            try:
                point = newton.step()
            except np.linalg.LinAlgError:
                break
    if not least < ACCEPTABLE:
        raise SolverError(f"the interior-point method stopped at a relative error of {least:.1e}")
    return best


def _start(system: System, size: float) -> _Point:
    """A point on the central path of some nearby problem: every slack times its price is the same."""
    slack = np.maximum(system.bounds, size)
    product = size * 10 * system.gain.sum() / len(slack)
    cone_slack = system.balls.copy()
    cone_slack[:, 0] = np.maximum(cone_slack[:, 0], np.linalg.norm(cone_slack[:, 1:], axis=1) + size)
    cone_price = product * _flip(cone_slack) / _det(cone_slack)
    return _Point(np.zeros(len(system.gain)), slack, product / slack, cone_slack, cone_price)


class _Newton:
    """The optimality conditions, linearised at one point."""

    def __init__(self, system: System, point: _Point) -> None:
        self.system, self.point = system, point
        self.primal = system.apply(point.x) + point.slack - system.bounds
        self.cone_primal = point.cone_slack - system.balls - self._lift(point.x)
        self.dual = self._adjoint(point.price, point.cone_price) - system.gain

    def error(self, size: float) -> float:
        """Roughly how far the objective can be from the optimum."""
        primal = max(np.abs(self.primal).max(), np.abs(self.cone_primal).max(initial=0))
        return float(np.max([self.point.gap, primal, np.abs(self.dual).max() * size]))

    def step(self) -> _Point:
        point = self.point
        self.weights = point.price / point.slack
        self.scaling = scaling = _Scaling(point.cone_slack, point.cone_price)
        self.solve = self.system.factor(self.weights, scaling.curvature())
        guess = self._direction(-point.price, -point.cone_price)
        gap = point.gap
        aim = (point.moved(guess, 1.0).gap / gap) ** 3 * gap / (len(point.slack) + len(point.cone_slack))
        wanted = -_product(scaling.down(guess.cone_slack), scaling.up(guess.cone_price))
        wanted[:, 0] += aim
        direction = self._direction(
            (aim - guess.slack * guess.price) / point.slack - point.price,
            scaling.down(_quotient(wanted, scaling.up(point.cone_price))) - point.cone_price,
        )
        return point.moved(direction, 0.99)

    def _direction(self, push: Vector, cone_push: Cones) -> _Point:
        """Solves the equations in which each price moves by its push, less its weighted slack's move."""
        weigh = self.scaling.weigh
        x = self.solve(
            -self.dual - self._adjoint(push + self.weights * self.primal, cone_push + weigh(self.cone_primal))
        )
        slack, cone_slack = -self.primal - self.system.apply(x), self._lift(x) - self.cone_primal
        return _Point(x, slack, push - self.weights * slack, cone_slack, cone_push - weigh(cone_slack))

    def _lift(self, x: Vector) -> Cones:
        lifted = np.zeros_like(self.system.balls)
        z = lifted[:, 1:]
        z[:] = x[: z.size].reshape(z.shape)
        return lifted

    def _adjoint(self, y: Vector, cones: Cones) -> Vector:
        x, z = self.system.adjoint(y), cones[:, 1:]
        x[: z.size] -= z.ravel()
        return x


class _Scaling:
    """The Nesterov-Todd matrix W of each second-order cone: W·price = W⁻¹·slack."""

    def __init__(self, slack: Cones, price: Cones) -> None:
        slack_norm, price_norm = np.sqrt(_det(slack)), np.sqrt(_det(price))
        slack, price = slack / slack_norm, price / price_norm
        self.point = (slack + _flip(price)) / np.sqrt(2 + 2 * _dot(slack, price))
        self.mirror = _flip(self.point)
        self.size = np.sqrt(slack_norm / price_norm)

    def up(self, v: Cones) -> Cones:
        return _boost(self.point, v) * self.size

    def down(self, v: Cones) -> Cones:
        return _boost(self.mirror, v) / self.size

    def weigh(self, v: Cones) -> Cones:
        """W⁻²·v."""
        return (2 * _dot(self.mirror, v) * self.mirror - _flip(v)) / self.size**2

    def curvature(self) -> Float[np.ndarray, "ball free free"]:
        """W⁻² without its first row and column."""
        tail = self.point[:, 1:]
        return (2 * tail[:, :, None] * tail[:, None] + np.eye(tail.shape[1])) / self.size[:, None] ** 2


def _dot(u: np.ndarray, v: np.ndarray) -> Float[np.ndarray, "ball 1"]:
    return np.vecdot(u, v)[:, None]


def _flip(v: Cones) -> Cones:
    flipped = -v
    flipped[:, 0] = v[:, 0]
    return flipped


def _det(v: Cones) -> Float[np.ndarray, "ball 1"]:
    return v[:, :1] ** 2 - _dot(v[:, 1:], v[:, 1:])


def _boost(point: Cones, v: Cones) -> Cones:
    """The hyperbolic rotation that takes (1, 0) to `point`."""
    head = _dot(point, v)
    boosted = v + (head + v[:, :1]) / (1 + point[:, :1]) * point
    boosted[:, :1] = head
    return boosted


def _product(u: Cones, v: Cones) -> Cones:
    """The cone's Jordan product."""
    product = u[:, :1] * v + v[:, :1] * u
    product[:, :1] = _dot(u, v)
    return product


def _quotient(product: Cones, u: Cones) -> Cones:
    head = _dot(_flip(u), product) / _det(u)
    quotient = (product - head * u) / u[:, :1]
    quotient[:, :1] = head
    return quotient


def _reach(values: Vector, move: Vector, inside: Cones, cone_move: Cones) -> float:
    """The longest step that keeps the values positive and every cone's point inside it."""
    rate = max(-(move / values).min(), 1e-9)
    if len(inside):
        norm = np.sqrt(_det(inside))
        seen = _boost(_flip(inside) / norm, cone_move) / norm
        rate = max(rate, (np.sqrt(_dot(seen[:, 1:], seen[:, 1:])) - seen[:, :1]).max())
    return 1 / rate
