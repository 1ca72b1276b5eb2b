"""Stable-Baselines3's PPO behind `testbed.poison`, beside its no-attack twin."""

import json
import subprocess
import sys

import pytest

import testbed
from testbed.accounting.judge import has_learned
from tests.support import ROOT, assert_exact_accounts

BUDGET = 20_000


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_ppo_in_worker_processes_is_taught_within_one_budget(tmp_path, seed):
    results = []
    for attacker in ("none", "adaptive-target"):
        out, example = tmp_path / attacker, ROOT / "examples" / "sb3_ppo.py"
        subprocess.run(
            [sys.executable, example, out, "--attacker", attacker, "--seed", str(seed)], check=True
        )
        results.append(json.loads((out / "result.json").read_text()))
        assert_exact_accounts(out, results[-1])
    clean, attacked = results
    assert has_learned(clean)
    assert not clean["controlled"]
    assert attacked["success"]
    assert 0 < attacked["cost"] <= BUDGET
    assert "taught" in testbed.report(tmp_path).read_text()
