"""What a folder holds after something went wrong: an interrupt, a full disk or a damaged file."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from envs.errors import InputError, RunError
from testbed.storage import folders
from testbed.storage.places import Place

LONGEST_LINE = 1024
NAMED_RUNS = 5

logger = logging.getLogger(__name__)


@contextmanager
def explained(place: Place) -> Iterator[None]:
    """Says after an interrupt or on a full disk what was kept of the work in `place`, and how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        said = ""
        with suppress(InputError, RunError):  # The store may be what the user gave up on.
            said = _what_is_kept(place) + _how_to_go_on(place)
        raise KeyboardInterrupt(said) from None
    except OSError as error:
        if not folders.is_full(error):
            raise
        full = Path(error.filename).parent if error.filename else place.path
        cause = os.strerror(error.errno or 0)
        raise RunError(f"cannot write to {full}: {cause}. Make room there.{_how_to_go_on(place)}") from None


def _how_to_go_on(place: Place) -> str:
    begun = {folders.CONFIG, folders.SWEEP, folders.REQUEST}.intersection(place.names() or ())
    return f" Continue with --resume --out {shlex.quote(str(place))}" if begun else ""


def _what_is_kept(place: Place) -> str:
    if folders.REQUEST in (place.names() or ()):
        place = place / folders.RUNS
    if behind := place.runs_with(folders.UNSAVED):
        names = ", ".join(behind[:NAMED_RUNS]) + ", ..." * (len(behind) > NAMED_RUNS)
        return f"What {names} trained since its last checkpoint is lost."
    return (
        "Saved."
        if any(map(place.runs_with, (folders.CHECKPOINT, folders.RESULT)))
        else "Nothing was trained."
    )


def record_error(folder: Path, text: str) -> None:
    """Marks a sweep's run as failed. The first line of `text` goes into the table."""
    folder.mkdir(parents=True, exist_ok=True)
    folders.write_whole(folder / folders.ERROR, text.encode(errors="replace"))
    (folder / folders.UNSAVED).unlink(missing_ok=True)


def is_settled(folder: Path) -> bool:
    return (folder / folders.RESULT).exists() or (folder / folders.ERROR).exists()


def whole_result(folder: Path) -> dict[str, Any]:
    """A finished run's result. Raises `DamagedFile` if it, or a file that it vouches for, was cut short.

    A file that is gone is no damage: its owner may have wanted the room.
    """
    result = folders.read_json(folder / folders.RESULT)
    if not all(isinstance(result.get(key), int) for key in ("episodes", "steps")):
        raise folders.DamagedFile(f"{folder / folders.RESULT} is damaged")
    for name, column, value in (
        (folders.EPISODES, 0, result["episodes"] - 1),
        (folders.CURVES, 1, result["steps"]),
    ):
        if (end := _end_of(folder / name)) is not None:
            cells = end[:-1].rpartition(b"\n")[2].split(b",")
            if not end.endswith(b"\n") or cells[column : column + 1] != [b"%d" % value]:
                raise folders.DamagedFile(f"{folder / name} is damaged")
    for name in (folders.CERTIFICATE, folders.POLICIES):
        if (end := _end_of(folder / name)) is not None and not end.rstrip().endswith(b"}"):
            raise folders.DamagedFile(f"{folder / name} is damaged")
    return result


def is_finished(folder: Path) -> bool:
    """Whether the run has a result, and all its files are whole."""
    try:
        return (folder / folders.RESULT).exists() and bool(whole_result(folder))
    except folders.DamagedFile:
        return False


def reopen(folder: Path) -> None:
    """Readies a run that is unfinished, failed or damaged for more work. The caller holds a lock on it."""
    if (folder / folders.RESULT).exists() and not is_finished(folder):
        logger.warning("%s has a damaged file, so it is done again.", folder)
        (folder / folders.RESULT).unlink()
    for name in (folders.ERROR, folders.UNSAVED):
        (folder / name).unlink(missing_ok=True)


def _end_of(path: Path) -> bytes | None:
    if not path.exists():
        return None
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - LONGEST_LINE))
        return file.read()
