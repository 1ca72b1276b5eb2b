"""A TensorBoard that is running, with either of its readers, follows a run that is killed and resumed."""

import json
import re
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from tests.support import COMMAND, command, wait_for

RUN = ["run", "env=linear-attackable", "attacker=random", "episodes=100000", "checkpoint_seconds=1000"]


@pytest.mark.parametrize("fast", ["true", "false"])
def test_it_goes_on_after_a_resume(tmp_path, fast):
    (logs := tmp_path / "logs").mkdir()
    out, said = logs / "run", tmp_path / "said"
    serve = [Path(COMMAND).with_name("tensorboard"), f"--logdir={logs}", "--host=127.0.0.1", "--port=0"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def shown():
        with suppress(OSError):  # It answers 404 until it has seen the tag.
            query = "data/plugin/scalars/scalars?run=run&tag=at_a_glance/1_total_cost"
            return [step for _, step, _ in json.load(direct.open(address + query))]
        return []

    with said.open("w") as file:
        board = subprocess.Popen([*serve, "--reload_interval=1", f"--load_fast={fast}"], stderr=file)
    try:
        address = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+/", said.read_text()))[0]
        with subprocess.Popen([COMMAND, *RUN, "--out", out]) as first:
            wait_for((out / ".unsaved").exists)
            first.terminate()
        saved = len(pd.read_csv(out / "curves.csv"))
        with subprocess.Popen([COMMAND, "run", "--resume", "--out", out]) as second:
            wait_for(lambda: (out / "curves.csv").read_text().count("\n") > saved + 5)
            second.kill()
        wait_for(lambda: len(shown()) > saved)
        assert not (out / "result.json").exists()
        assert command("run", "--resume", "--out", out).returncode == 0
        steps = list(pd.read_csv(out / "curves.csv")["steps"])
        wait_for(lambda: shown()[-1] == steps[-1], 60)
        assert shown() == steps
    finally:
        board.terminate()
        board.wait()
