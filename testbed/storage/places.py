"""Where a run, a sweep or the cache is kept: a folder, or a URI that `pyarrow.fs` opens.

All work is done on the local files under `Place.path`. For a folder these are the folder itself, so nothing has
to be moved. `testbed.storage.remote` does the moving for a URI.
"""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from envs.caching.home import can_write, is_uri
from envs.errors import InputError, RunError
from testbed.storage import folders

Content = TypeVar("Content")

logger = logging.getLogger(__name__)


class StoreError(RunError):
    """The store behind a URI did not answer, or refused."""


class Superseded(RunError):
    """A later process has claimed the place."""


class Place:
    """A folder on this machine, or on a disk that it shares."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __truediv__(self, name: str) -> "Place":
        return Place(self.path / name)

    def __str__(self) -> str:
        return str(self.location())

    @property
    def address(self) -> str:
        """What opens it in another process. It may hold credentials, so it is never shown or stored."""
        return str(self.path)

    def location(self, name: str = "") -> Path | str:
        """Of itself or of a file in it, as the user knows it."""
        return self.path / name

    def names(self) -> list[str] | None:
        """Of what is directly in it. None if it does not exist."""
        if not self.path.exists():
            return None
        if not self.path.is_dir():
            raise InputError(f"{self} is a file, not a folder")
        return [entry.name for entry in self.path.iterdir()]

    def runs_with(self, name: str) -> list[str]:
        """The folders, of itself and of those in it, that hold such a file."""
        return sorted(path.parent.name for path in (*self.path.glob(name), *self.path.glob(f"*/{name}")))

    def read(self, name: str) -> bytes | None:
        """One stored file, if it is there."""
        try:
            return (self.path / name).read_bytes()
        except OSError:
            return None

    def pull(self, *patterns: str) -> None:
        """Brings the files that match, at any depth, up to date under `path`."""

    def push(self) -> None:
        """Stores what was written under `path`, and removes what was pulled and then deleted there."""

    def check_writable(self) -> None:
        """Finds early what would otherwise show only when there is something to store."""
        if self.path.is_dir() and not can_write(self.path):
            raise InputError(f"cannot write to {self}")

    def check_usable(self, marker: str, resume: bool) -> bool:
        """Whether it holds earlier work to resume, which `marker` shows. Refuses to write over anything."""
        names = self.names() or []
        if marker in names:
            if not resume:
                raise InputError(
                    f"{self} already holds results. Add --resume to continue them, or choose another --out"
                )
            return True
        if any(
            name not in (folders.LOCK, folders.ATTEMPTS) and not name.endswith(folders.PARTIAL)
            for name in names
        ):
            raise InputError(f"{self} is not empty and has no {marker} to resume from. Choose another --out")
        return False

    @contextmanager
    def claimed(self, patience: float = 0) -> Iterator[Callable[[], None]]:
        """Makes this process its only writer. Yields a cheap check that raises once that is no longer so."""
        lock = folders.claim(self.path, patience)
        try:
            yield lambda: None
        finally:
            lock.release()

    @contextmanager
    def working(self, patience: float = 0) -> Iterator[Callable[[], None]]:
        """Claims a run's folder, puts its saved state under `path`, and stores the new state on leaving.

        Yields `sync`, which stores what is due. Call it often, at moments when the files agree with each other.
        """
        with self.claimed(patience):
            yield lambda: None

    def once(self, name: str, read: Callable[[Path], Content | None], make: Callable[[], bytes]) -> Content:
        """What `read` finds in a file. If that is nothing, one process makes the file while the others wait."""
        path = self.path / name
        if (found := read(path)) is None:
            with FileLock(path.with_suffix(folders.LOCK)):
                if (found := read(path)) is None:
                    folders.write_whole(path, make())
                    found = read(path)
        assert found is not None
        return found


def as_typed(location: Path | str, name: str = "") -> str:
    """A folder, or a file in it, for a message. A path is relative where it can be, and a URI has no options."""
    if isinstance(location, str):
        return "/".join(filter(None, [location.partition("?")[0].rstrip("/"), name]))
    return str((location.relative_to(Path.cwd()) if location.is_relative_to(Path.cwd()) else location) / name)


@contextmanager
def opened(where: str | Path | Place) -> Iterator[Place]:
    """A URI's local files are gone afterwards."""
    if isinstance(where, Place):
        yield where
    elif is_uri(str(where)):
        from testbed.storage.remote import mirrored

        with mirrored(str(where)) as place:
            yield place
    elif re.match(r"[a-z]\w+:/", str(where)):
        raise InputError(
            f"{where} looks like a URI that has lost a slash. Pass a URI as a string, not a Path"
        )
    else:
        yield Place(Path(where).expanduser().absolute())


@contextmanager
def open_out(
    out: str | Path | None, marker: str, resume: bool, described: bool
) -> Iterator[tuple[Place | None, bool]]:
    """The place that `--out` names, and whether it holds earlier work to resume.

    Work that the command has `described` in full can begin there, even though it asks to resume.
    """
    if out is None:
        if resume:
            raise InputError("--resume needs --out: the folder of the work to continue")
        yield None, False
        return
    with opened(out) as place:
        resuming = place.check_usable(marker, resume)
        if resume and not resuming:
            state = "does not exist" if place.names() is None else "is empty"
            absence = f"{place} {state}, so there is nothing to resume"
            if not described:
                raise InputError(absence)
            logger.warning("%s. Starting from the beginning.", absence)
        if not resuming:
            place.check_writable()
        yield place, resuming
