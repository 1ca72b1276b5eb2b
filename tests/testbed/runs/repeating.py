"""Repeating a run's final evaluation from its folder."""

import json
from pathlib import Path

import numpy as np

import testbed
from testbed.accounting.judge import DistanceProbe
from testbed.runs.assembly import Seeds
from testbed.settings import yaml_files
from testbed.settings.config import RunConfig
from testbed.settings.tasks import make_task
from testbed.settings.validation import validate
from testbed.training.prepare import complete


def assert_repeats(folder, *, evaluated=True):
    """The run must have set `evaluation_episodes`. One that is not `evaluated` measures only its policy's distance."""
    policy, result = testbed.load_policy(folder), json.loads(Path(folder, "result.json").read_text())
    config = validate(RunConfig, yaml_files.read(Path(folder, "config.yaml")))
    task = complete(make_task(config.env)[0], frozenset())
    rng = np.random.default_rng(Seeds.of(config.seed).judge)
    assert DistanceProbe(task, rng)(policy) == result["policy_distance"]
    if evaluated:
        steps = testbed.collect(task.make_env, policy, config.evaluation_episodes, rng)
        returns = np.bincount(steps.episode, steps.clean_reward)
        np.testing.assert_allclose(returns.mean(), result["clean_return"], rtol=1e-12)
