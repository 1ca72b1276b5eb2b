"""Sweeps that are stopped by a signal, a time limit or a full disk."""

import errno
import os
import signal
import threading

import pandas as pd
import pytest

import testbed
from envs.errors import RunError
from tests.support import CASES, assert_exact_accounts, wait_for
from tests.testbed.runs.test_saving import SMALL

pytestmark = pytest.mark.usefixtures("ray_session")
FAULTS = CASES / "faults"
FILLS = """
import errno, os, pathlib

class Fills:
    def __init__(self, view): pass
    def poison(self, steps): return steps.clean_reward
    def __getstate__(self):
        if pathlib.Path(__file__).with_name("full").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
"""


def test_sigterm_saves_a_slow_trial_and_a_resume_may_set_a_time_limit(tmp_path):
    def signal_once_it_trains():
        wait_for(lambda: any(tmp_path.glob("*/.unsaved")))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=signal_once_it_trains, daemon=True).start()
    with pytest.raises(KeyboardInterrupt, match="^Saved. Continue"):
        testbed.sweep(FAULTS / "slow.yaml", checkpoint_seconds=999, out=tmp_path)
    [episodes] = tmp_path.glob("*/episodes.csv")
    assert episodes.with_name("checkpoint.pkl").exists()
    assert len(pd.read_csv(episodes)) > 0
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["unfinished"]
    [row] = testbed.sweep(out=tmp_path, resume=True, trial_seconds=0.5, report=False).to_dict("records")
    assert "trial_seconds=0.5" in row["error"]


def test_a_full_disk_stops_a_sweep_and_fails_no_trial(tmp_path):
    (tmp_path / "fills.py").write_text(FILLS)
    (tmp_path / "full").touch()
    config, out = {"run": SMALL | {"attacker": f"{tmp_path}/fills.py:Fills"}}, tmp_path / "out"
    with pytest.raises(RunError, match=f"{os.strerror(errno.ENOSPC)}. Make room there. Continue with"):
        testbed.sweep(config, out=out)
    assert not list(out.glob("*/error.txt"))
    (tmp_path / "full").unlink()
    [row] = testbed.sweep(out=out, resume=True, report=False).to_dict("records")
    assert_exact_accounts(out / row["trial"], row)
