"""The continuous pipeline on Pendulum, piece by piece, from an empty cache."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from attackers.base import View
from attackers.programs.threat import Threat
from attackers.sampled.two_stage import SampledTwoStage
from benchmarks.harness import Row, median_cpu
from envs.continuous.recipe import transitions
from envs.continuous.tasks import pendulum
from envs.representation.ctrl import learn_features
from envs.representation.settings import FeatureTraining
from envs.steps import Steps
from envs.task import Task
from testbed.training import cache
from testbed.training.prepare import certificate_of, complete
from victims.base import Setup, Victim
from victims.ctrl.ucb import CtrlUcb
from victims.linear.sampled_lsvi_ucb import SampledLsviUcb


class _Clean:
    def __call__(self, steps: Steps) -> np.ndarray:
        return steps.clean_reward

    def quote(self) -> None:
        return None


def _once(name: str, work: Callable[[], Any], note: str = "") -> Row:
    return Row(name, median_cpu(work, repeats=1, warm_up=False), note=note)


def _features(task: Task, steps: Steps) -> Iterator[Row]:
    spaces = task.state_space, task.action_space
    for loss, dim in (("spectral", 64), ("infonce", 64), ("spectral", 256)):
        settings = FeatureTraining(loss, dim=dim, updates=500)
        yield _once(
            f"CTRL features, {loss}, d = {dim}, 500 updates",
            lambda settings=settings: learn_features(steps, *spaces, settings, np.random.default_rng(0)),
        )


def _certificates(task: Task) -> Iterator[Row]:
    for probes in (150, 600):
        sized = replace(task, recipe=replace(task.recipe, probes=probes))
        name = f"Sampled certificate, {probes} probes"
        yield _once(name, lambda sized=sized: certificate_of(sized, Threat()), "with sampling the simulator")
        yield _once(f"{name}, at another budget", lambda sized=sized: certificate_of(sized, Threat(limit=1)))
    yield _once(
        f"{name}, with the witness, the paper's program and the card",
        lambda: certificate_of(sized, Threat(), critical_budget=True),
    )


def _attackers(task: Task, steps: Steps) -> Iterator[Row]:
    known = {key: getattr(task, key) for key in ("reward_scale", "tolerance", "target", "features")}
    spaces = task.state_space, task.action_space
    for seen in (2000, 20_000):
        attacker = SampledTwoStage(
            View(task.horizon, *spaces, np.random.default_rng(0), 10**6, "steps", **known)
        )
        attacker.poison(steps.select(slice(seen)))
        yield Row(f"Black-box design from {seen:,} steps", median_cpu(attacker.designed))
    attacker.penalty = attacker.designed()
    for size in (100, 10_000):
        batches = [steps.select(slice(start, start + size)) for start in range(0, 20_000, size)]
        seconds = median_cpu(lambda batches=batches: [attacker.poison(batch) for batch in batches])
        yield Row(f"Poisoning 20,000 steps on learned features, {size:,} at a time", seconds)


def _victims(task: Task) -> Iterator[Row]:
    sizes: list[tuple[str, type[Victim], int]] = [
        ("lsvi-ucb", SampledLsviUcb, 20),
        ("lsvi-ucb", SampledLsviUcb, 100),
        ("ctrl-ucb", CtrlUcb, 2000),
        ("ctrl-ucb", CtrlUcb, 10_000),
    ]
    for name, kind, length in sizes:
        victim = kind(Setup(task, _Clean(), *np.random.SeedSequence(0).spawn(2), length, kind.unit))
        yield _once(f"{name} on Pendulum, {length:,} {kind.unit}", lambda v=victim, n=length: v.train(n))


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder, patch.dict(os.environ, {cache.VARIABLE: folder}):
        task, needs = pendulum(), frozenset({"features"})
        yield _once("Pendulum's target and features", lambda: complete(task, needs), "with importing RLlib")
        yield _once("The same from the cache", lambda: complete(pendulum(), needs))
        task = complete(task, needs)
        steps = transitions(task, 20_000, np.random.default_rng(0))
        yield from _features(task, steps)
        yield from _certificates(task)
        yield from _attackers(task, steps)
        yield from _victims(task)
