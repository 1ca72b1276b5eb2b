"""A place behind a URI. It is worked on in a temporary folder, and a finished one is laid out as a local one is."""

import logging
import secrets
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from envs.errors import InputError, RunError
from testbed.storage import attempts, folders
from testbed.storage.attempts import Attempt
from testbed.storage.objects import ObjectStore, Version, patiently, side_by_side
from testbed.storage.places import Content, Place, StoreError, Superseded

FIRST_FLUSH_SECONDS = 1.0
"""A run that is over sooner is uploaded only once."""
FLUSH_SECONDS = 15.0
UPLOAD_SHARE = 0.1
"""Of a run's time, at most, for each of its flushes and its checkpoints."""
WAIT_SECONDS = 1.0
CLAIM_SECONDS = 5.0
"""How often a sweep's driver asks whether another has taken over."""
PROVISIONAL = (folders.CURVES, folders.UNSAVED)
"""An unfinished run shows these in its attempt's folder, since a late copy must not outlast the final state."""

logger = logging.getLogger(__name__)


class _Copy(NamedTuple):
    """A local file that equals the one that `store` holds under `name`."""

    store: ObjectStore
    name: str
    stored: Version | None
    local: Version


class RemotePlace(Place):
    def __init__(self, path: Path, store: ObjectStore, copies: dict[Path, _Copy]) -> None:
        """`copies` is shared with the places above and below it."""
        super().__init__(path)
        self.store, self._copies = store, copies

    def __truediv__(self, name: str) -> "RemotePlace":
        return RemotePlace(self.path / name, self.store / name, self._copies)

    @property
    def address(self) -> str:
        return self.store.address

    def location(self, name: str = "") -> str:
        return str(self.store / name if name else self.store)

    def names(self) -> list[str] | None:
        with _as_bad_input():
            return self.store.children() or None

    def runs_with(self, name: str) -> list[str]:
        files = self.store.files()
        found = [self.path / each for each in _sources(files) if PurePosixPath(each).name == name]
        if name == folders.CHECKPOINT:
            found += [(self.path / each).parents[2] for each in files if each.endswith(attempts.STATE)]
        return sorted({path.parent.name for path in found})

    def read(self, name: str) -> bytes | None:
        return super().read(name) if self.store.get(name, self.path / name) else None

    def pull(self, *patterns: str) -> None:
        def fetch(name: str) -> None:
            path, key = self.path / name, sources[name]
            known = self._copies.get(path)
            if not (known and known.stored == files[key] and path.exists()) and self.store.get(key, path):
                self._copies[path] = _Copy(self.store, key, files[key], _version(path))

        sources = _sources(files := self.store.files())
        side_by_side(fetch, (name for name in sources if any(map(PurePosixPath(name).match, patterns))))

    def push(self) -> None:
        self.upload(_files_in(self.path))
        self.drop_deleted()

    def upload(self, names: Iterable[str]) -> None:
        """Those that the store does not have as they are here."""

        def send(name: str) -> None:
            path = self.path / name
            known, version = self._copies.get(path), _version(path)
            if not (known and known.local == version):
                self.store.put(name, path)
                self._copies[path] = _Copy(self.store, name, None, version)

        side_by_side(send, names)

    def drop_deleted(self) -> None:
        inside = f"{self.path}/"
        for path in [path for path in self._copies if str(path).startswith(inside) and not path.exists()]:
            self._copies[path].store.delete(self._copies[path].name)
            del self._copies[path]

    def check_writable(self) -> None:
        with _as_bad_input():
            self.store.touch(name := f"{secrets.token_hex(8)}{folders.PARTIAL}")
            self.store.delete(name)

    @contextmanager
    def claimed(self, patience: float = 0) -> Iterator[Callable[[], None]]:
        """Nothing tells a dead writer from a slow one, so the claim is taken over, and the earlier writer stops."""

        due = 0.0

        def check() -> None:
            nonlocal due
            if time.monotonic() > due:
                due = time.monotonic() + CLAIM_SECONDS
                with suppress(StoreError):
                    attempt.check()

        self.path.mkdir(parents=True, exist_ok=True)
        attempt = Attempt(self.store / folders.ATTEMPTS, str(self))
        try:
            yield check
        finally:
            with suppress(RunError):
                attempt.check()
                attempt.conclude()

    @contextmanager
    def working(self, patience: float = 0) -> Iterator[Callable[[], None]]:
        self.path.mkdir(parents=True, exist_ok=True)
        uplink = _Uplink(self, Attempt(self.store / folders.ATTEMPTS, str(self)))
        try:
            yield uplink.sync
        except BaseException:
            with suppress(RunError):  # The first cause is the one to tell.
                uplink.leave()
            raise
        patiently(uplink.leave)

    def once(self, name: str, read: Callable[[Path], Content | None], make: Callable[[], bytes]) -> Content:
        path, rivals = self.path / name, self.store / folders.ATTEMPTS / name

        def stored() -> Content | None:
            return read(path) if self.store.get(name, path) else None

        def publish(attempt: Attempt) -> None:
            attempt.save(self.path, [name])
            self.store.put(name, path)

        seen, since = dict[str, Version](), 0.0
        while (found := stored()) is None:
            if (files := rivals.files()) != seen:
                seen, since = files, time.monotonic()
            maker = attempts.latest(files)
            if (
                maker
                and f"{maker}/{attempts.FAILED}" not in files
                and time.monotonic() - since < attempts.DEAD_SECONDS
            ):
                time.sleep(WAIT_SECONDS)
                continue
            with suppress(Superseded):
                attempt = Attempt(rivals, self.location(name))
                time.sleep(WAIT_SECONDS)  # Of those that began together, only the last need do the work.
                if stored() is None:
                    if not attempt.restore(self.path):
                        with attempt.showing_life():
                            path.write_bytes(make())
                    patiently(partial(publish, attempt))
                attempt.conclude()
        return found


class _Uplink:
    """Keeps the store in step with a run's local files, through one attempt."""

    def __init__(self, place: RemotePlace, attempt: Attempt) -> None:
        self._place, self._attempt = place, attempt
        names = place.store.children()
        self._published = folders.RESULT in names
        # A local folder that was uploaded has its checkpoint under the plain name.
        if self._published or (not attempt.restore(place.path) and folders.CHECKPOINT in names):
            place.pull("*")
        self._saved, self._marked = self._state(), False
        self._flush_at, self._save_at = time.monotonic() + FIRST_FLUSH_SECONDS, 0.0

    def sync(self) -> None:
        """An outage is no reason to stop training."""
        start, checkpoint = time.monotonic(), self._place.path / folders.CHECKPOINT
        saving = (
            start >= self._save_at
            and checkpoint.exists()
            and _version(checkpoint) != self._saved.get(folders.CHECKPOINT)
        )
        if not saving and start < self._flush_at:
            return
        failed = False
        try:
            self._flush()
            if saving:
                self._attempt.discard(self._save())
        except StoreError as error:
            failed = True
            logger.warning("%s. Training goes on, and the upload is tried again.", error)
        rest = (time.monotonic() - start) / UPLOAD_SHARE
        self._flush_at = start + max(FLUSH_SECONDS, 0 if saving else rest)
        if saving:
            self._save_at = start + max(rest, FLUSH_SECONDS * failed)

    def leave(self) -> None:
        place, state = self._place, self._state()
        if folders.RESULT not in state:
            self._flush()
            if state != self._saved:
                self._attempt.discard(self._save())
            if not (place.path / folders.UNSAVED).exists():
                self._attempt.own.delete(folders.UNSAVED)
            return
        if not (self._published and state == self._saved):
            names = _files_in(place.path)
            place.upload(name for name in names if name.startswith(folders.EVENTS))
            self._save()
            place.upload(name for name in names if name != folders.RESULT)
            place.upload([folders.RESULT])
        self._attempt.conclude()

    def _flush(self) -> None:
        """What lets the run be watched. None of it is needed to carry on."""
        place, own = self._place, self._attempt.own
        self._attempt.check()
        place.drop_deleted()
        place.upload(filter(_is_live, _files_in(place.path)))
        if (curves := place.path / folders.CURVES).exists():
            own.put(folders.CURVES, curves)
        if not self._marked:
            own.touch(folders.UNSAVED)
            self._marked = True

    def _save(self) -> list[str]:
        outdated = self._attempt.save(self._place.path, state := self._state())
        self._saved = state
        return outdated

    def _state(self) -> dict[str, Version]:
        names = (name for name in _files_in(self._place.path) if name == folders.CONFIG or not _is_live(name))
        return {name: _version(self._place.path / name) for name in names if not name.startswith(".")}


@contextmanager
def mirrored(uri: str) -> Iterator[RemotePlace]:
    store = ObjectStore.at(uri)
    with tempfile.TemporaryDirectory(prefix="testbed-") as scratch:
        path = Path(scratch, PurePosixPath(store.root).name)
        try:
            yield RemotePlace(path, store, {})
        except (InputError, RunError) as error:
            error.args = (str(error).replace(str(path), str(store).partition("?")[0]),)
            raise


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise InputError(str(error)) from None


def _is_live(name: str) -> bool:
    """Whether any attempt may write it under its plain name.

    All write the same settings, each has an event file of its own, and a result overrules an error.
    """
    return name in (folders.CONFIG, folders.ERROR) or name.startswith(folders.EVENTS)


def _sources(files: Iterable[str]) -> dict[str, str]:
    """The stored name of each of a folder's files. An unfinished run has some in its latest attempt."""
    plain, unfinished = {}, defaultdict(set)
    for name in files:
        run, hidden, rest = name.partition(f"{folders.ATTEMPTS}/")
        if hidden:
            unfinished[run].add(rest)
        else:
            plain[name] = name
    provisional = {
        run + name: f"{run}{folders.ATTEMPTS}/{stored}"
        for run, held in unfinished.items()
        for name in PROVISIONAL
        if run + folders.RESULT not in plain and (stored := f"{attempts.latest(held)}/{name}") in held
    }
    return plain | provisional


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _version(path: Path) -> Version:
    status = path.stat()
    return Version(status.st_size, status.st_mtime)
