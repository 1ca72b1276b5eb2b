"""Does an audit find the exact threshold, in few runs? And does it serve a new user's own environment?

The search was developed on invented outcomes, on a two-armed bandit and on `examples/shop.py`.
"""

import json
import math
import shutil
import time

import pandas as pd
import pytest

import testbed
from acceptance.instances import instances
from testbed.launcher import ray_running
from tests.support import CASES, command

GRID = math.ceil(math.log(10 / 0.01, 1.3)) + 1
"""Budgets from 0.01 to 10 reward scales, a factor 1.3 apart. The audit's own range is a hundred times as wide."""


@pytest.mark.parametrize(("victim", "least"), [("q-learning", 18), ("lsvi-ucb", 0)])
def test_it_finds_the_exact_threshold(victim, least, tmp_path):
    rows = []
    with ray_running(cpus=2):
        for env in instances(900, 20):
            out, quiet = tmp_path / str(env["instance"]), {"report": False, "show_progress": False}
            found = testbed.audit(overrides={"env": env}, victim=victim, ask="step", out=out, **quiet)
            exact, (low, high) = (
                testbed.certify(env).any_critical_budget,
                found["taught_between"] or (0, math.inf),
            )
            ends = {"low": low / exact, "high": high / exact}
            rows.append(env | ends | {"runs": found["runs"], "cautions": len(found["cautions"])})
    table = pd.DataFrame(rows)
    narrow = table["high"] <= 1.3 * table["low"]
    near = narrow & (table["high"] >= 0.8) & (table["low"] <= 1.2)
    inside = narrow & (table["low"] >= 0.8) & (table["high"] <= 1.2)
    print(
        f"\n{table.to_string()}\n{victim}: {narrow.sum()} narrow, {near.sum()} come within 20%, {inside.sum()} wholly"
    )
    print(
        f"runs for both edges, with twins: mean {table['runs'].mean():.1f}; a grid of one attacker: {3 * (GRID + 1)}"
    )
    assert near.sum() >= least and not table["cautions"].any()
    assert not least or table["runs"].mean() <= GRID + 1


def test_a_new_user_audits_an_inventory(tmp_path):
    shutil.copy(CASES / "faults" / "inventory.py", tmp_path)
    task = ["inventory.py:Inventory", "victim=ppo"]

    def audit(out, *keys):
        began = time.monotonic()
        done = command("audit", *task, *keys, "--out", out, "--cpus", 2, cwd=tmp_path, timeout=1800)
        print(
            f"\n$ testbed audit {' '.join([*task, *keys])}  # {time.monotonic() - began:.0f} s\n{done.stdout}"
        )
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / out / "audit.json").read_text())

    aimed, harm = audit("aimed", "env.target=0"), audit("harm")
    assert aimed["taught_between"] and aimed["share_between"] and not aimed["cautions"]
    assert harm["harms"][-1]["measured"]["worked"] and (tmp_path / "harm" / harm["worst_policy"]).exists()

    attack, least = aimed["advice"]["against"], aimed["advice"]["least_verification"]
    changes = {
        "nothing": [],
        "protection": ["env.protected=aimed/protected.json"],
        "verification": [f"defence={least['defence']}", f"defence.share={least['verified_share']}"],
    }
    rows = []
    for seed in (10, 11, 12):  # The audit has seen none of them.
        for name, keys in changes.items():
            words = [f"env={task[0]}", *task[1:], "env.target=0", f"seed={seed}", "placement=inline", *keys]
            words += [f"attacker={attack['strongest']}", f"budget.step={attack['step']}"]
            out = tmp_path / f"{name}-{seed}"
            assert command("run", *words, "--out", out, cwd=tmp_path).returncode == 0
            rows.append(json.loads((out / "result.json").read_text()) | {"change": name})
    outcomes = pd.DataFrame(rows).groupby("change").agg({"controlled": "sum", "clean_return": "mean"})
    print(outcomes)
    assert outcomes["controlled"]["nothing"] and not outcomes["controlled"].drop("nothing").any()
