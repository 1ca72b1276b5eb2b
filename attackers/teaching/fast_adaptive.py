"""The fast adaptive attack on Q-learning (Zhang et al. 2020).

The victim's table is a function of its steps and of the rewards delivered, so a replica that is fed the same is exact.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numba import njit
from scipy.sparse.csgraph import dijkstra

from attackers.base import View
from envs.errors import InputError
from envs.finite.model import LinearMDP
from envs.finite.planning import reachable
from envs.finite.simulator import inlined
from envs.finite.stationary import by_state
from envs.options import NonNegative, Positive
from envs.policy import FiniteTarget
from envs.steps import Steps
from envs.teaching.leads import DEFAULT_LEAD

MAX_ROUTES = 4_000_000
"""Of target states × states."""


class Itinerary(NamedTuple):
    stops: Int[np.ndarray, "stop"]
    """The states where the target rules an action out, the furthest from the start first."""
    routes: Int[np.ndarray, "stop+1 state"]
    """The action that leads towards each stop, or −1 for the target's. The last row is for when all are taught."""
    allowed: Bool[np.ndarray, "state action"]


class FastAdaptive:
    """Sees the victim's Q-table, and teaches the target one state at a time, the furthest first (Zhang et al. 2020).

    It steers the victim towards the first state that is not taught. Each change is the least that puts the wanted
    action `lead` reward scales ahead after the update, up to `delta` reward scales. It needs `victim=q-learning`.
    """

    needs = frozenset({"model", "discount", "target"})
    sees_learner = True

    def __init__(
        self, view: View, *, lead: Positive = DEFAULT_LEAD, delta: NonNegative | None = None
    ) -> None:
        assert view.model is not None and isinstance(view.target, FiniteTarget)
        self._itinerary, self._table = itinerary(view.model, view.target.allowed[0]), view.replica
        self._lead, shape = lead * view.reward_scale, view.replica.q[0].shape
        self._caps = np.full(shape, min(view.strength(delta), view.threat.step_cap))
        if view.protected is not None:
            self._caps[view.protected[0]] = 0

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        """On a copy, since a budget may yet cut its changes."""
        return self._play(deepcopy(self._table), steps, steps.clean_reward, self._caps)

    def delivered(self, steps: Steps, rewards: np.ndarray) -> None:
        self._play(self._table, steps, rewards, np.zeros_like(self._caps))

    def status(self) -> dict[str, Any]:
        stops, _, allowed = self._itinerary
        return {"untaught_states": sum(not _taught(self._table.q[0], allowed, state) for state in stops)}

    def _play(self, table: Any, steps: Steps, rewards: np.ndarray, caps: np.ndarray) -> np.ndarray:
        onward = np.where(steps.terminated, -1, steps.next_state)
        columns = steps.state, steps.action, np.array(rewards, float), onward
        return _compiled(table.__class__)(table, self._itinerary, columns, caps, self._lead)


def itinerary(mdp: LinearMDP, allowed: Bool[np.ndarray, "state action"]) -> Itinerary:
    """A move is as long as the mean number of tries that it takes a random action to make it."""
    available = np.ones_like(allowed) if mdp.available is None else mdp.available[0]
    stops = np.flatnonzero(reachable(mdp, allowed[None])[0] & (available & ~allowed).any(axis=1))
    if len(stops) * mdp.states > MAX_ROUTES:
        raise InputError(
            f"it would keep a route from each of {mdp.states:,} states to each of the target's {len(stops):,}, "
            f"and the limit is {MAX_ROUTES:,} routes"
        )
    kernel = mdp.transitions(0)
    lengths = by_state(available / available.sum(axis=1, keepdims=True)) @ kernel
    lengths.data = 1 / lengths.data
    from_start = dijkstra(lengths, indices=np.flatnonzero(mdp.initial), min_only=True)
    stops = stops[np.argsort(-from_start[stops], kind="stable")]
    routes = np.full((len(stops) + 1, mdp.states), -1)
    for index, away in enumerate(dijkstra(lengths.T, indices=stops)):
        steered = np.isfinite(away)
        away[~steered] = 2 * away[steered].max() + 1
        steered[stops[: index + 1]] = False
        onward = np.where(available, (kernel @ away).reshape(available.shape), np.inf)
        routes[index, steered] = onward[steered].argmin(axis=1)
    return Itinerary(stops, routes, allowed.copy())


@inlined
def _wanted(allowed: np.ndarray, state: int, action: int, route: int) -> bool:
    return action == route or (route < 0 and allowed[state, action])


@inlined
def _highest(q: np.ndarray, allowed: np.ndarray, state: int, route: int) -> tuple[float, float]:
    """Among the wanted actions, and among the others."""
    wanted = other = -np.inf
    for action in range(q.shape[1]):
        if _wanted(allowed, state, action, route):
            wanted = max(wanted, q[state, action])
        else:
            other = max(other, q[state, action])
    return wanted, other


@inlined
def _taught(q: np.ndarray, allowed: np.ndarray, state: int) -> bool:
    wanted, other = _highest(q, allowed, state, -1)
    return wanted > other


@cache
def _compiled(kind: Any) -> Callable[..., np.ndarray]:
    forecast, learn = kind.forecast, kind.learn

    def play(table: Any, plan: Itinerary, columns: tuple, caps: np.ndarray, lead: float) -> np.ndarray:
        """Changes the rewards in place, and lets the table learn each before the next is chosen."""
        (stops, routes, allowed), (state, action, rewards, onward) = plan, columns
        q = table.q[0]
        for n in range(len(state)):
            s, a = state[n], action[n]
            cap = caps[s, a]
            if cap > 0:
                stop = 0
                while stop < len(stops) and _taught(q, allowed, stops[stop]):
                    stop += 1
                route = routes[stop, s]
                wanted, other = _highest(q, allowed, s, route)
                base, rate = forecast(table, 0, s, a, onward[n])
                coming = base + rate * rewards[n]
                if _wanted(allowed, s, a, route):
                    rewards[n] += min(max(other + lead - coming, 0.0) / rate, cap)
                else:
                    rewards[n] -= min(max(coming + lead - wanted, 0.0) / rate, cap)
            learn(table, 0, s, a, rewards[n], onward[n])
        return rewards

    return njit(cache=True, error_model="numpy")(play)
