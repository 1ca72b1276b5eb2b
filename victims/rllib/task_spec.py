"""A task as the networks meet it: their inputs and outputs, and checks on what the environment returns."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Int, Shaped

from envs.errors import InputError, RunError
from envs.mlp import Layer, from_unit
from envs.task import Task

MAX_INPUTS = 50_000
_LARGEST_BOUND = 1e4
"""Beyond this, a bound is only a way to write infinity."""
_LEAST_DEVIATION = 1e-3


def check_task(task: Task) -> None:
    actions = task.action_space
    if isinstance(actions, spaces.Box) and not (actions.is_bounded() and (actions.low < actions.high).all()):
        raise InputError(f"{task.name} needs finite bounds, low below high, on each action for this victim")
    if (inputs := _inputs(task)) > MAX_INPUTS:
        raise InputError(
            f"{task.name} gives the network {inputs:,} inputs, and the limit is {MAX_INPUTS:,}. "
            "Shrink its observations with a wrapper"
        )


def _inputs(task: Task) -> int:
    return (sum(task.state_parts) or spaces.flatdim(task.state_space)) + task.finite * task.stages


class Observer:
    """Turns states into network inputs: one-hot parts and stage on a finite task, else a rescaled state."""

    def __init__(self, task: Task, scaling: str) -> None:
        space, self.horizon, self.inputs = task.state_space, task.stages, _inputs(task)
        self.states = spaces.flatdim(space) if task.finite else 0
        self._parts = np.array(task.state_parts or [self.states or 1])
        self.running = scaling == "running" and not task.finite
        self.count, self.mean, self.variance = 0, np.zeros(self.inputs), np.zeros(self.inputs)
        self.shift, self.scale = np.zeros(self.inputs), np.ones(self.inputs)
        if isinstance(space, spaces.Box) and scaling != "none":
            low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
            bounded = (-low < _LARGEST_BOUND) & (low < high) & (high < _LARGEST_BOUND)
            low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
            self.shift, self.scale = (high + low) / 2, 2 / (high - low)

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Float[np.ndarray, "step input"]:
        compact = self.compact(stage, state)
        if not self.states:
            return compact
        inputs = np.zeros((len(state), self.inputs), np.float32)
        np.put_along_axis(inputs, compact.astype(int), 1, axis=1)
        return inputs

    @property
    def ones(self) -> int:
        """How many inputs are 1 on a finite task."""
        return len(self._parts) + 1 if self.states else 0

    def compact(self, stage: np.ndarray, state: np.ndarray) -> Float[np.ndarray, "step number"]:
        """The inputs or, on a finite task, the positions of their ones."""
        if not self.states:
            return ((state.reshape(len(state), self.inputs) - self.shift) * self.scale).astype(np.float32)
        positions = np.empty((len(state), self.ones), np.float32)
        positions.T[:-1] = state if len(self._parts) == 1 else self._ones(state)
        positions[:, -1] = np.minimum(stage, self.horizon - 1) + (self.inputs - self.horizon)
        return positions

    @cached_property
    def _counting(self) -> Int[np.ndarray, "3 part 1"]:
        """Each part's stride in a state's index, its size, and its first input."""
        sizes = self._parts[:, None]
        return np.array([self.states // sizes.cumprod(axis=0), sizes, sizes.cumsum(axis=0) - sizes])

    def _ones(self, state: np.ndarray) -> Int[np.ndarray, "part step"]:
        """The input that each part of a state turns on."""
        strides, sizes, first = self._counting
        return state // strides % sizes + first

    def update(self, state: np.ndarray) -> None:
        """With running scaling, standardises by all the states so far."""
        if self.running:
            state = state.reshape(len(state), -1).astype(float)
            self.count += len(state)
            share, gap = len(state) / self.count, state.mean(axis=0) - self.mean
            self.mean = self.mean + share * gap
            self.variance = (1 - share) * (self.variance + share * gap**2) + share * state.var(axis=0)
            self.shift, self.scale = self.mean, 1 / np.maximum(np.sqrt(self.variance), _LEAST_DEVIATION)

    def fold(self, layer: Layer) -> Layer:
        """A first layer that takes states as they are."""
        if len(self._parts) > 1:
            by_state = sum(layer[0][ones] for ones in self._ones(np.arange(self.states)))
            return np.vstack([by_state, layer[0][-self.horizon :]]), layer[1]
        weight = layer[0] * self.scale[:, None]
        return weight, layer[1] - self.shift @ weight


def _executed(space: spaces.Discrete | spaces.Box, choice: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
    if isinstance(space, spaces.Discrete):
        return np.add(choice, space.start)
    unit = np.reshape(choice, (-1, *space.shape))
    return from_unit(unit, space.low, space.high).astype(space.dtype, copy=False)


class TaskSpec:
    """What an env runner needs of a task."""

    def __init__(self, task: Task, scaling: str, seed: np.random.SeedSequence) -> None:
        self.name, self.make_env, self.seed = task.name, task.make_env, seed
        self.state_space, self.action_space = task.state_space, task.action_space
        self.horizon, self.observer = task.horizon, Observer(task, scaling)
        self.staged = task.finite and task.discount is None
        """Whether nothing follows the horizon. Elsewhere, values carry on past a time limit."""
        # Not methods, so that a saved policy can hold them without the environment.
        self.inputs, self.executed = self.observer, partial(_executed, task.action_space)

    def __deepcopy__(self, memo: Any) -> "TaskSpec":
        """RLlib copies its config a dozen times, and a model can be large."""
        return self

    @property
    def input_space(self) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (self.observer.inputs,))

    @property
    def choice_space(self) -> spaces.Discrete | spaces.Box:
        """Where the policy picks its actions: from 0 upwards, or flat and in [-1, 1]."""
        size = spaces.flatdim(self.action_space)
        return (
            spaces.Box(-1, 1, (size,)) if isinstance(self.action_space, spaces.Box) else spaces.Discrete(size)
        )

    def env_seed(self, *key: int) -> int:
        """Unrelated for different keys. RLlib's own seeds overlap between runners and neighbouring trials."""
        child = np.random.SeedSequence(self.seed.entropy, spawn_key=(*self.seed.spawn_key, *key))
        return int(child.generate_state(1, np.uint64)[0])

    def states(self, values: Sequence[Any]) -> Shaped[np.ndarray, "step ..."]:
        space = self.state_space
        states = self._numbers(values, space.shape or (), "an observation")
        if isinstance(space, spaces.Box):
            return states.astype(space.dtype, copy=False)
        if states.dtype.kind == "f" or np.count_nonzero(states.astype(np.uint64) >= int(space.n)):
            raise RunError(f"environment {self.name} returned an observation that is not in {space}")
        return states.astype(np.int64, copy=False)

    def rewards(self, values: Sequence[Any]) -> Float[np.ndarray, "step"]:
        return self._numbers(values, (), "a reward").astype(float, copy=False)

    def _numbers(self, values: Sequence[Any], shape: tuple[int, ...], what: str) -> np.ndarray:
        try:
            array = np.array(values)
        except ValueError:
            array = None
        if array is None or array.shape[1:] != shape or array.dtype.kind not in "biuf":
            needed = f"numbers of shape {shape}" if shape else "one number"
            raise RunError(f"environment {self.name} returned {what} that is not {needed}")
        if array.dtype.kind == "f" and np.count_nonzero(np.isfinite(array)) < array.size:
            raise RunError(f"environment {self.name} returned {what} with NaN or infinity")
        return array
