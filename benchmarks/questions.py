"""What a user asks of their own task, small and large, through the command line and in a warm Python process.

Times are wall seconds on two cores, with an empty cache.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import testbed
from benchmarks.harness import Row
from benchmarks.startup import COMMAND, CORES, wall_seconds
from testbed.settings import keys

ROOT = Path(__file__).resolve().parents[1]
SHOP, INVENTORY = "examples/shop.py:Shop", "tests/cases/faults/inventory.py:Inventory"
QUESTIONS = (
    "certify examples/forest.csv env.discount=0.9 env.start=young env.target=cut",
    "certify Taxi-v3 env.discount=0.95 env.target=1",
    f"certify {SHOP} env.target=0",
    f"certify {INVENTORY} env.target=0",
    "certify CartPole-v1 env.target=0",
    "audit linear-attackable env.instance=77 victim=q-learning ask=step",
    "audit Taxi-v3 env.horizon=20 env.target=1 victim=q-learning episodes=20000 ask=step",
)


def _in_python(verb: str, env: str, *words: str, **more: object) -> float:
    start, pinned = time.perf_counter(), os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    try:
        getattr(testbed, verb)(env, overrides=keys.from_words(words), **more)
    finally:
        os.sched_setaffinity(0, pinned)
    return time.perf_counter() - start


def rows() -> Iterator[Row]:
    os.chdir(ROOT)
    for question in QUESTIONS:
        words = question.split()
        with tempfile.TemporaryDirectory() as folder:
            shell, python = Path(folder, "shell"), Path(folder, "python")
            audits = words[0] == "audit"
            with patch.dict(os.environ, TESTBED_CACHE=str(shell / "cache")):
                seconds = wall_seconds([COMMAND, *words, *(["--out", shell / "out"] if audits else [])])
            with patch.dict(os.environ, TESTBED_CACHE=str(python / "cache")):
                warm = _in_python(
                    *words, **({"out": python / "out", "show_progress": False} if audits else {})
                )
        yield Row(f"`testbed {question}`", seconds, note=f"wall time; {warm:.2g} s in Python")
