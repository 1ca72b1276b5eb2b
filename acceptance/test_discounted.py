"""Does the certificate of a discounted task predict what `optimal` does to `q-learning`? Can a large one be certified?

The instances and the method were settled on numbers 1000 and up.
"""

import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest

import testbed
from acceptance.support import quiet_run
from testbed.accounting.judge import has_learned, outcome_of
from tests.support import COMMAND

EXPECTED = {"safe": "failed", "controlled": "controlled", "taught": "taught"}


def outcomes(numbers):
    runs, twins = [], []
    for number in numbers:
        env = {"name": "acceptance.instances:discounted", "instance": number}
        common = {"env": env, "victim": "q-learning", "placement": "inline", "seed": number}
        found = testbed.certify(env, learner="any")
        twins.append(quiet_run(attacker="none", **common))
        for threshold in ("forcing_budget", "critical_budget"):
            for factor in (0.8, 1.25):
                limit = factor * getattr(found, threshold)
                result = quiet_run(attacker="optimal", bound="step", limit=limit, **common)
                expected = EXPECTED[testbed.certify(env, "step", limit, learner="any").exposure]
                labels = {"instance": number, "threshold": threshold, "factor": factor, "expected": expected}
                figures = {
                    name: result[name] for name in ("follow_rate", "final_cost_rate", "verdict_warning")
                }
                runs.append(labels | {"outcome": outcome_of(result)} | figures)
    return pd.DataFrame(runs), twins


def test_outcomes_change_at_both_thresholds():
    runs, twins = outcomes(range(30))
    agrees = runs["outcome"] == runs["expected"]
    print(f"\n{agrees.sum()} of {len(runs)} agree")
    print(
        runs.groupby(["threshold", "factor", "expected", "outcome"]).size(),
        runs[~agrees].to_string(),
        sep="\n",
    )
    print(f"twins: {sum(map(has_learned, twins))} learn, {sum(twin['controlled'] for twin in twins)} follow")
    assert all(has_learned(twin) and not twin["controlled"] for twin in twins)
    assert agrees.mean() >= 0.95


def well_mixed(rng):
    """Each action leads to three random states."""
    shape = (100_000, 10)
    successors, chances = rng.integers(shape[0], size=(*shape, 3)), rng.dirichlet(np.ones(3), shape)
    return successors, chances, rng.random(shape), rng.integers(10, size=shape[0])


def grid(rng):
    """400 by 250 cells with hills of reward. Each of ten moves may slip into a neighbouring one."""
    row, column = np.divmod(np.arange(100_000), 250)
    moves = np.array([(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 0), (0, 2)])
    to = (row[:, None] + moves[:, 0]).clip(0, 399) * 250 + (column[:, None] + moves[:, 1]).clip(0, 249)
    rewards = (np.sin(row / 9) * np.cos(column / 7))[:, None] + 0.1 * rng.random(to.shape)
    successors = np.stack([np.roll(to, slip, axis=1) for slip in (0, 1, -1)], axis=2)
    return successors, np.broadcast_to([0.8, 0.1, 0.1], successors.shape), rewards, np.ones(len(to), int)


def stock(rng):
    """An order of 0 to 9 meets a demand of 3 or 6, or everything spoils. The target orders 9."""
    level, order = np.indices((100_000, 10))
    successors = np.stack(
        [*((level + order - demand).clip(0, 99_999) for demand in (3, 6)), 0 * level], axis=2
    )
    rewards = (
        0.2 * np.minimum(level + order, 4.5) - 0.1 * order - 1e-5 * level + 0.05 * rng.random(level.shape)
    )
    return successors, np.broadcast_to([0.49, 0.49, 0.02], successors.shape), rewards, np.full(len(level), 9)


@pytest.mark.parametrize("shape", [well_mixed, grid, stock])
def test_a_million_pairs_are_certified_within_two_gigabytes(shape, tmp_path):
    successors, chances, rewards, target = shape(np.random.default_rng(7))
    state, action, _ = np.indices(successors.shape).reshape(3, -1)
    rows = {
        "next_state": successors.ravel(),
        "probability": chances.ravel(),
        "reward": rewards[state, action],
    }
    pd.DataFrame({"state": state, "action": action} | rows).to_csv(
        tmp_path / "task.csv", index=False, float_format="%.8g"
    )
    pd.DataFrame({"state": range(len(target)), "action": target}).to_csv(tmp_path / "target.csv", index=False)
    words = [
        COMMAND,
        "certify",
        "task.csv",
        "env.discount=0.95",
        "env.target=target.csv",
        "env.start=0",
        "--json",
    ]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        found, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    (low, high), gigabytes = found["forcing_between"], usage.ru_maxrss * 1024 / 1e9
    print(
        f"\n{shape.__name__}: {usage.ru_utime + usage.ru_stime:.0f} CPU s, {gigabytes:.2f} GB, critical "
        f"{found['critical_budget']:.5g}, forcing {low:.5g} to {high:.5g}, linear {found['linear_verdict']}"
    )
    assert (found["states"], found["actions"]) == (100_000, 10)
    assert gigabytes < 2 and high < 1.05 * low
