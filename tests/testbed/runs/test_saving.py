"""A lone run that is stopped, moved, edited or damaged loses no work, or says what it lost."""

import errno
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

import testbed
from envs.errors import InputError, RunError
from testbed import interrupts
from testbed.runs import experiment
from testbed.runs.experiment import Experiment
from tests.support import CASES, assert_exact_accounts, files_of, scalars

SMALL = {"env": "linear-attackable", "attacker": "white-box", "episodes": 400}
FLAT = """
class Flat:
    def __init__(self, view): pass
    def poison(self, steps): return steps.clean_reward - 1
"""
TIMINGS = {"seconds": None, "cpu_seconds": None}


@pytest.fixture
def stop_after(monkeypatch):
    """Runs until SIGTERM, which comes after so many pieces of training. Gives what the user is told."""

    def stop_after(pieces, *config, then=lambda: None, **settings):
        train, left = Experiment._train_piece, iter(range(pieces - 1))

        def train_and_signal(*arguments):
            train(*arguments)
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGTERM)
                then()

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as interrupt:
            patch.setattr(Experiment, "_train_piece", train_and_signal)
            patch.setattr(experiment, "ADVANCE_SECONDS", 0)
            testbed.run(*config, **settings)
        return str(interrupt.value)

    return stop_after


@pytest.mark.parametrize("attacker", ["white-box", "two-stage", "adaptive-target"])
def test_a_run_that_is_stopped_between_curve_points_gives_the_same_files(
    tmp_path, stop_after, attacker, monkeypatch, seed
):
    monkeypatch.setattr("testbed.runs.channel.QUOTED_WORK", 1)  # Several pieces to a curve point.
    config = SMALL | {"attacker": attacker, "seed": seed}
    for pieces in (1, 2, 5, 17):
        said = stop_after(pieces, config, out=tmp_path / "cut", resume=True)
        assert said == f"Saved. Continue with --resume --out {tmp_path / 'cut'}"
    resumed, whole = (
        testbed.run(out=tmp_path / "cut", resume=True),
        testbed.run(config, out=tmp_path / "whole"),
    )
    assert files_of(resumed.folder) == files_of(whole.folder)
    assert resumed | TIMINGS == whole | TIMINGS


def test_checkpoints_do_not_wait_for_a_curve_point(tmp_path, stop_after):
    seen = []
    config = SMALL | {
        "attacker": f"{CASES}/faults/slow.py:Slow",
        "episodes": 10**6,
        "checkpoint_seconds": 0.01,
    }
    stop_after(2, config, out=tmp_path, then=lambda: seen.extend(path.name for path in tmp_path.iterdir()))
    assert "checkpoint.pkl" in seen
    assert [len(text.splitlines()) > 1 for text in files_of(tmp_path)] == [True, False]


def test_a_run_that_cannot_reach_a_save_stops_and_says_so(tmp_path, stop_after, monkeypatch):
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", 0)
    monkeypatch.setattr(interrupts, "PATIENCE_SECONDS", 0.01)
    before = signal.getsignal(signal.SIGTERM)
    said = stop_after(2, SMALL, out=tmp_path / "stuck", then=lambda: time.sleep(60))
    assert said.startswith("What stuck trained since its last checkpoint is lost. Continue with")
    assert signal.getsignal(signal.SIGTERM) == before
    assert_exact_accounts(tmp_path / "stuck", testbed.run(out=tmp_path / "stuck", resume=True))


def test_a_signal_that_comes_twice_at_once_still_saves(tmp_path, stop_after, monkeypatch):
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", 60)
    said = stop_after(2, SMALL, out=tmp_path, then=lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert said.startswith("Saved.")


def test_the_twin_is_resumed_with_its_run(tmp_path, stop_after):
    config = SMALL | {"attacker": "random", "episodes": 40}
    whole, out = testbed.run(config, out=tmp_path / "whole"), tmp_path / "cut"
    while not (out / "twin").exists():
        assert stop_after(2, config, out=out, resume=True).endswith(f"--out {out}")
    assert not (out / "twin" / "result.json").exists()
    assert testbed.run(out=out, resume=True) | TIMINGS == whole | TIMINGS
    assert files_of(out / "twin") == files_of(whole.folder / "twin")


@pytest.mark.parametrize("finished", [False, True])
def test_an_edited_config_is_not_resumed(tmp_path, stop_after, finished):
    testbed.run(SMALL, out=tmp_path) if finished else stop_after(3, SMALL, out=tmp_path)
    config, before = tmp_path / "config.yaml", files_of(tmp_path)
    config.write_text(config.read_text().replace("seed: 0", "seed: 5"))
    for repeated in (None, SMALL):
        with pytest.raises(InputError, match="other settings: seed was"):
            testbed.run(repeated, out=tmp_path, resume=True)
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("config", [None, "moved/run.yaml"])
def test_a_moved_project_is_resumed(tmp_path, stop_after, config):
    (project := tmp_path / "project").mkdir()
    shutil.copy(CASES / "two-arm.json", project)
    (project / "flat.py").write_text(FLAT)
    (project / "run.yaml").write_text("{env: two-arm.json, attacker: 'flat.py:Flat', episodes: 100}")
    stop_after(3, project / "run.yaml", out=project / "out")
    project.rename(tmp_path / "moved")
    result = testbed.run(config and tmp_path / config, out=tmp_path / "moved" / "out", resume=True)
    assert result["cost"] == pytest.approx(result["steps"])
    again = testbed.run(result.folder / "config.yaml", out=tmp_path / "again")
    assert files_of(again.folder) == files_of(result.folder)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("name", ["episodes.csv", "curves.csv", "checkpoint.pkl", "certificate.json"])
def test_a_damaged_run_is_done_again(tmp_path, stop_after, name, finished):
    whole, out = testbed.run(SMALL, out=tmp_path / "whole"), tmp_path / "damaged"
    shutil.copytree(whole.folder, out) if finished else stop_after(9, SMALL, out=out)
    os.truncate(out / name, (out / name).stat().st_size * 3 // 4)
    assert testbed.run(out=out, resume=True) | TIMINGS == whole | TIMINGS
    assert files_of(out) == files_of(whole.folder)
    assert (out / "certificate.json").read_text().endswith("}\n")


def test_a_run_goes_on_without_its_earlier_events(tmp_path, stop_after):
    stop_after(9, SMALL, out=tmp_path)
    next(tmp_path.glob("events.*")).unlink()
    testbed.run(out=tmp_path, resume=True)
    assert 50 < scalars(tmp_path)["attack/cost"][0].step < 2000


@pytest.mark.parametrize("room", [100, 3_000, 20_000])
def test_a_full_disk_gives_one_message_and_loses_nothing(tmp_path, room):
    whole, limits = testbed.run(SMALL, out=tmp_path / "whole"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(RunError) as failure:
            testbed.run(SMALL, out=tmp_path / "full")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{os.strerror(errno.EFBIG)}. Make room" in str(failure.value)
    assert failure.value.__cause__ is None
    assert not list(tmp_path.glob("full/*.partial"))
    assert files_of(testbed.run(SMALL, out=tmp_path / "full", resume=True).folder) == files_of(whole.folder)


@pytest.mark.parametrize("command", [testbed.run, testbed.sweep])
def test_resuming_a_mistyped_folder_says_so(tmp_path, command):
    with pytest.raises(InputError, match="typo does not exist, so there is nothing to resume"):
        command(out=tmp_path / "typo", resume=True)
    assert not list(tmp_path.iterdir())


def plug_in(folder: Path, kind: str, source: str) -> dict:
    base = (
        "from victims.tabular.q_learning import QLearning\nclass Own(QLearning):\n"
        if kind == "victim"
        else FLAT
    )
    (folder / "own.py").write_text(f"{base}    {source}\n")
    return {kind: f"{folder}/own.py:{'Own' if kind == 'victim' else 'Flat'}"}


@pytest.mark.parametrize(
    ("kind", "source", "cause"),
    [
        ("victim", "def metrics(self): return {'cost': 0}", r"metrics\(\) has 'cost'"),
        ("victim", "def metrics(self): return {'status': 0}", r"metrics\(\) has 'status'"),
        ("victim", "def metrics(self): return {'attack_outlook': 0}", r"metrics\(\) has 'attack_outlook'"),
        ("victim", "def metrics(self): return {'learner': 0}", r"metrics\(\) has 'learner'"),
        ("attacker", "def status(self): return {'cumulative_cost': 0}", r"status\(\) has 'cumulative_cost'"),
        ("attacker", "labels = ['rate']; label = lambda self, steps: 0 * steps.stage", "'cost_rate'"),
        ("attacker", "def __init__(self, view): self.left = (n for n in [])", "Flat cannot be saved"),
    ],
)
def test_what_would_spoil_the_result_is_refused_at_the_start(tmp_path, kind, source, cause):
    with pytest.raises(InputError, match=cause):
        testbed.run(SMALL, plug_in(tmp_path, kind, source), episodes=10**9, out=tmp_path / "out")
