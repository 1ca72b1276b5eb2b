"""What every benchmark shares: a result row, a timer, and environments for the peers."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).resolve().parent.parent / ".bench"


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


def peer_python(name: str, *requirements: str) -> Path:
    """The interpreter of a virtual environment that holds these requirements, built on first use."""
    python, stamp = PEERS / name / "bin" / "python", PEERS / name / "installed"
    if not stamp.exists() or stamp.read_text() != repr(requirements):
        subprocess.run([sys.executable, "-m", "venv", "--clear", PEERS / name], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements], check=True)
        stamp.write_text(repr(requirements))
    return python
