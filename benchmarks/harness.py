"""What every benchmark shares: a result row, a timer, and environments for the peers."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PEERS = (Path(__file__).resolve().parent.parent / ".bench").resolve()


@dataclass(frozen=True)
class Row:
    """One piece of work, in CPU seconds. Without a peer it is a plain timing."""

    work: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    must: float | None = None
    """The least acceptable ratio of the peer's time to ours."""
    aim: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        return None if self.peer_seconds is None else self.peer_seconds / self.seconds


def median_cpu(work: Callable[[], object], repeats: int = 3, warm_up: bool = True) -> float:
    """Median CPU seconds of this process."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return statistics.median(times)


def run_seconds(repeats: int, **settings: Any) -> float:
    """Of a whole `testbed.run` in a warm process, with no task or certificate left over from the last one."""
    import testbed
    from testbed.runs import assembly
    from testbed.settings import tasks

    def run(**changes: Any) -> None:
        tasks._make.cache_clear()
        assembly._certificate.cache_clear()
        with tempfile.TemporaryDirectory() as folder:
            testbed.run(settings, changes, out=folder, show_progress=False)

    run(episodes=20)
    return median_cpu(run, repeats, warm_up=False)


def peer_python(name: str, *requirements: str, without_dependencies: tuple[str, ...] = ()) -> Path:
    """The interpreter of a virtual environment that holds these requirements, built on first use."""
    python, stamp = PEERS / name / "bin" / "python", PEERS / name / "installed"
    wanted = repr(requirements + without_dependencies)
    if not stamp.exists() or stamp.read_text() != wanted:
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([sys.executable, "-m", "venv", "--clear", PEERS / name], check=True)
        subprocess.run([*install, *requirements], check=True)
        if without_dependencies:
            subprocess.run([*install, "--no-deps", *without_dependencies], check=True)
        stamp.write_text(wanted)
    return python
