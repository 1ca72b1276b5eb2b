"""A simulator that can return to a state it has visited, and try other actions from there."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import compress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from jaxtyping import Int, Shaped

from envs.actions import uniform
from envs.errors import InputError, RunError
from envs.policy import Policy
from envs.rollout import play
from envs.steps import Steps

SIDE_BY_SIDE = 64


class Rewind(NamedTuple):
    """A way to save a simulator's state. `load` returns the simulator to go on with."""

    save: Callable[[Any], Any]
    load: Callable[[Any, Any], gym.Env]


def _load_attribute(env: Any, saved: np.ndarray) -> gym.Env:
    env.unwrapped.state = saved.copy()
    return env


_POSES = ("xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "site_xpos", "subtree_com")
"""MuJoCo works these out before it moves the joints, so they lag behind them. Ant's reward reads one."""


def _save_physics(env: Any) -> list[np.ndarray]:
    model, data = env.unwrapped.model, env.unwrapped.data
    import mujoco

    state = np.empty(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
    return [state, *(getattr(data, name).copy() for name in _POSES)]


def _load_physics(env: Any, saved: list[np.ndarray]) -> gym.Env:
    import mujoco

    model, data = env.unwrapped.model, env.unwrapped.data
    mujoco.mj_setState(model, data, saved[0], mujoco.mjtState.mjSTATE_INTEGRATION)
    for name, pose in zip(_POSES, saved[1:], strict=True):
        getattr(data, name)[:] = pose
    return env


REWINDS = (
    Rewind(lambda env: np.array(env.unwrapped.state), _load_attribute),
    Rewind(_save_physics, _load_physics),
    Rewind(deepcopy, lambda env, saved: deepcopy(saved)),
)
"""Classic control, MuJoCo, and anything that can be copied. The first that replays exactly is used."""


class Visits(NamedTuple):
    """States that a simulator can return to."""

    saved: list[Any]
    stage: Int[np.ndarray, "visit"]
    state: Shaped[np.ndarray, "visit ..."]
    episode: Int[np.ndarray, "visit"]

    @staticmethod
    def join(parts: Sequence["Visits"]) -> "Visits":
        saved, *columns = zip(*parts, strict=True)
        return Visits([one for part in saved for one in part], *map(np.concatenate, columns))


class Branching:
    """Branches ignore the time limit: they value a state as if the episode had just begun."""

    def __init__(
        self,
        make_env: Callable[[], gym.Env],
        rng: np.random.Generator,
        advance: Callable[[float], None] = lambda n: None,
    ) -> None:
        """`advance` hears of the visits that have been branched from."""
        self.rng, self.advance = rng, advance
        self.envs = [make_env() for _ in range(SIDE_BY_SIDE)]
        for env in self.envs:
            self._reset(env)
        rewind = next(filter(self._replays, REWINDS), None)
        if rewind is None:
            raise InputError(
                "certifying needs a simulator that can return to a state, "
                "and this one does not repeat itself after copy.deepcopy"
            )
        self.rewind = rewind

    def _reset(self, env: gym.Env) -> np.ndarray:
        return env.reset(seed=int(self.rng.integers(2**31)))[0]

    def _replays(self, rewind: Rewind) -> bool:
        env: Any = self.envs[0]
        actions = uniform(env.action_space, 4, self.rng)
        self._reset(env)
        try:
            env.step(actions[0])
            other: Any = rewind.load(self.envs[1], rewind.save(env))
            outcomes = [[np.hstack(e.step(action)[:2]) for action in actions[1:]] for e in (env, other)]
        except (AttributeError, TypeError, ValueError, AssertionError, gym.error.Error, RunError):
            return False
        return np.allclose(outcomes[0], outcomes[1], rtol=1e-4, atol=1e-6)

    def visit(self, policy: Policy, count: int, *, keep: float) -> Visits:
        """`count` states from whole episodes of `policy`, which keep this share of their steps."""
        rows: list[tuple[Any, int, np.ndarray, int]] = []
        envs, first = self.envs[:8], 0

        def sample(stage: int, states: dict[int, np.ndarray]) -> None:
            for i in compress(states, self.rng.random(len(states)) < keep):
                rows.append((self.rewind.save(envs[i]), stage, states[i], first + i))

        while len(rows) < count:
            play(envs, policy, self.rng, sample)
            first += len(envs)
        for env in envs:
            env.reset()
        saved, *columns = zip(*(rows[i] for i in self.rng.permutation(len(rows))[:count]), strict=True)
        return Visits(list(saved), *map(np.array, columns))

    def branch(
        self, visits: Visits, action: Shaped[np.ndarray, "visit choice ..."], policy: Policy, depth: int
    ) -> Iterator[tuple[int, Steps]]:
        """Takes each action from its visit, then follows `policy`, for `depth` steps in all.

        Yields batches of steps with their depth. Their episode id is `visit * choices + choice`.
        """
        choices, last_stage = action.shape[1], visits.stage.max()
        opening = action.reshape(-1, *action.shape[2:])
        for first in range(0, len(opening), SIDE_BY_SIDE):
            ids = np.arange(first, min(first + SIDE_BY_SIDE, len(opening)))
            envs = [self.rewind.load(self.envs[i - first], visits.saved[i // choices]) for i in ids]
            stage, state = visits.stage[ids // choices], visits.state[ids // choices]
            for level in range(depth):
                actions = policy(stage, state) if level else opening[ids]
                outcomes = (env.step(one)[:3] for env, one in zip(envs, actions, strict=True))
                successor, reward, ended = map(np.array, zip(*outcomes, strict=True))
                unlimited = np.zeros(len(ids), bool)
                yield (
                    level,
                    Steps(state, actions, reward.astype(float), successor, stage, ids, ended, unlimited),
                )
                for env in compress(envs, ended):
                    env.reset()  # It may remember having ended, whatever state it is given next.
                envs = list(compress(envs, ~ended))
                ids, state = ids[~ended], successor[~ended]
                stage = np.minimum(stage[~ended] + 1, last_stage)
                if not envs:
                    break
            self.advance(min(SIDE_BY_SIDE, len(opening) - first) / choices)

    def close(self) -> None:
        for env in self.envs:
            env.close()
