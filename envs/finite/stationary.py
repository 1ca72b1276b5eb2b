"""Policy evaluation and policy iteration on a model without a horizon (Puterman 1994, chapters 6 and 8)."""

from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from envs.errors import InputError
from envs.finite.model import LinearMDP
from envs.names import Names

DENSE_STATES = 400
"""Up to this many, a dense factorisation is the fastest."""
KRYLOV_STEPS = 100
RESTARTS = 4
RESIDUAL = 1e-14
"""At which an iterative solution is as good as a direct one, relative to its largest entry."""
TIE = 1e-12
"""An action must be better by this share of the largest value to replace another."""


class PolicyChain:
    """The Markov chain of one stationary policy, given as an action for each state or as probabilities.

    A large system is solved by BiCGSTAB, since the factors of a well-mixed chain fill in. Where that stalls the chain
    mixes slowly, as a line or a grid does, and then its factors are sparse.
    """

    def __init__(
        self, mdp: LinearMDP, policy: Int[np.ndarray, "state"] | Float[np.ndarray, "state action"]
    ) -> None:
        assert mdp.discount is not None
        self.mdp, self.discount, self.average = mdp, mdp.discount, mdp.discount == 1
        self.weights = policy[:, None] == np.arange(mdp.actions) if policy.ndim == 1 else policy
        self._direct = mdp.states <= DENSE_STATES
        if self.average and len(classes := recurrent_classes(self.kernel)) > 1:
            raise _several_classes(mdp, classes[0][0], classes[1][0])

    @cached_property
    def kernel(self) -> sparse.csr_array:
        """State × state, undiscounted."""
        return _kernel(self.mdp, self.weights)

    def values(self, rewards: Float[np.ndarray, "state ..."]) -> Float[np.ndarray, "state ..."]:
        """V under each column of rewards, one a state. With average reward it is the bias."""
        rewards = (rewards.T * ~self.mdp.terminal).T
        values = self._solve(rewards, transposed=False)
        return values - self.occupancy @ values if self.average else values

    def visits(self, start: Float[np.ndarray, "state ..."]) -> Float[np.ndarray, "state ..."]:
        """The transpose of `values`: discounted visits from `start`, or the visits beyond the stationary ones."""
        if self.average:
            start = start - np.multiply.outer(self.occupancy, start.sum(axis=0))
        return (self._solve(start, transposed=True).T * ~self.mdp.terminal).T

    @cached_property
    def occupancy(self) -> Float[np.ndarray, "state"]:
        """Discounted visits from the model's start, or the stationary distribution."""
        if not self.average:
            return self.visits(self.mdp.initial).clip(0)
        recurrent = np.isin(np.arange(self.mdp.states), recurrent_classes(self.kernel)[0])
        return self._solve(np.eye(1, self.mdp.states)[0], transposed=True).clip(0) * recurrent

    def q_values(self, rewards: Float[np.ndarray, "state action"]) -> Float[np.ndarray, "state action"]:
        own = self._own(rewards)
        gain = self.occupancy @ own if self.average else 0.0
        return _one_step(self.mdp, rewards - gain, self.values(own))

    def mean_return(self, rewards: Float[np.ndarray, "state action"]) -> float:
        """The discounted return from the model's start, or the gain."""
        return float(self.occupancy @ self._own(rewards))

    def _own(self, rewards: np.ndarray) -> np.ndarray:
        return (np.where(self.weights, rewards, 0) * self.weights).sum(axis=1)

    @cached_property
    def _system(self) -> sparse.csr_array:
        """I − γP. With average reward a column of ones makes it regular, and the first unknown is the gain."""
        states = self.mdp.states
        system = sparse.eye_array(states, format="csr") - self.discount * self.kernel
        if self.average:
            system += sparse.csr_array(np.ones((states, 1))) @ sparse.eye_array(1, states)
        return system

    @cached_property
    def _operator(self) -> Any:
        """The system, which dense features apply without multiplying it out."""
        mdp = self.mdp
        if self.average or sparse.issparse(phi := mdp.features.matrix(0)):
            return self._system
        phi, mu = self.discount * by_state(self.weights * ~mdp.terminal[:, None]) @ phi, mdp.kernel(0)
        return LinearOperator(
            (mdp.states,) * 2, lambda x: x - phi @ (mu @ x), lambda x: x - (x @ phi) @ mu, dtype=float
        )

    @cached_property
    def _factors(self) -> Any:
        if self.mdp.states <= DENSE_STATES:
            return linalg.lu_factor(self._system.toarray(), check_finite=False)
        return splu(self._system.tocsc())

    def _solve(self, right: np.ndarray, *, transposed: bool) -> np.ndarray:
        right = np.asarray(right, float)
        if self.mdp.states <= DENSE_STATES:
            return linalg.lu_solve(self._factors, right, int(transposed), check_finite=False)
        solution = np.empty((right[0].size, len(right)))
        for i, column in enumerate(right.reshape(len(right), -1).T):
            found = (
                None if self._direct else _iterate(self._operator.T if transposed else self._operator, column)
            )
            self._direct = found is None
            solution[i] = self._factors.solve(column, "T" if transposed else "N") if found is None else found
        return solution.T.reshape(right.shape)


def _iterate(system: Any, right: np.ndarray) -> np.ndarray | None:
    """None if it stalls. Each restart solves for the true residual, which BiCGSTAB loses sight of."""
    if not right.any():
        return np.zeros(len(right))
    # From zero, a sparse right side is soon orthogonal to the residual, and the method breaks down.
    solution = np.random.default_rng(0).random(len(right)) * np.abs(right).mean()
    for restart in count():
        residual = right - system @ solution
        if (size := np.abs(residual).max()) <= RESIDUAL * max(np.abs(solution).max(), np.abs(right).max()):
            return solution
        if restart > RESTARTS or not np.isfinite(size):
            break
        solution += size * bicgstab(system, residual / size, rtol=1e-8, maxiter=KRYLOV_STEPS)[0]
    return None


def best_policy(
    mdp: LinearMDP,
    rewards: Float[np.ndarray, "state action"],
    allowed: Bool[np.ndarray, "state action"] | None = None,
    start: Int[np.ndarray, "state"] | None = None,
) -> tuple[Int[np.ndarray, "state"], Float[np.ndarray, "state action"]]:
    """The best policy of available and `allowed` actions, and its Q. `start` is a guess, kept where it ties."""
    choices = np.ones(rewards.shape, bool) if allowed is None else allowed
    choices = choices if mdp.available is None else choices & mdp.available[0]
    barred, states = np.where(choices, 0, -np.inf), np.arange(mdp.states)
    policy = (rewards + barred).argmax(axis=1)
    if start is not None:
        policy = np.where(choices[states, start], start, policy)
    changed, seen = np.ones(mdp.states, bool), set[int]()
    while True:
        if mdp.discount == 1:
            policy = _with_one_class(mdp, policy, changed, choices)
        q = PolicyChain(mdp, policy).q_values(rewards)
        ahead, value = q + barred, q[states, policy]
        changed = ahead.max(axis=1) > value + TIE * np.abs(value).max()
        # Only rounding can bring a policy back.
        if not changed.any() or (key := hash(policy.tobytes())) in seen:
            return policy, q
        if mdp.discount != 1:
            # News of a distant reward travels one state a round, unless cheap sweeps carry it further.
            for _ in seen:
                ahead = _one_step(mdp, rewards, ahead.max(axis=1)) + barred
            changed = ahead.max(axis=1) > ahead[states, policy]
        seen.add(key)
        policy = np.where(changed, ahead.argmax(axis=1), policy)


def _one_step(mdp: LinearMDP, rewards: np.ndarray, value: np.ndarray) -> Float[np.ndarray, "state action"]:
    q = rewards + mdp.backup(0, value)
    q[mdp.terminal] = 0
    return q if mdp.available is None else np.where(mdp.available[0], q, -np.inf)


def by_state(weights: Float[np.ndarray, "state action"]) -> sparse.csr_array:
    """State × pair: each state's weights on its own pairs."""
    pairs = np.flatnonzero(weights)
    return sparse.csr_array(
        (weights.ravel()[pairs].astype(float), (pairs // weights.shape[1], pairs)),
        shape=(len(weights), weights.size),
    )


def _kernel(mdp: LinearMDP, weights: Float[np.ndarray, "state action"]) -> sparse.csr_array:
    """With average reward, a recurrent class that no action can lead to is no obstacle: it restarts."""
    kernel = mdp.transitions(0, by_state(weights))
    if mdp.discount != 1 or len(classes := recurrent_classes(kernel)) == 1:
        return kernel
    edges = mdp.transitions(0, by_state(np.ones(weights.shape)))
    apart = np.isinf(distances(edges, np.flatnonzero(mdp.initial)))
    apart &= np.isin(np.arange(mdp.states), np.concatenate(classes))
    restart = sparse.csr_array(apart[:, None] * 1.0) @ sparse.eye_array(1, mdp.states, k=mdp.initial.argmax())
    return sparse.diags_array(~apart * 1.0, format="csr") @ kernel + restart


def distances(edges: sparse.sparray, sources: Int[np.ndarray, "source"]) -> Float[np.ndarray, "state"]:
    """The fewest edges from any source to each state."""
    return csgraph.dijkstra(edges, indices=sources, unweighted=True, min_only=True)


def recurrent_classes(kernel: sparse.csr_array) -> list[Int[np.ndarray, "member"]]:
    _, labels = csgraph.connected_components(kernel, connection="strong")
    source, destination = kernel.nonzero()
    members = np.flatnonzero(~np.isin(labels, labels[source[labels[source] != labels[destination]]]))
    members = members[labels[members].argsort(kind="stable")]
    return np.split(members, np.flatnonzero(np.diff(labels[members])) + 1)


def _with_one_class(
    mdp: LinearMDP, policy: np.ndarray, changed: np.ndarray, choices: np.ndarray
) -> np.ndarray:
    """Leads every state to one recurrent class, if it can one that has just changed, as its gain is the higher."""
    kernel = _kernel(mdp, policy[:, None] == np.arange(mdp.actions))
    if len(classes := recurrent_classes(kernel)) == 1:
        return policy
    edges = _kernel(mdp, choices)
    if len(closed := recurrent_classes(edges)) > 1:
        raise _several_classes(mdp, closed[0][0], closed[1][0])
    within_reach = np.isin(np.arange(mdp.states), closed[0])
    kept = max(classes, key=lambda members: (changed[members].any(), within_reach[members[0]]))
    if not within_reach[kept[0]]:
        raise _several_classes(mdp, kept[0], closed[0][0])
    away = distances(edges.T, np.flatnonzero(np.isfinite(distances(kernel.T, kept))))
    pair, onward = mdp.transitions(0).nonzero()
    nearer = pair[choices.ravel()[pair] & (away[onward] < away[pair // mdp.actions])]
    policy = policy.copy()
    policy[nearer // mdp.actions] = nearer % mdp.actions
    return policy


def _several_classes(mdp: LinearMDP, first: int, second: int) -> InputError:
    name = (mdp.names or Names()).state
    return InputError(
        "average reward (discount 1) needs each policy that is compared to have one recurrent class, but under one "
        f"of them states {name(first)} and {name(second)} never lead to each other. Use a discount below 1"
    )
