"""Whole commands in wall time on two cores: one short run beside rejax's process, and a sweep of such runs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.harness import Row
from benchmarks.workloads import PPO_DEFAULT

COMMAND = Path(sys.executable).with_name("testbed")
CORES = sorted(os.sched_getaffinity(os.getppid()))[:2]
"""The benchmark has pinned its own process to one."""
REPEATS = 3
RUNS = 200


def wall_seconds(words: Sequence[str | Path]) -> float:
    start = time.perf_counter()
    subprocess.run(words, check=True, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, CORES))
    return time.perf_counter() - start


def timed(verb: str, config: object, out: Path) -> float:
    (file := out.with_suffix(".yaml")).write_text(json.dumps(config))
    return wall_seconds([COMMAND, verb, file, "--out", out])


def one_run(folder: Path) -> Row:
    """Ours has its kernels on disk from a first run. rejax compiles in every process, and evaluates nothing."""
    settings, rejax = PPO_DEFAULT.settings(), PPO_DEFAULT.command("rejax")
    timed("run", settings, folder / "first")
    pairs = [(timed("run", settings, folder / str(n)), wall_seconds(rejax)) for n in range(REPEATS)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    training = json.loads((folder / "0" / "result.json").read_text())["seconds"]
    note = f"wall time on {len(CORES)} cores; {training:.2f} s of ours is training"
    return Row("ppo-default, the whole command", ours, "rejax's whole process", theirs, 1, 2, note)


def sweep(folder: Path, runs: int = RUNS) -> Row:
    """Training is the runs' own `seconds`, with the attacker and the curves. The whole includes the report."""
    wall = timed("sweep", {"run": PPO_DEFAULT.settings(), "seeds": runs}, folder / "sweep")
    training, whole = pd.read_csv(folder / "sweep" / "results.csv")["seconds"].sum(), wall * len(CORES)
    note = f"{training / whole:.0%} of {len(CORES)} cores for {wall:.0f} s of wall time"
    return Row(f"a sweep of {runs} ppo-default runs", whole, "its training alone", training, 0.7, note=note)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield one_run(Path(folder))
        yield sweep(Path(folder))
