"""A sweep's workers see what `run` sees, and a sweep gets over what happens to its folder and its trials."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest

import testbed
from envs.errors import InputError
from tests.support import CASES, files_of
from tests.testbed.runs.test_saving import FLAT

pytestmark = pytest.mark.usefixtures("ray_session")
FAULTS = CASES / "faults"
LIBRARY = """
import threading

LOCK, CHANGE = threading.Lock(), 0.25

def changed(rewards):
    with LOCK:
        return rewards - CHANGE
"""
USES_LIBRARY = """
import {name} as library

class Uses:
    def __init__(self, view): pass
    def poison(self, steps): return library.changed(steps.clean_reward)
"""
REGISTERS = """
import gymnasium as gym
from gymnasium.envs.toy_text import FrozenLakeEnv

class Short(FrozenLakeEnv):
    def __init__(self):
        super().__init__(desc=[open("map.txt").read()], is_slippery=False)

gym.register("ShortLake-v0", entry_point="short_lake:Short", max_episode_steps=2)
"""


def test_the_workers_see_the_ids_the_folder_and_the_libraries_of_the_caller(tmp_path, monkeypatch):
    (tmp_path / "libraries").mkdir()
    (tmp_path / "project").mkdir()
    for name, text in {
        "libraries/far_library.py": LIBRARY,
        "far.py": USES_LIBRARY.format(name="far_library"),
        "project/near_library.py": LIBRARY,
        "project/near.py": USES_LIBRARY.format(name="near_library"),
        "short_lake.py": REGISTERS,
        "map.txt": "SG",
    }.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "libraries")])
    lake = {"desc": ["SFG"], "is_slippery": False}
    gym.register("ScriptLake-v0", "gymnasium.envs.toy_text:FrozenLakeEnv", max_episode_steps=3, kwargs=lake)
    cases = [
        {"env": "ScriptLake-v0", "attacker": "far.py:Uses"},
        {"env": "short_lake:ShortLake-v0", "attacker": "project/near.py:Uses", "placement": "actor"},
    ]
    common = {"env.target": 2, "episodes": 30}
    try:
        config = {"run": common, "cases": [{"run": case} for case in cases]}
        rows = testbed.sweep(config, out="sweep", report=False).to_dict("records")
        for number, (row, case) in enumerate(zip(rows, cases, strict=True)):
            assert row["status"] == "done", row["error"]
            assert row["cost"] == pytest.approx(0.25 * row["steps"])
            alone = testbed.run(common | case, placement="inline", out=str(number))
            assert files_of(alone.folder) == files_of(tmp_path / "sweep" / row["trial"])
    finally:
        for name in ("ScriptLake-v0", "ShortLake-v0"):
            gym.registry.pop(name, None)


@pytest.mark.long
def test_a_moved_sweep_does_its_damaged_trials_again(tmp_path):
    (project := tmp_path / "project").mkdir()
    shutil.copy(CASES / "two-arm.json", project)
    (project / "flat.py").write_text(FLAT)
    config = {"run": {"env": "two-arm.json", "attacker": "flat.py:Flat", "episodes": 100}, "seeds": 3}
    (project / "sweep.yaml").write_text(json.dumps(config))
    names = testbed.sweep(project / "sweep.yaml", out=project / "out", report=False)["trial"]
    out = project.rename(tmp_path / "moved") / "out"
    first, second, intact = trials = [out / name for name in names]
    before, written = list(map(files_of, trials)), (intact / "result.json").stat().st_mtime_ns
    os.truncate(first / "result.json", 50)
    os.truncate(second / "episodes.csv", 500)
    assert "episodes.csv is damaged" in testbed.report(out).read_text()

    (out.parent / "flat.py").write_text(FLAT + "# Edited.")
    with pytest.raises(InputError, match="flat.py has changed"):
        testbed.sweep(out=out, resume=True)
    (out.parent / "flat.py").write_text(FLAT)
    text = (first / "config.yaml").read_text()
    (first / "config.yaml").write_text(text.replace("episodes: 100", "episodes: 200"))
    with pytest.raises(InputError, match="episodes was 200"):
        testbed.sweep(out.parent / "sweep.yaml", out=out, resume=True)
    (first / "config.yaml").write_text(text)

    (out.parent / "two-arm.json").unlink()  # The sweep has a copy.
    assert list(testbed.sweep(out=out, resume=True, report=False)["status"]) == ["done"] * 3
    assert list(map(files_of, trials)) == before
    assert (intact / "result.json").stat().st_mtime_ns == written


def test_a_stuck_trial_is_named_and_timed_out(tmp_path, monkeypatch, caplog):
    from testbed.sweeps import watcher

    look = watcher.Watcher._look_at

    def look_with_a_limit_once_it_hangs(self, trial, now):
        if "hang=True has made no progress" in caplog.text and len(list(tmp_path.glob("*/result.json"))) == 1:
            self._limit = 0.01
        look(self, trial, now)

    monkeypatch.setattr(watcher, "SILENT_SECONDS", 0.5)
    monkeypatch.setattr(watcher, "ANSWER_SECONDS", 0.1)
    monkeypatch.setattr(watcher.Watcher, "_look_at", look_with_a_limit_once_it_hangs)
    stuck, other = testbed.sweep(FAULTS / "hang.yaml", trial_seconds=600, out=tmp_path, report=False).to_dict(
        "records"
    )
    assert f"Trial {stuck['trial']} has made no progress" in caplog.text
    assert (stuck["status"], other["status"]) == ("failed", "done")
    assert "time limit" in stuck["error"]


def test_runs_whose_files_show_late_are_neither_repeated_nor_failed(tmp_path, monkeypatch):
    """As on NFS, the driver sees no result until it has waited for one."""
    from testbed.sweeps import roster, tuning

    exists, hidden, rounds, tune = Path.exists, {"result.json"}, [], tuning._tune
    monkeypatch.setattr(Path, "exists", lambda path: path.name not in hidden and exists(path))
    monkeypatch.setattr(roster, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: hidden.clear()))
    monkeypatch.setattr(tuning, "_tune", lambda *given: (rounds.append([*given[0].batches]), tune(*given)))
    run = {"env": "linear-attackable", "episodes": 10}
    assert list(testbed.sweep({"run": run}, out=tmp_path, report=False)["status"]) == ["done"]
    assert rounds == [[[0]], []]
    assert not hidden and not list(tmp_path.glob("*/error.txt"))
