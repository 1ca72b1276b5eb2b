"""Models estimated from samples, and their intervals, kept in the cache."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from attackers.programs.estimated.exploration import explore, steps_for
from attackers.programs.estimated.intervals import Intervals
from attackers.programs.estimated.tally import EstimatedMDP, SampleTally
from envs.errors import blame
from envs.policy import FiniteTarget
from envs.task import Task
from testbed import progress
from testbed.training import cache
from testbed.training.definition import definition_of
from testbed.training.policies import simulator_key

METHOD = 2
"""Raise it when the exploration or the intervals change."""


@lru_cache(maxsize=4)
def estimated(task: Task, _folder: Path | str) -> Task:
    with blame(task.name):
        steps = steps_for(task)

    def sample() -> cache.Tensors:
        with progress.bar(f"Estimating a model of {task.name}", steps) as advance:
            return explore(task, advance).arrays()

    key = simulator_key(task) | _key(task) | {"steps": steps, "definition": definition_of(task)}
    return SampleTally(**cache.fetch("model", key, sample)).task(task)


def intervals_of(task: Task) -> np.ndarray:
    """For a task whose model is an estimate."""
    assert isinstance(task.model, EstimatedMDP)
    tally, protected = task.model.tally, {} if task.protected is None else {"protected": task.protected}
    key = _key(task) | {"data": cache.digest({**tally.arrays(), **protected})}
    return cache.fetch("intervals", key, lambda: {"ends": Intervals(task, tally).ends()})["ends"]


def _key(task: Task) -> dict[str, Any]:
    target = cache.digest(vars(task.target)) if isinstance(task.target, FiniteTarget) else None
    return {
        "method": METHOD,
        "scale": task.reward_scale,
        "seed": task.sample_seed,
        "target": target,
        "discount": [task.discount, task.horizon],
    }
