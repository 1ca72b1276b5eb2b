"""Instances: the arrays that describe a finite MDP and its target."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from envs.errors import InputError, blame, warn_once
from envs.finite.arrays import AXES, ROUNDING, Arrays, check_sums, read_arrays
from envs.finite.environment import finite_task
from envs.finite.features import FiniteFeatures, from_table, tabular
from envs.finite.model import LinearMDP
from envs.finite.planning import derived_scale
from envs.names import Names
from envs.options import NonNegative
from envs.policy import FiniteTarget
from envs.task import Task

LINEAR_KEYS = ("features", "mu", "theta")
TABULAR_KEYS = ("transitions", "rewards")
MASKS = ("terminal", "allowed", "available", "protected")
KEYS = (*LINEAR_KEYS, *TABULAR_KEYS, *MASKS, "initial", "target", "horizon", "discount", "reward_scale")

MAX_HORIZON = 10_000
MAX_TRIPLES = 50_000_000
"""Of stages × states × actions, and of stages × features."""
MAX_SIGNED_WORK = 2e11
"""Multiplications spent on checking that signed φ and μ give no negative probability."""
MAX_REWARD = 1e9
MAX_DENSE = 2**22
"""Entries up to which transitions that come as a sparse matrix are stored densely."""


def load(path: str | Path, *, reward_noise: NonNegative = 0.0) -> Task:
    """An instance file, JSON or .npz."""
    with blame(path):
        return from_arrays(read_arrays(Path(path)), Path(path).name, reward_noise)


def from_arrays(
    content: Mapping[str, Any],
    name: str = "instance",
    reward_noise: float = 0.0,
    *,
    reward_scale: float | None = None,
    names: Names | None = None,
    **extras: Any,
) -> Task:
    """The task that an instance file with this content describes. `extras` are further fields of `Task`.

    `transitions` may be a SciPy sparse matrix with a row for each pair, at `state * actions + action`.
    Beside a `discount`, `horizon` is the length at which a simulated episode is cut off.
    """
    arrays = Arrays(content, KEYS)
    is_tabular = any(key in arrays for key in TABULAR_KEYS)
    if is_tabular == any(key in arrays for key in LINEAR_KEYS):
        raise InputError("give either 'transitions' and 'rewards', or 'features', 'mu' and 'theta'")
    discount = _discount(arrays)
    length = int(arrays.integers("horizon", "", 1, MAX_HORIZON)) if "horizon" in arrays else None
    if discount is not None:
        arrays.without_stages()
    elif length is not None:
        arrays.fix("H", length, "horizon")
    initial = arrays.distributions("initial", "S")
    terminal = arrays.flags("terminal", "S") if "terminal" in arrays else np.zeros(len(initial), bool)
    if initial[terminal].any():
        raise InputError("'initial' starts an episode in a state that is 'terminal'")
    check_endless(discount, terminal.any())
    available = _available(arrays, terminal, names or Names())
    if is_tabular:
        features, mu, theta = _tabular(arrays, terminal, available, names or Names())
    else:
        features, mu, theta = _linear(arrays, available)
    protected = arrays.flags("protected", "[H] S A") if "protected" in arrays else None
    actions = arrays.integers("target", "[H] S", 0, arrays.sizes["A"] - 1) if "target" in arrays else None
    allowed = arrays.flags("allowed", "[H] S A") if "allowed" in arrays else None
    if "H" not in arrays.sizes:
        raise InputError("'horizon' is missing, and no array has a stage axis. Give it, or a 'discount'")
    horizon = arrays.sizes["H"]
    check_size(horizon, len(initial), arrays.sizes["A"], features.dim)
    theta = np.broadcast_to(theta, (horizon, features.dim)).copy()
    if np.abs(theta).max() > MAX_REWARD:
        raise InputError(f"{'rewards' if is_tabular else 'theta'!r} holds a magnitude above {MAX_REWARD:g}")
    shape = (horizon, *features.shape[1:])
    mdp = LinearMDP(
        features,
        mu if isinstance(mu, tuple) else np.ascontiguousarray(mu),
        theta,
        initial,
        terminal,
        reward_noise,
        discount=discount,
        available=None if available is None else np.broadcast_to(available, shape).copy(),
        protected=None if protected is None else np.broadcast_to(protected, shape).copy(),
        names=names,
    )
    if not is_tabular:
        _check_transitions(mdp)
    target = _target(mdp, actions, allowed)
    if reward_scale is None and "reward_scale" in arrays:
        reward_scale = float(arrays.numbers("reward_scale", ""))
    if reward_scale is None:
        reward_scale = derived_scale(mdp, None if target is None else target.actions)
    if not reward_scale > 0:
        raise InputError(f"'reward_scale' must be positive, not {reward_scale:g}")
    for key, read, other in arrays.doubts:
        warn_once(
            f"{name}: {key!r} was read as {read}, but its shape also fits {other}. Say which in {key + AXES!r}."
        )
    return finite_task(name, replace(mdp, reward_scale=reward_scale), target, length, **extras)


def check_size(horizon: int, states: int, actions: int, dim: int) -> None:
    if horizon > MAX_HORIZON:
        raise InputError(f"the horizon is {horizon:,}, and the limit is {MAX_HORIZON:,}")
    if horizon * max(states * actions, dim) > MAX_TRIPLES:
        raise InputError(
            f"H={horizon:,}, S={states:,}, A={actions:,}, d={dim:,} is too large: "
            f"the limit on H·S·A and on H·d is {MAX_TRIPLES:,}"
        )


def check_endless(discount: float | None, can_end: bool | np.bool_) -> None:
    if discount == 1 and can_end:
        raise InputError(
            "average reward (discount 1) needs a task that never ends, but this one has terminal states. "
            "Use a discount below 1, or a horizon"
        )


def states_of(arrays: Arrays) -> int:
    if "mu" in arrays:
        return arrays.numbers("mu", "[H] d S").shape[-1]
    return arrays.numbers("transitions", "[H] S A S").shape[-1]


def _discount(arrays: Arrays) -> float | None:
    discount = float(arrays.numbers("discount", "")) if "discount" in arrays else None
    if discount is not None and not 0 < discount <= 1:
        raise InputError(f"'discount' must be above 0 and at most 1, not {discount:g}")
    return discount


def _available(arrays: Arrays, terminal: np.ndarray, names: Names) -> np.ndarray | None:
    if "available" not in arrays:
        return None
    available = arrays.flags("available", "S A") | terminal[:, None]
    if not (acts := available.any(axis=1)).all():
        raise InputError(
            f"state {names.state(int(acts.argmin()))} has no available action, and is not terminal"
        )
    return None if available.all() else available


def _executed_pairs(available: np.ndarray | None) -> np.ndarray | slice:
    """For each pair, the one that is played: itself, or its state's first available one."""
    if available is None:
        return slice(None)
    pairs = np.arange(available.size).reshape(available.shape)
    return np.where(available, pairs, (pairs[:, 0] + available.argmax(axis=1))[:, None]).ravel()


def _tabular(
    arrays: Arrays, terminal: np.ndarray, available: np.ndarray | None, names: Names
) -> tuple[FiniteFeatures, Any, np.ndarray]:
    unused = terminal[:, None] if available is None else terminal[:, None] | ~available
    executed, states = _executed_pairs(available), len(terminal)
    mu: Any
    if sparse.issparse(arrays.raw("transitions")):
        rewards = arrays.numbers("rewards", "[H] S A")
        kernel = arrays.sparse_distributions("transitions", unused, names)[executed]
        mu = (kernel,) if kernel.shape[0] * states > MAX_DENSE else kernel.toarray()[None]
    else:
        transitions = arrays.distributions("transitions", "[H] S A S", unused)
        if (axes := arrays.named_axes("rewards") or []).count("S") == 2:
            rewards = np.vecdot(transitions, arrays.numbers("rewards", "[H] S A S"))
        elif axes == ["S"]:
            rewards = arrays.numbers("rewards", "S")[None, :, None].repeat(arrays.sizes["A"], axis=2)
        else:
            rewards = arrays.numbers("rewards", "[H] S A")
        mu = transitions.reshape(len(transitions), -1, states)[:, executed]
    rewards = rewards * ~terminal[:, None]
    return tabular(states, arrays.sizes["A"]), mu, rewards.reshape(len(rewards), -1)[:, executed]


def _linear(arrays: Arrays, available: np.ndarray | None) -> tuple[FiniteFeatures, np.ndarray, np.ndarray]:
    table = arrays.numbers("features", "[H] S A d")
    table = table.reshape(len(table), -1, table.shape[3])[:, _executed_pairs(available)].reshape(table.shape)
    return from_table(table), arrays.numbers("mu", "[H] d S"), arrays.numbers("theta", "[H] d")


def _check_transitions(mdp: LinearMDP) -> None:
    stages = range(max(len(mdp.mu), mdp.features.shape[0]))
    sums = np.stack([mdp.features.dot(h, mdp.mu_at(h).sum(axis=1)) for h in stages])
    check_sums("'features' times 'mu'", sums, ["H", "S", "A"], unused=mdp.terminal[:, None])
    if not mdp.signed:
        return
    if sums.size * mdp.states * mdp.dim > MAX_SIGNED_WORK:
        raise InputError(
            f"with negative entries in 'features' or 'mu', H·S²·A·d may be {MAX_SIGNED_WORK:g} at most"
        )
    acting = np.flatnonzero(np.repeat(~mdp.terminal, mdp.actions))
    for h in stages:
        matrix = mdp.features.matrix(h)
        for rows in np.array_split(acting, len(acting) // 1024 + 1):
            if (lowest := (matrix[rows] @ mdp.mu_at(h)).min()) < -ROUNDING:
                raise InputError(f"'features' times 'mu' gives the negative probability {lowest:g} at H={h}")


def _target(mdp: LinearMDP, actions: np.ndarray | None, allowed: np.ndarray | None) -> FiniteTarget | None:
    shape = (mdp.stages, mdp.states, mdp.actions)
    available = np.True_ if mdp.available is None else mdp.available
    if allowed is not None:
        allowed = np.broadcast_to(allowed | mdp.terminal[:, None], shape) & available
        if not allowed.any(axis=2).all():
            raise InputError(
                "'allowed' leaves no action at H={}, S={}".format(*np.argwhere(~allowed.any(axis=2))[0])
            )
        actions = allowed.argmax(axis=2) if actions is None else actions
    if actions is None:
        return None
    actions = np.broadcast_to(actions, shape[:2]).copy()
    chosen = actions[..., None] == np.arange(mdp.actions)
    if (lacking := chosen & ~available).any():
        place = (mdp.names or Names()).pair(*np.argwhere(lacking)[0][1:])
        raise InputError(f"the target takes an action that is not available: {place}")
    if allowed is not None and (chosen & ~allowed).any():
        raise InputError("'target' is not 'allowed' at H={}, S={}".format(*np.argwhere(chosen & ~allowed)[0]))
    return FiniteTarget(actions, chosen if allowed is None else allowed)
