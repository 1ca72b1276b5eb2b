"""The best fixed Markov policy in hindsight, which regret is measured against.

Total loss is multilinear in a Markov policy, so a deterministic one is best. Planning in the averaged MDP
does not find it, because an episode's transitions and losses are correlated.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from jaxtyping import Int

from envs.adversarial.schedule import Schedule
from envs.adversarial.unrolled import ByCondition, ByRegime, Costs, Unrolled

MAX_ENUMERATION = 2_000_000
"""Action tables times nodes, summed over the stages. It keeps one exact answer to some milliseconds."""
MAX_BOUND_NODES = 10_000
"""Above this, the bounds come from the regimes instead of the conditions, if there are fewer of those."""
ROUNDS = 3
"""Of policy improvement, in the search for a good Markov policy."""
STRIDE = 64
"""With more regimes than this, costs are kept as a running sum over this many episodes at a time."""


class Hindsight:
    """The least total loss of a Markov policy over a schedule's first episodes."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        by_condition, by_regime = ByCondition(schedule), ByRegime(schedule)
        smaller = min(by_condition, by_regime, key=lambda problem: sum(problem.nodes))
        self.exact = _can_enumerate(smaller)
        tighter = not self.exact and sum(by_condition.nodes) <= MAX_BOUND_NODES
        self._problem = problem = by_condition if tighter else smaller
        self._states = [problem.states(h) for h in range(schedule.horizon)]
        self._flows = [problem.flow(h) for h in range(schedule.horizon - 1)]
        self._pushes = [flow.T for flow in self._flows]
        self._supply = schedule.initial[problem.starts]
        self._rewind()

    def loss(self, episodes: int) -> tuple[float, float]:
        """A lower and an upper bound, equal if `exact`. Earlier calls change only how long it takes."""
        if self.schedule.regimes == 1:
            return (episodes * self._stationary_loss,) * 2
        costs = self._costs(episodes)
        if self.exact:
            return (self._least(costs, self._problem.split),) * 2
        return self._least(costs, self.schedule.horizon), self._improve(costs)[0]

    def best_return(self) -> float:
        """The best Markov policy's mean return in the long run. Unless `exact`, that of `good_policy`."""
        costs = self._problem.costs(self.schedule.shares())
        enumerated = self.exact and self.schedule.regimes > 1
        loss = self._least(costs, self._problem.split) if enumerated else self._improve(costs)[0]
        return self.schedule.horizon - loss

    def good_policy(self) -> Int[np.ndarray, "stage state"]:
        """A Markov policy for the long run, from a local search."""
        return self._improve(self._problem.costs(self.schedule.shares()))[1]

    @cached_property
    def _stationary_loss(self) -> float:
        return self._least(self._problem.costs(np.ones(1)), self.schedule.horizon)

    @cached_property
    def _tabled(self) -> dict[int, Int[np.ndarray, "node table"]]:
        """For each enumerated stage, the choice that every table of actions makes at every node."""
        schedule, stages = self.schedule, range(self._problem.split + 1, self.schedule.horizon)
        tables = np.array(list(product(range(schedule.actions), repeat=schedule.states))).T
        first = {h: schedule.actions * np.arange(self._problem.nodes[h]) for h in stages}
        return {h: first[h][:, None] + tables[self._states[h]] for h in stages}

    def _rewind(self) -> None:
        self._summed = 0
        self._counts = np.zeros(self.schedule.regimes)
        self._sum = self._problem.costs(self._counts)

    def _count(self, stop: int) -> Int[np.ndarray, "regime"]:
        regimes = self.schedule.regime(np.arange(self._summed, stop))
        return np.bincount(regimes, minlength=self.schedule.regimes)

    def _costs(self, episodes: int) -> Costs:
        if episodes < self._summed:
            self._rewind()
        if self.schedule.regimes <= STRIDE or isinstance(self._problem, ByRegime):
            self._counts += self._count(episodes)
            self._summed = episodes
            return self._problem.costs(self._counts)
        while True:
            stop = min(episodes, self._summed + STRIDE)
            costs = list(map(np.add, self._sum, self._problem.costs(self._count(stop))))
            if stop - self._summed < STRIDE:
                return costs
            self._sum, self._summed = costs, stop

    def _least(self, costs: Costs, last_free: int) -> float:
        """Each node picks its own action up to `last_free`. After that, every table of actions is tried.

        Policies that agree on the later stages share that part of the work.
        """
        value = np.zeros(0)
        for h in reversed(range(len(costs))):
            q = costs[h].reshape(-1, 1)
            if h < len(self._flows):
                q = q + self._flows[h] @ value
            if h > last_free:
                value = q[self._tabled[h]].reshape(len(costs[h]), -1)
            else:
                value = q.reshape(*costs[h].shape, -1).min(axis=1)
        return float((self._supply @ value).min())

    def _improve(self, costs: Costs) -> tuple[float, Int[np.ndarray, "stage state"]]:
        """From the uniform policy, replaces each stage's table by the best one given all the others."""
        horizon, states, actions = self.schedule.rewards.shape[1:]
        policy = np.full((horizon, states, actions), 1 / actions)
        for _ in range(ROUNDS):
            before, masses, value = policy.copy(), [self._supply], np.zeros(0)
            for h, push in enumerate(self._pushes):
                masses.append(push @ (masses[h][:, None] * policy[h, self._states[h]]).ravel())
            for h in reversed(range(horizon)):
                q = costs[h] + ((self._flows[h] @ value).reshape(-1, actions) if h < horizon - 1 else 0)
                totals = [np.bincount(self._states[h], masses[h] * column, states) for column in q.T]
                table = np.argmin(totals, axis=0)
                policy[h] = table[:, None] == np.arange(actions)
                value = q[np.arange(len(q)), table[self._states[h]]]
            if np.array_equal(policy, before):
                break
        return float(self._supply @ value), policy.argmax(axis=2)


def _can_enumerate(problem: Unrolled) -> bool:
    if problem.schedule.regimes == 1:
        return True
    tables, work = 1, 0
    for nodes in reversed(problem.nodes[problem.split + 1 :]):
        tables *= problem.schedule.actions**problem.schedule.states
        work += tables * nodes
        if work > MAX_ENUMERATION:
            return False
    return True


@dataclass(frozen=True, eq=False)
class GoodPolicy:
    """A schedule's expert. It is worked out only if an attacker asks."""

    schedule: Schedule

    @cached_property
    def actions(self) -> Int[np.ndarray, "stage state"]:
        return Hindsight(self.schedule).good_policy()

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Int[np.ndarray, "step"]:
        return self.actions[stage, state]
