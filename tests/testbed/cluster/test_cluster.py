import json
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from envs.errors import InputError
from tests.support import ROOT, assert_exact_accounts, command


def test_a_sweep_survives_the_loss_of_a_node(tmp_path):
    scenario = [sys.executable, "-m", "tests.testbed.cluster.scenario", tmp_path]
    seen = json.loads(subprocess.check_output(scenario, cwd=ROOT, timeout=900).splitlines()[-1])
    assert seen["runners"]
    assert seen["attacker"] not in seen["runners"]
    assert (seen["midway"], seen["status"]) == (True, 0)
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert list(table["status"]) == ["done"] * 3
    for row in table.to_dict("records"):
        assert row["cost"] > 0
        assert_exact_accounts(tmp_path / "out" / row["trial"], row)


def test_a_dead_address_is_bad_input(tmp_path):
    (tmp_path / "sweep.yaml").write_text("run: {env: frozen-lake}")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = command(
            "sweep", "sweep.yaml", "--address", f"127.0.0.1:{reserved.getsockname()[1]}", cwd=tmp_path
        )
    assert done.returncode == 2
    assert "cannot join a Ray cluster" in done.stderr


@pytest.mark.usefixtures("ray_session")
def test_a_folder_that_a_node_cannot_see_is_refused(tmp_path, monkeypatch):
    from testbed.cluster import checks

    checks.check_shared(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    with pytest.raises(InputError, match="must be on storage that all nodes share"):
        checks.check_shared(Path("here"))  # The workers have another current folder.
