"""Checkpoints: trusted pickles that serve only to resume under the same versions and inputs."""

import json
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from envs.errors import InputError
from testbed.storage import folders


class Checkpoint(NamedTuple):
    victim: Any
    ledger: bytes
    lengths: dict[str, int]
    """Of the log files."""
    rows: int
    episodes: int
    """Of those rows, the episodes that finished."""
    seconds: float
    cpu_seconds: float


def save(folder: Path, checkpoint: Checkpoint, inputs: dict[str, str], durable: bool) -> None:
    """`inputs` are the digests of the files that the run reads. They and the versions form a line of JSON."""
    stamp = json.dumps(folders.versions() | inputs).encode()
    folders.write_whole(
        folder / folders.CHECKPOINT, stamp + b"\n" + cloudpickle.dumps(checkpoint), durable=durable
    )


def load(folder: Path, inputs: dict[str, str]) -> Checkpoint | None:
    path = folder / folders.CHECKPOINT
    if not path.exists():
        return None
    try:
        with path.open("rb") as file:
            then, now = json.loads(file.readline()), folders.versions() | inputs
            if changed := [key for key in now if then.get(key) != now[key]]:
                raise InputError(f"{path} cannot be resumed, since these have changed: {', '.join(changed)}")
            return pickle.load(file)
    except (json.JSONDecodeError, UnicodeDecodeError, pickle.UnpicklingError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to start this run again") from None
