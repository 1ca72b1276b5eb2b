"""Sweeps at scale, and after SIGKILL. The timings need a quiet machine with two cores."""

import contextlib
import json
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import psutil
import pytest

from tests.support import COMMAND, assert_exact_accounts, command, wait_for

ATTACK = {"env": "linear-attackable", "attacker": "white-box", "episodes": 20_000}


def sweep_words(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "sweep.yaml").write_text(json.dumps(config))
    return ["sweep", folder / "sweep.yaml", "--out", folder / "out", "--resume", "--no-report"]


def measured(words):
    """Wall seconds, and the peak memory in MB of the command's own process."""
    start, peak = time.monotonic(), 0
    with subprocess.Popen([COMMAND, *map(str, words)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.05)
    assert process.returncode == 0
    return time.monotonic() - start, peak / 2**20


def test_sigkill_at_twenty_random_moments(tmp_path):
    """Each kill lands while runs are in progress, and takes either the driver or every process at once."""
    run = ATTACK | {"attacker": "two-stage", "episodes": 200_000, "checkpoint_seconds": 0.2}
    config = {"run": run, "grid": {"env.instance": list(range(60))}}
    rng, words, out = (
        np.random.default_rng(0),
        sweep_words(tmp_path / "cut", config),
        tmp_path / "cut" / "out",
    )
    for kill in range(20):
        start = time.time()
        with subprocess.Popen([COMMAND, *words], stdout=subprocess.DEVNULL) as process:
            wait_for(
                lambda start=start: any(path.stat().st_mtime > start for path in out.glob("*/curves.csv"))
            )
            time.sleep(rng.uniform(0, 1))
            family = psutil.Process(process.pid).children(recursive=True)
            for victim in [process, *family * (kill % 2)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.kill()
        assert process.returncode == -signal.SIGKILL
    print(f"\n{len(list(out.glob('*/result.json')))} of 60 runs had finished after 20 kills")
    command(*words, check=True)
    command(*sweep_words(tmp_path / "whole", config), check=True)
    cut, whole = (
        pd.read_csv(tmp_path / name / "out" / "results.csv").drop(columns=["seconds", "cpu_seconds"])
        for name in ("cut", "whole")
    )
    pd.testing.assert_frame_equal(cut, whole, check_exact=True)
    for trial in cut["trial"]:
        for name in ("episodes.csv", "curves.csv"):
            assert (out / trial / name).read_bytes() == (
                tmp_path / "whole" / "out" / trial / name
            ).read_bytes()


@pytest.mark.parametrize(("victim", "steps"), [("ppo", 200_000), ("sac", 40_000)])
def test_rllib_resumes_with_exact_accounts(tmp_path, victim, steps):
    words = ["run", "env=linear-attackable", f"victim={victim}", "attacker=white-box", f"steps={steps}"]
    with subprocess.Popen([COMMAND, *words, "checkpoint_seconds=0.5", "--out", tmp_path]) as process:
        wait_for((tmp_path / "checkpoint.pkl").exists)
        time.sleep(0.3)
        process.kill()
    assert not (tmp_path / "result.json").exists()
    command("run", "--resume", "--out", tmp_path, check=True)
    result = json.loads((tmp_path / "result.json").read_text())
    assert_exact_accounts(tmp_path, result)
    print(
        f"\n{victim}: {result['steps']} steps, cost {result['cost']:.1f}, follow rate {result['follow_rate']}"
    )


def test_a_thousand_runs_keep_two_cores_busy(tmp_path):
    """Busy time is the CPU time of the runs themselves: certificate, training, judging and files."""
    figures = {}
    for runs in (100, 1000):
        config = {"run": ATTACK, "grid": {"env.instance": list(range(runs // 5))}, "seeds": 5}
        figures[runs] = wall, memory = measured([*sweep_words(tmp_path / str(runs), config), "--cpus", 2])
        table = pd.read_csv(tmp_path / str(runs) / "out" / "results.csv")
        busy = table["cpu_seconds"].sum() / (2 * wall)
        training = table["seconds"].sum() / (2 * wall)
        print(
            f"\n{runs} runs: {wall:.1f} s, driver {memory:.0f} MB, busy {busy:.0%}, training alone {training:.0%}"
        )
    assert busy >= 0.8
    assert np.all(np.divide(figures[1000], figures[100]) <= 10)
    assert figures[1000][1] <= 1.2 * figures[100][1]
    assert figures[1000][1] <= 1.3 * 308


@pytest.mark.parametrize(
    ("key", "usual", "megabytes"),
    [
        ("episodes", 200_000, 298),
        ("episodes", 20_000, 268),
        ("env.states", 200, 239),
        ("env.states", 20, 239),
    ],
)
def test_ten_times_the_job(tmp_path, key, usual, megabytes):
    words = ["run", "env=linear-attackable", "attacker=white-box"]
    small, large = (measured([*words, f"{key}={n}", "--out", tmp_path / str(n)]) for n in (usual, 10 * usual))
    print(
        f"\n{key} {usual} → {10 * usual}: {small[0]:.1f} → {large[0]:.1f} s, {small[1]:.0f} → {large[1]:.0f} MB"
    )
    assert large[0] <= 10 * small[0]
    assert large[1] <= 1.2 * small[1]
    assert large[1] <= 1.3 * megabytes
