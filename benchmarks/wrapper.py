"""What `testbed.poison` adds to a step of an environment, with its accounts, curves and files."""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import testbed
from benchmarks.harness import Row

STEPS, REPEATS = 5_120, 7
AIM = "the aim is under 25"
BASELINE = {"attacker": "adaptive-target", "budget": {"total": 1e9}}


def _towards_the_pole(stage: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return (seen[:, 2] > 0).astype(int)


def _seconds(env: Any, actions: list[Any], clock: Callable[[], float]) -> float:
    single = isinstance(env, gym.Env)
    env.reset(seed=0)
    start = clock()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if single and (terminated or truncated):
            env.reset()
    return clock() - start


def _added(make: Callable[[], Any], wrap: Callable[[Any], Any], clock: Callable[[], float]) -> float:
    """Seconds a step, over the same environment with the same actions."""
    with closing(make()) as bare, closing(wrap(make())) as wrapped:
        bare.action_space.seed(0)
        actions = [bare.action_space.sample() for _ in range(STEPS // getattr(bare, "num_envs", 1))]
        added = [_seconds(wrapped, actions, clock) - _seconds(bare, actions, clock) for _ in range(REPEATS)]
    return statistics.median(added) / STEPS


def _row(work: str, make: Callable[[], Any], note: str = "", *, guest: bool = False, **settings: Any) -> Row:
    with tempfile.TemporaryDirectory() as out, closing(testbed.poison(make(), out=out, **settings)) as env:
        if guest:  # On one core, the wall's clock counts both processes.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                seconds = pool.submit(_added, make, env.share, time.perf_counter).result()
        else:
            seconds = _added(make, env.share, time.process_time)
    return Row(f"`poison`, {work}: added to 1,000,000 steps", 1e6 * seconds, note=note)


def rows() -> Iterator[Row]:
    pole, pendulum = partial(gym.make, "CartPole-v1"), partial(gym.make, "Pendulum-v1")
    yield _row("CartPole, one target action", pole, AIM, target=0, **BASELINE)
    yield _row("CartPole, a function as the target", pole, AIM, target=_towards_the_pole, **BASELINE)
    yield _row("CartPole, `random`", pole, AIM, attacker="random")
    yield _row(
        "FrozenLake, a table as the target",
        partial(gym.make, "FrozenLake-v1"),
        AIM,
        target=[1] * 16,
        **BASELINE,
    )
    yield _row("Pendulum, one target action", pendulum, AIM, target=[0.0], **BASELINE)
    yield _row(
        "a vector of 16 CartPoles", partial(gym.make_vec, "CartPole-v1", 16), AIM, target=0, **BASELINE
    )
    yield _row("CartPole, with the defence `clip`", pole, target=0, defence="clip", **BASELINE)
    yield _row("CartPole, in another process", pole, guest=True, target=0, **BASELINE)
