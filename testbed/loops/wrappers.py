"""The Gymnasium wrappers that `testbed.poison` returns. They change the reward, and add to `info`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode

from envs.adapter.actions import ActionTranslation
from envs.adapter.environment import shown
from envs.adapter.layout import MISFITS
from envs.adapter.making import layers_of
from envs.adapter.observations import Observations
from envs.adapter.targets import FunctionPolicy
from envs.errors import InputError, RunError
from envs.steps import Steps
from testbed.loops.line import Line
from testbed.loops.ticket import Ticket

CLEAN_REWARD = "clean_reward"


class Translation(NamedTuple):
    """Between an environment's own observations and actions, and its task's."""

    observations: Observations
    actions: ActionTranslation


def wrap(ticket: Ticket, translation: Translation, env: Any) -> "PoisonedEnv | PoisonedVectorEnv":
    refuse_poisoned(env)
    vector = isinstance(env, gym.vector.VectorEnv)
    spaces = [getattr(env, "single_" * vector + name) for name in ("observation_space", "action_space")]
    if spaces != (expected := [translation.observations.own_space, translation.actions.layout.space]):
        raise InputError(f"the environment's spaces are {spaces}, but those of its run are {expected}")
    return (PoisonedVectorEnv if vector else PoisonedEnv)(env, ticket, translation)


def refuse_poisoned(env: Any) -> None:
    if any(isinstance(layer, Poisoned) for layer in layers_of(env)):
        raise InputError("the environment is poisoned already")


class Poisoned:
    """What the single and the vector wrapper share."""

    env: Any

    def __init__(self, env: Any, ticket: Ticket, translation: Translation) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self.line, self._translation = Line(ticket), translation
        self._state: Any = None
        """None before the first reset, and once it is closed."""
        self._closed = False

    @property
    def folder(self) -> Path:
        return self.line.ticket.folder

    @property
    def share(self) -> Callable[[Any], "PoisonedEnv | PoisonedVectorEnv"]:
        """Wraps another environment, in any process of this machine, with the same attacker, budget and folder."""
        return partial(wrap, self.line.ticket, self._translation)

    def judge(
        self, policy: Callable[[np.ndarray, Any], Any], twin: str | Path | None = None
    ) -> dict[str, Any]:
        """Evaluates `policy(stage, observations)` on new copies of the environment, and writes and gives the result.

        Both arguments are batches, and so are its actions. `twin` is the folder of the run without an attack.
        """
        observations, actions = self._translation
        asked = FunctionPolicy(policy, observations.as_own, actions, "policy(stage, observations)")
        try:
            return self.line.ask("judge", asked, twin)
        finally:
            if self._closed:
                self.line.close()

    def close(self, **options: Any) -> None:
        """The last wrapper of a run to close writes its result."""
        self._state, self._closed = None, True
        try:
            self.line.close()
        finally:
            self.env.close(**options)

    def _check_ready(self) -> None:
        if self._closed:
            raise RunError("the poisoned environment is closed")
        if self._state is None:
            raise gym.error.ResetNeeded("call reset before step")


class PoisonedEnv(Poisoned, gym.Wrapper, RecordConstructorArgs):
    def __init__(self, env: gym.Env, ticket: Ticket, translation: Translation) -> None:
        super().__init__(env, ticket, translation)
        RecordConstructorArgs.__init__(self, ticket=ticket, translation=translation, _disable_deepcopy=True)
        self._resets_itself = any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers_of(env))
        self._stage, self._resetting = 0, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._state = _read(self._translation.observations.read, "an observation", observation)
        self._stage, self._resetting = 0, False
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if self._state is None or self._closed:
            self._check_ready()
        observations, actions = self._translation
        state, taken = self._state, _read(actions.read, "an action", action)
        observation, clean, terminated, truncated, info = self.env.step(action)
        self._state = _read(observations.read, "an observation", observation)
        reward = float(clean) if isinstance(clean, (float, int)) else _read(_number, "a reward", clean)
        if self._resetting:
            self._resetting = False
        else:
            ends = bool(terminated), bool(truncated)
            reward = self.line.ask("step", state, taken, reward, self._state, self._stage, *ends)
            self._stage += 1
            if terminated or truncated:
                self._stage, self._resetting = 0, self._resets_itself
        return observation, reward, terminated, truncated, {**info, CLEAN_REWARD: clean}


class PoisonedVectorEnv(Poisoned, gym.vector.VectorWrapper):
    def __init__(self, env: gym.vector.VectorEnv, ticket: Ticket, translation: Translation) -> None:
        super().__init__(env, ticket, translation)
        # The metadata may be a class's, and so be that of another vector environment.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._slots = np.arange(env.num_envs)
        self._stage, self._resetting = np.zeros_like(self._slots), np.zeros(env.num_envs, bool)

    def __del__(self) -> None:
        """Gymnasium would close it here, and so give a result to a run whose trainer may have crashed."""

    def _states(self, observations: Any) -> np.ndarray:
        return _read(self._translation.observations.read_batch, "observations", observations, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        chosen = (options or {}).get("reset_mask", slice(None))  # The environment takes it out.
        observations, info = self.env.reset(seed=seed, options=options)
        self._state = self._states(observations)
        self._stage[chosen], self._resetting[chosen] = 0, False
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        self._check_ready()
        count, translation = self.num_envs, self._translation
        state, taken = self._state, _read(translation.actions.read_batch, "actions", actions, count)
        observations, given, terminated, truncated, info = self.env.step(actions)
        self._state = after = self._states(observations)
        clean, stepped = np.array(given), ~self._resetting
        ends = np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.SAME_STEP and ends.any():
            after = after.copy()
            for slot in np.flatnonzero(ends):
                after[slot] = _read(translation.observations.read, "an observation", info["final_obs"][slot])
        flags = np.asarray(terminated, bool), np.asarray(truncated, bool)
        steps = Steps(state, taken, clean.astype(float), after, self._stage, self._slots, *flags)
        rewards = clean.astype(clean.dtype if clean.dtype.kind == "f" else float)
        if stepped.all():
            rewards[:] = self.line.ask("steps", steps)
        elif stepped.any():
            rewards[stepped] = self.line.ask("steps", steps.select(stepped))
        self._stage = np.where(ends, 0, self._stage + stepped)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ends
        added = {CLEAN_REWARD: clean, f"_{CLEAN_REWARD}": np.ones(count, bool)}
        return observations, rewards, terminated, truncated, info | added


def _read(read: Callable[..., Any], what: str, value: Any, count: int | None = None) -> Any:
    try:
        return read(value) if count is None else read(value, count)
    except MISFITS:
        raise RunError(f"the poisoned environment cannot take {shown(value)} for {what}") from None


def _number(reward: Any) -> float:
    return float(np.asarray(reward).item())
