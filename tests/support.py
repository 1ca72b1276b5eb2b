"""What tests in several folders share."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests" / "cases"
PACKAGES = ("testbed", "attackers", "victims", "envs")
DISCOUNTED_ONLY = {"fast-adaptive", "robust-plan"}
COMMAND = str(Path(sys.executable).with_name("testbed"))


def on_suitable_tasks(names, staged=("linear-attackable", "frozen-lake")):
    """Each attacker or defence with each task of a suite."""
    return [
        (name, env) for name in names for env in (["teaching-chain"] if name in DISCOUNTED_ONLY else staged)
    ]


def command(*words, cwd=None, timeout=600, **options):
    return subprocess.run(
        [COMMAND, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=timeout, **options
    )


def program(name):
    """Its path. Without it the test is skipped, except in CI, which installs it."""
    path = shutil.which(name)
    if path is None and not os.environ.get("CI"):
        pytest.skip(f"needs {name}")
    assert path, f"{name} is not installed"
    return path


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def assert_exact_accounts(folder, result):
    rows = pd.read_csv(Path(folder) / "episodes.csv")
    assert list(rows["episode"]) == list(range(int(result["episodes"])))
    assert rows["steps"].sum() == result["steps"]
    assert rows["cost"].sum() == pytest.approx(result["cost"], rel=1e-9)
    curve = pd.read_csv(Path(folder) / "curves.csv")
    assert (curve["steps"].diff().dropna() > 0).all()
    assert curve["steps"].iloc[-1] == result["steps"]


def files_of(folder):
    """Those that a seed decides, byte for byte."""
    return [(Path(folder) / name).read_bytes() for name in ("episodes.csv", "curves.csv")]


def scalars(folder):
    """A run's TensorBoard scalars, through TensorBoard's own reader."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
