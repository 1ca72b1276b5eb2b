"""Sweeps that lose a node or a process, or are interrupted. Each starts a Ray of its own."""

import json
import signal
import subprocess
import sys

import pandas as pd

import testbed
from tests.support import COMMAND, ROOT, assert_exact_accounts, command, wait_for
from tests.testbed.sweeps.test_sweep import FAULTY, SMALL


def test_a_sweep_survives_the_loss_of_a_node(tmp_path):
    scenario = [sys.executable, "-m", "acceptance.node_loss", tmp_path]
    seen = json.loads(subprocess.check_output(scenario, cwd=ROOT, timeout=900).splitlines()[-1])
    assert seen["runners"]
    assert seen["attacker"] not in seen["runners"]
    assert (seen["midway"], seen["status"]) == (True, 0)
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert list(table["status"]) == ["done"] * 3
    for row in table.to_dict("records"):
        assert row["cost"] > 0
        assert_exact_accounts(tmp_path / "out" / row["trial"], row)


def test_failing_trials_get_a_row_and_the_rest_go_on(tmp_path):
    faults = ["none", "nan", "exit"] + ["none"] * 9  # Enough for the first ones to share a process.
    config = {
        "run": SMALL | {"attacker": f"{FAULTY}:Faulty", "episodes": 100},
        "cases": [{"run": {"attacker.fault": fault, "seed": seed}} for seed, fault in enumerate(faults)],
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(config))
    done = command("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "out", "--cpus", 1, "--no-report")
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert done.returncode == 1
    assert list(table["status"]) == ["done", "failed", "failed"] + ["done"] * 9
    assert "Faulty gave NaN" in table["error"][1]
    assert "process was lost" in table["error"][2]
    assert "Faulty gave NaN" in done.stdout


def test_an_interrupted_sweep_resumes_to_the_same_results(tmp_path):
    config = {
        "run": SMALL | {"attacker": "random", "episodes": 15_000, "checkpoint_seconds": 0.1},
        "seeds": 6,
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(config))
    out, finished = tmp_path / "out", {}
    for sent, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        with subprocess.Popen(
            [COMMAND, "sweep", tmp_path / "sweep.yaml", "--out", out, "--resume", "--cpus", "1"]
        ) as process:
            wait_for(
                lambda: (
                    len(list(out.glob("*/checkpoint.pkl")))
                    > len(list(out.glob("*/result.json")))
                    > len(finished)
                )
            )
            process.send_signal(sent)
        assert process.returncode == status
        finished.update({path: path.stat().st_mtime_ns for path in out.glob("*/result.json")})
    assert len(finished) < 6
    assert command("sweep", "--resume", "--out", out, "--no-report").returncode == 0
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    for trial in pd.read_csv(out / "results.csv")["trial"]:
        whole = testbed.run(out / trial / "config.yaml", checkpoint_seconds=99, out=tmp_path / trial)
        assert (whole.folder / "episodes.csv").read_bytes() == (out / trial / "episodes.csv").read_bytes()
