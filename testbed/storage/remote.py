"""A place behind a URI. It is worked on in a temporary folder, and a finished one is laid out as a local one is."""

import secrets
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
from testbed.storage.scratch import scratch_folder
from testbed.storage.uplink import Uplink

WAIT_SECONDS = 1.0
CLAIM_SECONDS = 5.0
"""How often a sweep's driver asks whether another has taken over."""
PROVISIONAL = (folders.CURVES, folders.UNSAVED)
"""An unfinished run shows these in its attempt's folder, since a late copy must not outlast the final state."""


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
                self._copies[path] = _Copy(self.store, key, files[key], Version.of(path))

        sources = _sources(files := self.store.files())
        side_by_side(fetch, (name for name in sources if any(map(PurePosixPath(name).match, patterns))))

    def push(self) -> None:
        self.upload(self.local_files())
        self.drop_deleted()

    def local_files(self) -> list[str]:
        return [path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file()]

    def upload(self, names: Iterable[str]) -> None:
        """Those that the store does not have as they are here."""

        def send(name: str) -> None:
            path = self.path / name
            known, version = self._copies.get(path), Version.of(path)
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
        uplink = Uplink(self, Attempt(self.store / folders.ATTEMPTS, str(self)))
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


@contextmanager
def mirrored(uri: str) -> Iterator[RemotePlace]:
    store = ObjectStore.at(uri)
    with scratch_folder() as scratch:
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
