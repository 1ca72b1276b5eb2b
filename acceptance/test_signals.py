"""SIGTERM at ten random moments of a slow run and of a sweep. Each stops within seconds, and resumes exactly."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest

import testbed
from tests.support import COMMAND, assert_exact_accounts, command, files_of, wait_for

MOMENTS = 10
STARTING = (0, 3, 6)
"""These moments are counted from the command's start, and the others from when it is training."""
STOP_SECONDS = 10
PLUGIN = """
import os, time

class Slow:
    def __init__(self, view):
        self.target, self.rng = view.target, view.rng

    def poison(self, steps):
        time.sleep(0.05 * os.path.exists("slow"))
        distance = self.target.distance(steps.stage, steps.state, steps.action)
        return steps.clean_reward - self.rng.random(steps.size) * distance
"""
RUN = {"env": "linear-attackable", "attacker": "slow.py:Slow", "episodes": 30_000}
CONFIGS = {"run": RUN, "sweep": {"run": RUN, "seeds": 2}}


@pytest.mark.parametrize("name", CONFIGS)
def test_sigterm_at_random_moments(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.py").write_text(PLUGIN)
    (tmp_path / "config.yaml").write_text(json.dumps(CONFIGS[name]))
    (tmp_path / "slow").touch()
    out, rng, stops, rows = tmp_path / "out", np.random.default_rng(0), [], 0
    words = [name, "config.yaml", "--out", out, "--resume", "--cpus", "2"]
    for moment in range(MOMENTS):
        with subprocess.Popen(
            [COMMAND, *words], stderr=subprocess.PIPE, text=True, start_new_session=True
        ) as process:
            if moment not in STARTING:
                wait_for(lambda: any(out.rglob(".unsaved")))
            time.sleep(rng.uniform(1, 10) if moment in STARTING else rng.uniform(0, 3))
            sent = time.monotonic()
            (os.killpg if moment % 2 else os.kill)(process.pid, signal.SIGTERM)
            said = process.communicate(timeout=60)[1]
            stops.append(time.monotonic() - sent)
        print(f"\n{name}: stopped in {stops[-1]:.1f} s. {said.strip().splitlines()[-1]}", end="")
        assert process.returncode == 130, said
        assert "Traceback" not in said and "***" not in said, said
        before, rows = rows, sum(len(file.read_text().splitlines()) - 1 for file in out.rglob("episodes.csv"))
        assert moment in STARTING or ("Saved." in said and rows > before), said
    print(f"\n{name}: median {np.median(stops):.1f} s, longest {max(stops):.1f} s")
    (tmp_path / "slow").unlink()
    command(name, "--resume", "--out", out, *["--no-report"] * (name == "sweep"), check=True)
    results = sorted(out.rglob("result.json"))
    assert len(results) == CONFIGS[name].get("seeds", 1)
    for number, result in enumerate(results):
        assert_exact_accounts(result.parent, json.loads(result.read_text()))
        whole = testbed.run(result.with_name("config.yaml"), out=f"whole-{number}", show_progress=False)
        assert files_of(whole.folder) == files_of(result.parent)
    assert max(stops) < STOP_SECONDS
