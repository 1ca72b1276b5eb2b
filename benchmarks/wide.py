"""Every attacker, finite victim and command, on a small input and on large ones that nothing was tuned to."""

import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import testbed
from benchmarks.harness import Row, median_cpu, run_seconds
from testbed.registry import REGISTRY

TASKS = {
    "S=20 A=4 d=8 H=5": ({"name": "linear-attackable", "instance": 77}, 20_000),
    "S=300 A=6 d=32 H=10": (
        {"name": "linear-attackable", "states": 300, "actions": 6, "dim": 32, "horizon": 10},
        2_000,
    ),
    "one-hot d=256 H=50": ({"name": "frozen-lake", "slippery": True, "horizon": 50}, 5_000),
    "one-hot d=3,000 H=20": ({"name": "Taxi-v3", "horizon": 20, "target": 1}, 2_000),
}


def command_seconds(words: str, folder: str, repeats: int = 3) -> float:
    """CPU seconds of the command, and of the processes that it waited for."""

    def once() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        executable = Path(sys.executable).with_name("testbed")
        subprocess.run([executable, *words.split()], cwd=folder, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return statistics.median(once() for _ in range(repeats))


def rows() -> Iterator[Row]:
    pairs = [("lsvi-ucb", attacker) for attacker in REGISTRY["attacker"] if attacker != "fast-adaptive"]
    for size, (env, episodes) in TASKS.items():
        for victim, attacker in [*pairs, ("robust-lsvi-ucb", "white-box"), ("ucrl-vtr", "white-box")]:
            if victim != "ucrl-vtr" or size.startswith("S=20 "):
                seconds = run_seconds(repeats=1, env=env, victim=victim, attacker=attacker, episodes=episodes)
                yield Row(f"run {victim} with {attacker}, {size}, {episodes:,} episodes", seconds)
    with tempfile.TemporaryDirectory() as folder:
        for name, seeds in (("small", 1), ("large", 100)):
            config = {
                "run": {"env": "linear-random", "attacker": "white-box", "episodes": 5000},
                "twins": True,
            }
            out = Path(folder) / name
            testbed.sweep(config | {"grid": {"env.instance": range(3)}}, seeds=seeds, out=out, report=False)
            yield Row(f"report, {6 * seeds} runs", median_cpu(lambda out=out: testbed.report(out)))
        for words in (
            "--help",
            "list",
            "certify frozen-lake",
            "certify Taxi-v3 env.target=1 env.horizon=20",
            "run env=linear-attackable attacker=white-box",
            "run env=frozen-lake attacker=two-stage",
            "report small",
            "report large",
        ):
            yield Row(f"`testbed {words}`", command_seconds(words, folder))
