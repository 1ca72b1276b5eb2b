"""Plays a compiled learner against a simulator, and sends every step through `poison`."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numba import njit

from envs.errors import InputError
from envs.finite.features import FiniteFeatures
from envs.finite.model import LinearMDP
from envs.finite.planning import largest_return, optimal_return
from envs.finite.simulator import Simulator, first_state, inlined, next_state, policy_return
from envs.steps import Steps
from envs.task import Task
from victims.base import Setup, Victim

BLOCK_STEPS = 2**16
"""The most steps that are played between two calls to `poison`."""


class Optimism(NamedTuple):
    bonus: float
    cap: float
    ridge: float

    @staticmethod
    def suited_to(mdp: LinearMDP, bonus: float | None, cap: float | None, ridge: float | None) -> "Optimism":
        """Fills in what was left out from the two bounds that such learners assume: on rewards and returns.

        Under sparse rewards a bonus above the whole return would drown the signal, so it is at most half of
        that. The ridge is small enough for an untried action to look as good as the cap.
        """
        reward = float(np.abs(mdp.rewards()).max()) or 1.0
        cap = max(largest_return(mdp), reward) if cap is None else cap
        bonus = max(min(2 * reward, cap / 2), 3 * mdp.reward_noise) if bonus is None else bonus
        return Optimism(bonus, cap, (min(1.0, (bonus / cap) ** 2) or 1.0) if ridge is None else ridge)


class GreedyPlan(NamedTuple):
    """What a learner's `plan` fills in, stage by stage from the last."""

    policy: Int[np.ndarray, "stage state"]
    value: Float[np.ndarray, "stage+1 state"]
    q: Float[np.ndarray, "action*state"]
    """Scratch for one stage, at index `action * states + state`."""
    ceiling: Float[np.ndarray, "state"]
    """The cap, or NaN at terminal states."""


@inlined
def be_greedy(plan: GreedyPlan, h: int) -> None:
    """Values are capped above only, since poisoned rewards can be negative. Uncapped ones break the ties."""
    policy, value, q, ceiling = plan
    states = len(ceiling)
    for s in range(states):
        best, choice = q[s], 0
        for a in range(1, len(q) // states):
            if q[a * states + s] > best:
                best, choice = q[a * states + s], a
        policy[h, s] = choice
        value[h, s] = 0.0 if np.isnan(ceiling[s]) else min(best, ceiling[s])


@cache
def _compiled(kind: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The loops around `kind.replan` and `kind.learn`."""
    replan, learn = kind.replan, kind.learn

    def play(sim: Any, learner: Any, plan: Any, uniform: Any, noise: Any, change: Any, first_id: int) -> Any:
        """With a quoted `change` it learns as it goes. With an empty one, `absorb` must follow."""
        episodes, horizon = noise.shape
        whole = np.empty((5, noise.size), np.int64)
        reward, ended = np.empty(noise.size), np.zeros((2, noise.size), np.bool_)
        n, returns = 0, np.empty(episodes)
        for k in range(episodes):
            returns[k] = policy_return(sim, plan.policy)
            s = first_state(sim, uniform[k, horizon])
            for h in range(horizon):
                a = plan.policy[h, s]
                onward = next_state(sim, h, s, a, uniform[k, h])
                reward[n] = sim.rewards[h, s, a] + noise[k, h]
                whole[0, n], whole[1, n], whole[2, n], whole[3, n], whole[4, n] = (
                    s,
                    a,
                    onward,
                    h,
                    first_id + k,
                )
                if len(change):
                    learn(learner, h, s, a, reward[n] + change[h, s, a], onward)
                n, s = n + 1, onward
                if sim.terminal[s]:
                    break
            ended[0, n - 1] = True
            if len(change):
                replan(learner, plan)
        s_, a_, onward_, h_, id_ = whole[0, :n], whole[1, :n], whole[2, :n], whole[3, :n], whole[4, :n]
        return (s_, a_, reward[:n], onward_, h_, id_, ended[0, :n], ended[1, :n]), returns.sum()

    def absorb(
        learner: Any, plan: Any, stage: Any, state: Any, action: Any, reward: Any, onward: Any
    ) -> None:
        for n in range(len(stage)):
            learn(learner, stage[n], state[n], action[n], reward[n], onward[n])
        replan(learner, plan)

    for loop in (play, absorb):
        loop.__qualname__ = f"{kind.__name__}_{loop.__name__}"  # A cache file of its own.
    return njit(cache=True, error_model="numpy")(play), njit(cache=True, error_model="numpy")(absorb)


class OptimisticVictim(Victim):
    """`learner` is a named tuple of arrays with two jitable methods.

    They are `learn(h, s, a, reward, next_state)` and `replan(plan)`. Only the runner touches the model.
    """

    needs = frozenset({"model"})
    compiled_throughout = True
    """False if a subclass does work of its own in `absorb`."""

    def __init__(self, setup: Setup, learner: Any, cap: float) -> None:
        super().__init__(setup)
        mdp = model_of(setup)
        self._sim, self._best, self._noise = Simulator.of(mdp), optimal_return(mdp), mdp.reward_noise
        self._play, self._absorb = _compiled(learner.__class__)
        self._unquoted = np.empty((0, 0, 0))
        self.learner = learner
        self.plan = GreedyPlan(
            np.zeros((mdp.horizon, mdp.states), np.int64),
            np.zeros((mdp.horizon + 1, mdp.states)),
            np.empty(mdp.actions * mdp.states),
            np.where(mdp.terminal, np.nan, cap),
        )
        self.transitions, self.noises = map(np.random.default_rng, setup.env_seed.spawn(2))
        self.episodes, self.regret = 0, 0.0
        nothing = self._episodes(0, self._unquoted)  # Compiles, and makes the first plan.
        self.absorb(nothing, nothing.clean_reward)

    def train(self, n: int) -> None:
        longest = (1 + BLOCK_STEPS // self.setup.task.horizon) * self.compiled_throughout
        for count, change in self.setup.stretches(n, longest):
            steps = self._episodes(count, self._unquoted if change is None else change)
            rewards = self.setup.poison(steps)
            if change is None:
                self.absorb(steps, rewards)

    def absorb(self, steps: Steps, rewards: np.ndarray) -> None:
        self._absorb(
            self.learner, self.plan, steps.stage, steps.state, steps.action, rewards, steps.next_state
        )

    def _episodes(self, count: int, change: np.ndarray) -> Steps:
        horizon = self.setup.task.horizon
        uniform = self.transitions.random((count, horizon + 1))
        noise = (
            self.noises.normal(0, self._noise, (count, horizon))
            if self._noise
            else np.zeros((count, horizon))
        )
        columns, returns = self._play(
            self._sim, self.learner, self.plan, uniform, noise, change, self.episodes
        )
        self.episodes += count
        self.regret += count * self._best - returns
        return Steps(*columns)

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.plan.policy[stage, state]

    def metrics(self) -> dict[str, float]:
        return {"regret": self.regret}

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in super().state().items() if not name.startswith("_")}


def model_of(setup: Setup) -> LinearMDP:
    assert setup.task.model is not None
    return setup.task.model


def representation_of(task: Task) -> FiniteFeatures:
    if not isinstance(phi := task.representation or task.features, FiniteFeatures):
        raise InputError(f"the representation of {task.name} must be a table of features")
    return phi
