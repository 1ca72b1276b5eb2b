"""Checkpoints: trusted pickles that serve only to resume under the same versions, settings and inputs."""

import json
import logging
import pickle
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from envs.errors import InputError
from testbed.runs import logs
from testbed.runs.channel import Passed
from testbed.runs.figures import SincePoint
from testbed.settings.inputs import Provenance
from testbed.storage import folders

logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    victim: Any
    ledger: bytes
    passed: Passed
    since_point: SincePoint
    lengths: dict[str, int]
    """Of the log files."""
    rows: int
    seconds: float
    cpu_seconds: float


class Stamp(NamedTuple):
    """A line of JSON in front of the pickle."""

    versions: dict[str, str]
    folder: str
    settings: Any
    inputs: Any
    checksum: int

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.settings, self.inputs)


def save(folder: Path, checkpoint: Checkpoint, provenance: Provenance, durable: bool) -> None:
    content = cloudpickle.dumps(checkpoint)
    stamp = Stamp(folders.versions(), str(folder), *provenance, zlib.crc32(content))
    line = json.dumps(stamp._asdict()).encode()
    folders.write_whole(folder / folders.CHECKPOINT, line + b"\n" + content, durable=durable)


def stamp_of(folder: Path) -> Stamp | None:
    """None unless the folder has a checkpoint whose first line this release can read."""
    try:
        with (folder / folders.CHECKPOINT).open("rb") as file:
            return Stamp(**json.loads(file.readline()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def check_unchanged(folder: Path, then: Provenance, now: Provenance) -> None:
    if changes := then.changes_to(now):
        raise InputError(f"{folder} cannot be resumed with other settings: {changes}")


def load(folder: Path, provenance: Provenance) -> Checkpoint | None:
    """None if the run must begin at its start: it has no checkpoint, or that or its logs are damaged."""
    path = folder / folders.CHECKPOINT
    if not path.exists():
        return None
    with path.open("rb") as file:
        line, content = file.readline(), file.read()
    stamp, damaged = stamp_of(folder), folders.CHECKPOINT
    if stamp is None and line.startswith(b'{"reward-poisoning-testbed"'):
        raise InputError(f"{path} is from an earlier release. Finish the run with that, or delete this file")
    if stamp is not None:
        check_unchanged(folder, stamp.provenance, provenance)
        if changed := [name for name, now in folders.versions().items() if stamp.versions.get(name) != now]:
            raise InputError(f"{path} cannot be resumed, since these have changed: {', '.join(changed)}")
        if stamp.checksum == zlib.crc32(content):
            saved = pickle.loads(content)
            if not (damaged := " and ".join(logs.cut_short(folder, saved.lengths))):
                return saved
    logger.warning("%s starts again, because of damage to %s.", folder, damaged)
    path.unlink()
    return None
