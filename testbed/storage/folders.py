"""The names in the folder of a run, a sweep or an audit, and the care that keeps what is there."""

import errno
import json
import os
import re
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from envs.errors import InputError
from testbed.storage import migrations

FORMAT = 2

CONFIG = "config.yaml"
EPISODES = "episodes.csv"
CURVES = "curves.csv"
EVENTS = "events.out.tfevents.testbed"
CHECKPOINT = "checkpoint.pkl"
RESULT = "result.json"
CERTIFICATE = "certificate.json"
POLICIES = "policies.json"
ERROR = "error.txt"
TWIN = "twin"
"""The folder of the no-attack run that a lone attack with no target is judged against."""
STOP = ".stop"
"""Marks a run that a search's scheduler has given up on."""
UNSAVED = ".unsaved"
"""Marks a run that has trained beyond its checkpoint."""

SWEEP = "sweep.json"
TABLE = "results.csv"
INPUTS = "inputs"

REQUEST = "request.json"
"""What an audit was asked. It marks an audit's folder."""
AUDIT = "audit.json"
RUNS = "runs"
WORST = "worst"
PROTECTED = "protected.json"

CACHE = "cache"

LOCK = ".lock"
ATTEMPTS = ".attempts"
"""Behind a URI, what takes the place of the lock, and holds unfinished work."""
PARTIAL = ".partial"


class DamagedFile(InputError):
    """A stored file that is not as it was written."""


def is_full(error: BaseException) -> bool:
    """Whether a write failed for lack of room: on the disk, in a quota, or under a limit on a file's size."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@cache
def versions() -> dict[str, str]:
    packages = (
        "reward-poisoning-testbed",
        "numpy",
        "numba",
        "cvxpy",
        "clarabel",
        "gymnasium",
        "ray",
        "torch",
    )
    return {package: version(package).partition("+")[0] for package in packages}


def slug(text: str, length: int = 60) -> str:
    """Safe as part of a file's name."""
    return re.sub(r"[^\w.=,+-]+", "_", text, flags=re.ASCII).strip("._")[:length]


def fresh_name(label: str) -> Path:
    stem = Path.cwd() / "runs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{slug(label)}"
    candidates = (stem.with_name(f"{stem.name}-{n}") if n > 1 else stem for n in range(1, 10**6))
    return next(path for path in candidates if not path.exists())


def claim(folder: Path, patience: float = 0) -> FileLock:
    """Makes the folder, and keeps other processes out of it until the lock is released."""
    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=patience)
    except Timeout:
        raise InputError(f"another process is writing to {folder}") from None
    except OSError as error:
        if is_full(error):
            raise
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return lock


def write_whole(path: Path, data: bytes, *, durable: bool = False) -> None:
    """A reader finds the old file or the new one, whenever the writer dies.

    A `durable` file vouches for those beside it: even after a power cut, it exists only if they are complete.
    """
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.write_bytes(data)
        if durable:
            with ThreadPoolExecutor() as pool:  # Side by side, they share one wait for the disk.
                list(pool.map(_sync, _vouched_for(path.parent)))
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def _vouched_for(folder: Path) -> list[Path]:
    files = folder.rglob("*") if (folder / CONFIG).exists() else folder.iterdir()
    return [path for path in files if path.is_file()]


def _sync(path: Path) -> None:
    if path.name != LOCK:  # On network storage, closing any handle of it would release the lock.
        with path.open("rb") as file:
            os.fsync(file.fileno())


def write_json(
    path: Path, content: Mapping[str, Any], indent: int | None = None, *, durable: bool = False
) -> None:
    text = json.dumps({"format": FORMAT, **content}, indent=indent, ensure_ascii=False)
    write_whole(path, f"{text}\n".encode(), durable=durable)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        number = int(content["format"])
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    except (ValueError, KeyError, TypeError):
        raise DamagedFile(f"{path} is damaged") from None
    if number > FORMAT:
        raise InputError(f"{path} has format {number}, from a later release; this one reads up to {FORMAT}")
    migrate = {RESULT: migrations.result_from_1, CERTIFICATE: migrations.certificate_from_1}.get(path.name)
    return migrate(content) if migrate and number == 1 else content
