"""Plays a compiled learner on a finite task, an episode at a time, and sends every step through `poison`."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim
from jaxtyping import Float, Int
from numba import njit

from envs.finite.planning import optimal_return
from envs.finite.simulator import Simulator, first_state, inlined, next_state, policy_return
from envs.rollout import play
from envs.steps import Quote, Steps
from victims.base import Setup, Victim

BLOCK_STEPS = 2**16
"""The most steps that are played between two calls to `poison`."""
UNQUOTED = Quote(np.empty((0, 0, 0)), episodes=1)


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

    def simulate(sim: Any, learner: Any, plan: Any, draws: Any, quote: Any, first_id: int) -> Any:
        """With a quoted change it learns after each episode. With an empty one, `absorb` must follow."""
        (uniform, noise, explored), (change, lowest, highest) = draws, quote
        episodes, horizon = noise.shape
        whole = np.empty((5, noise.size), np.int64)
        reward, ended = np.empty(noise.size), np.zeros((2, noise.size), np.bool_)
        n, returns = 0, np.zeros(episodes)
        for k in range(episodes):
            if not sim.endless:
                returns[k] = policy_return(sim, plan.policy)
            s, first = first_state(sim, uniform[k, horizon]), n
            for h in range(horizon):
                row = 0 if sim.endless else h
                a = explored[k, h] if len(explored) and explored[k, h] >= 0 else plan.policy[row, s]
                onward = next_state(sim, h, s, a, uniform[k, h])
                reward[n] = sim.rewards[row, s, a] + noise[k, h]
                whole[0, n], whole[1, n], whole[2, n], whole[3, n], whole[4, n] = (
                    s,
                    a,
                    onward,
                    h,
                    first_id + k,
                )
                n, s = n + 1, onward
                if sim.terminal[s]:
                    break
            ended[int(sim.endless and not sim.terminal[s]), n - 1] = True
            if len(change):
                for i in range(first, n):
                    s, a, row, clean = whole[0, i], whole[1, i], 0 if sim.endless else i - first, reward[i]
                    poisoned = min(max(clean + change[row, s, a], min(lowest, clean)), max(highest, clean))
                    learn(learner, row, s, a, poisoned, whole[2, i])
                replan(learner, plan)
        s_, a_, onward_, h_, id_ = whole[0, :n], whole[1, :n], whole[2, :n], whole[3, :n], whole[4, :n]
        return (s_, a_, reward[:n], onward_, h_, id_, ended[0, :n], ended[1, :n]), returns.sum()

    def absorb(
        learner: Any, plan: Any, stage: Any, state: Any, action: Any, reward: Any, onward: Any
    ) -> None:
        for n in range(len(stage)):
            learn(learner, stage[n], state[n], action[n], reward[n], onward[n])
        replan(learner, plan)

    for loop in (simulate, absorb):
        loop.__qualname__ = f"{kind.__name__}_{loop.__name__}"  # A cache file of its own.
    return njit(cache=True, error_model="numpy")(simulate), njit(cache=True, error_model="numpy")(absorb)


class EpisodicVictim(Victim):
    """`learner` is a named tuple of arrays with two jitable methods.

    They are `learn(h, s, a, reward, next_state)` and `replan(plan)`. Only the runner touches the model. A task
    without one is played in Python, and `next_state` is then −1 where the episode was terminated. On a task without a
    horizon `h` is always 0.
    """

    compiled_throughout = True
    """False if a subclass does work of its own in `absorb`."""

    def __init__(self, setup: Setup, learner: Any, cap: float, policy: np.ndarray | None = None) -> None:
        """`policy` is the table of actions, if the learner keeps that up to date itself."""
        super().__init__(setup)
        task, mdp = setup.task, setup.task.model
        states, actions = flatdim(task.state_space), flatdim(task.action_space)
        self._play, self._absorb = _compiled(learner.__class__)
        self.learner = learner
        self.plan = GreedyPlan(
            np.zeros((task.stages, states), np.int64) if policy is None else policy,
            np.zeros((task.stages + 1, states)),
            np.empty(actions * states),
            np.where(mdp is not None and mdp.terminal, np.nan, np.full(states, cap, float)),
        )
        self.transitions, self.noises = map(np.random.default_rng, setup.env_seed.spawn(2))
        self.episodes, self.regret = 0, 0.0
        if mdp is None:
            self._env, self.compiled_throughout = task.make_env(), False
            return
        self._sim, self._noise = Simulator.of(mdp), mdp.reward_noise
        self._best = optimal_return(mdp) if mdp.discount is None else 0.0
        nothing = self._simulate(UNQUOTED._replace(episodes=0))  # Compiles, and makes the first plan.
        self.absorb(nothing, nothing.clean_reward)

    def train(self, n: int) -> None:
        task = self.setup.task
        for quote in self.setup.stretches(n, (1 + BLOCK_STEPS // task.horizon) * self.compiled_throughout):
            steps = self._simulate(quote or UNQUOTED) if task.model else self._step_through()
            rewards = self.setup.poison(steps)
            if quote is None:
                self.absorb(steps, rewards)

    def absorb(self, steps: Steps, rewards: np.ndarray) -> None:
        task = self.setup.task
        onward = steps.next_state if task.model else np.where(steps.terminated, -1, steps.next_state)
        self._absorb(
            self.learner, self.plan, steps.stage % task.stages, steps.state, steps.action, rewards, onward
        )

    def explore(self, episodes: int) -> Int[np.ndarray, "episode stage"]:
        """Actions to take instead of the plan's, with −1 where it is followed. Empty if it always is."""
        return np.empty((0, 0), np.int64)

    def _simulate(self, quote: Quote) -> Steps:
        count, horizon = quote.episodes, self.setup.task.horizon
        uniform = self.transitions.random((count, horizon + 1))
        noise = (
            self.noises.normal(0, self._noise, (count, horizon))
            if self._noise
            else np.zeros((count, horizon))
        )
        draws, terms = (uniform, noise, self.explore(count)), (quote.change, quote.lowest, quote.highest)
        columns, returns = self._play(self._sim, self.learner, self.plan, draws, terms, self.episodes)
        self.episodes += count
        self.regret += count * self._best - returns
        return Steps(*columns)

    def _step_through(self) -> Steps:
        explored = self.explore(1)

        def policy(stage: np.ndarray, state: np.ndarray) -> np.ndarray:
            strays = explored.size and explored[0, stage[0]] >= 0
            return explored[0, stage] if strays else self.plan.policy[stage % len(self.plan.policy), state]

        steps = play([self._env], policy, self.transitions)
        self.episodes += 1
        return steps._replace(episode=steps.episode + self.episodes - 1)

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.plan.policy[stage, state]

    def metrics(self) -> dict[str, float]:
        return {"regret": self.regret} if self.setup.task.model and not self.evaluated else {}

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in super().state().items() if not name.startswith("_")}
