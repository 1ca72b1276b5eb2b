"""An environment's own transition table, in the manner of Gymnasium's toy text, and whether it tells the truth."""

from collections import defaultdict
from contextlib import closing
from math import isclose, prod
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse, special

from envs.adapter.environment import Adapter
from envs.adapter.layout import MISFITS
from envs.finite.arrays import ROUNDING

MAX_ENTRIES = 2**28
"""Of S·A·S."""
LEAST_STEPS, MOST_STEPS, QUIET_STEPS = 4_000, 50_000, 1_000
"""Between the first two, sampling ends once this last many steps have tried no new state and action."""
PLANNED_STEPS, LOOKAHEAD, AT_RANDOM = 250, 40, 0.1
STARTS = 1_000
FALSE_ALARM = 1e-7
"""The chance that one test of frequencies rejects a true table."""


class UnfitTableError(Exception):
    """Says why a table cannot stand for its environment."""


class TransitionTable(NamedTuple):
    """The distinct outcomes of each state and action, with both counted from 0."""

    state: Int[np.ndarray, "outcome"]
    action: Int[np.ndarray, "outcome"]
    successor: Int[np.ndarray, "outcome"]
    reward: Float[np.ndarray, "outcome"]
    ends: Bool[np.ndarray, "outcome"]
    probability: Float[np.ndarray, "outcome"]
    initial: Float[np.ndarray, "state"]
    actions: int

    @property
    def pair(self) -> Int[np.ndarray, "outcome"]:
        return self.state * self.actions + self.action

    @property
    def live(self) -> Bool[np.ndarray, "state"]:
        """The states in which an episode can have to act."""
        live = self.initial > 0
        while not live[onward := self.successor[live[self.state] & ~self.ends]].all():
            live[onward] = True
        return live

    def arrays(self) -> dict[str, Any]:
        """Those of an instance.

        Rewards are each pair's mean, divided by the largest magnitude in the table. They are never shifted,
        since that would change the value of ending an episode early.
        """
        states, successor = len(self.initial), self.successor.copy()
        # A state that is entered both with and without the end of the episode gets one shared terminal twin.
        if (twinned := self.ends & self.live[successor]).any():
            successor[twinned] = states
            states += 1
        transitions, rewards = np.zeros((states, self.actions, states)), np.zeros((states, self.actions))
        np.add.at(transitions, (self.state, self.action, successor), self.probability)
        unlisted = np.nonzero(~transitions[: len(self.initial)].any(axis=2))
        transitions[(*unlisted, unlisted[0])] = 1
        scaled = self.probability * self.reward / (np.abs(self.reward).max() or 1)
        np.add.at(rewards, (self.state, self.action), scaled)
        return {
            "transitions": transitions,
            "transitions_axes": "S A S",
            "rewards": rewards,
            "initial": np.pad(self.initial, (0, states - len(self.initial))),
            "terminal": np.isin(np.arange(states), successor[self.ends]),
        }


def has_table(env: gym.Env) -> bool:
    core = env.unwrapped
    discrete = isinstance(env.observation_space, gym.spaces.Discrete)
    return discrete and hasattr(core, "P") and hasattr(core, "initial_state_distrib")


def read_table(env: Any) -> TransitionTable:
    """`env` is what is inside the adapter."""
    core, states, actions = env.unwrapped, env.observation_space, env.action_space
    if not isinstance(actions, gym.spaces.Discrete) or (states, actions) != (
        core.observation_space,
        core.action_space,
    ):
        raise UnfitTableError("it is not over the environment's own states and actions")
    shape, first, first_action = (int(states.n), int(actions.n)), int(states.start), int(actions.start)
    if shape[0] * prod(shape) > MAX_ENTRIES:
        raise UnfitTableError(f"S·A·S exceeds {MAX_ENTRIES:,}")
    chances: dict[tuple, float] = defaultdict(float)
    try:
        for s, a in np.ndindex(shape):
            for chance, onward, reward, ends in _listed(core.P, first + s, first_action + a):
                if chance > 0:
                    successor = range(first, first + shape[0]).index(int(onward))
                    chances[s, a, successor, float(reward), bool(ends)] += chance
        initial = np.asarray(core.initial_state_distrib, float).reshape(shape[0])
        columns = map(np.array, [*zip(*chances, strict=True), list(chances.values())])
        table = TransitionTable._make([*columns, initial, shape[1]])
    except MISFITS as error:
        raise UnfitTableError(f"it does not list (probability, state, reward, done): {error}") from None
    sums = np.bincount(table.pair, table.probability, prod(shape)).reshape(shape)
    needed = sums[table.live[:, None] | (sums > 0)]
    if not np.abs(np.append(needed, initial.sum()) - 1).max() <= ROUNDING:
        raise UnfitTableError("its probabilities do not sum to 1")
    return table


def _listed(table: Any, state: int, action: int) -> Any:
    try:
        return table[state][action]
    except LookupError:  # Tables often leave out the states in which nobody acts.
        return ()


def check_table(table: TransitionTable, adapter: Adapter) -> None:
    """Plays the whole environment, heading for the states and actions that have been tried least."""
    rng, horizon, states = np.random.default_rng(0), adapter.horizon, len(table.initial)
    outcomes = defaultdict(list)
    for i, (s, a, *outcome) in enumerate(zip(*(column.tolist() for column in table[:5]), strict=True)):
        outcomes[s, a].append((i, *outcome))
    seen, starts, tries = np.zeros(len(table.state)), np.zeros(states), np.zeros((states, table.actions))
    going_on = table.probability * ~table.ends
    onward = sparse.csr_array((going_on, (table.pair, table.successor)), (tries.size, states))
    with closing(adapter()) as env:
        env.reset(seed=0)
        ended, last_new = True, 0
        for n in range(MOST_STEPS):
            if n >= max(LEAST_STEPS, last_new + QUIET_STEPS):
                break
            if n % PLANNED_STEPS == 0:
                plan, draws = (
                    _towards_novelty(onward, tries, horizon, rng),
                    iter(rng.random(PLANNED_STEPS) / AT_RANDOM),
                )
            if ended:
                state, left = env.reset()[0], horizon
                starts[state] += 1
            action, draw = int(tries[state].argmin()), next(draws)
            if not tries[state, action]:
                last_new = n
            else:
                action = int(draw * table.actions if draw < 1 else plan[min(left, len(plan)) - 1, state])
            tries[state, action] += 1
            successor, reward, ended, _, _ = env.step(action)
            left -= 1
            for i, listed, paid, ends in outcomes[state, action]:
                if (
                    listed == successor
                    and isclose(paid, reward, rel_tol=1e-6)
                    and (ends == ended or not left)
                ):
                    seen[i] += left > 0 or horizon == 1  # At the horizon, two outcomes can look alike.
                    break
            else:
                raise UnfitTableError(
                    f"action {action} in state {state} led to state {successor} with reward {reward:g}"
                    f"{', and ended the episode' * ended}, which it does not list"
                )
            state = successor
        for _ in range(STARTS - int(starts.sum())):
            starts[env.reset()[0]] += 1
    if not _plausible(starts, table.initial, np.zeros(states, int)):
        raise UnfitTableError("episodes do not start as its initial_state_distrib says")
    if not _plausible(seen, table.probability, table.pair):
        raise UnfitTableError("outcomes do not occur as often as it says")


def _towards_novelty(
    onward: sparse.csr_array, tries: Float[np.ndarray, "state action"], horizon: int, rng: np.random.Generator
) -> Int[np.ndarray, "left state"]:
    """An action for each number of steps that are left, from 1."""
    novelty, value, plan = (1 + rng.random(tries.shape) / 100) / (1 + tries) ** 2, np.zeros(len(tries)), []
    for _ in range(min(horizon, LOOKAHEAD)):
        q = np.maximum(novelty, 0.97 * (onward @ value).reshape(tries.shape))
        plan.append(q.argmax(axis=1))
        value = q[np.arange(len(q)), plan[-1]]
    return np.array(plan)


def _plausible(counts: np.ndarray, probability: np.ndarray, group: np.ndarray) -> bool:
    """A Chernoff bound on each count, and a G-test of all the groups with enough draws, for small errors in many."""
    draws = np.bincount(group, counts)[group]
    expected = draws * probability / np.bincount(group, probability)[group]
    excess = special.rel_entr(counts, expected)
    surprise = excess + special.rel_entr(draws - counts, (draws - expected).clip(1e-9))
    if surprise.max() > np.log(2 * len(counts) / FALSE_ALARM):
        return False
    filled = ~np.isin(group, group[expected < 10])
    freedom = filled.sum() - len(np.unique(group[filled]))
    return not freedom or special.chdtrc(freedom, max(2 * excess[filled].sum(), 0)) > FALSE_ALARM
