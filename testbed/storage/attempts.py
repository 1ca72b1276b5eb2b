"""Fencing on a store that has no locks: the latest attempt owns a folder, and earlier ones cannot harm it.

An attempt writes only under a name of its own, and always in this order:

- To begin, it writes its claim, and then looks for the latest saved state.
- To save, it writes its state, and then looks for a later claim. If there is one, it stops.

So a state that was saved without meeting a later claim is seen by every later attempt. Only such a state is
ever copied to the folder's plain names, and whoever copies it, however late, writes the same bytes. This needs
only that a listing shows what was written before it, as on S3, GCS, Azure and HDFS.
"""

import secrets
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from testbed.storage.objects import ObjectStore, Version
from testbed.storage.places import StoreError, Superseded

CLAIM = "claim"
ALIVE = "alive"
FAILED = "failed"
STATE = ".zip"
BEAT_SECONDS = 10.0
DEAD_SECONDS = 60.0
"""An attempt that others wait for is given up after this long without a sign of life."""


class Attempt:
    """`store` holds a folder for each attempt, and their names sort by age. `owned` is what they compete for."""

    def __init__(self, store: ObjectStore, owned: str) -> None:
        self._store, self._owned, self._saves = store, owned, 0
        earlier = [int(number) for name in store.children() if (number := name.partition("-")[0]).isdigit()]
        self.name = f"{max(earlier, default=0) + 1:06}-{secrets.token_hex(4)}"
        self.own = store / self.name
        self._files: dict[str, Version] = {}
        self.own.touch(CLAIM)

    def check(self) -> dict[str, Version]:
        """Raises unless it is still the latest. Gives the files of all attempts."""
        self._files = self._store.files()
        if latest(self._files) != self.name:
            raise Superseded(f"another process has taken over {self._owned}")
        return self._files

    def restore(self, folder: Path) -> bool:
        """Unpacks the latest state that is whole. False if there is none."""
        for name in sorted((name for name in self.check() if name.endswith(STATE)), reverse=True):
            with tempfile.NamedTemporaryFile() as copy, suppress(zipfile.BadZipFile):
                if self._store.get(name, Path(copy.name)):
                    with zipfile.ZipFile(copy.name) as archive:
                        if archive.testzip() is None:
                            archive.extractall(folder)
                            return True
        return False

    def save(self, folder: Path, names: Iterable[str]) -> list[str]:
        """Stores these files as one, so that they are found together or not at all. Gives the states it outdates."""
        self._saves += 1
        state = f"{self.name}/{self._saves:09}{STATE}"
        with tempfile.NamedTemporaryFile() as copy:
            with zipfile.ZipFile(copy.name, "w", strict_timestamps=False) as archive:
                for name in names:
                    archive.write(folder / name, name)
            self._store.put(state, Path(copy.name))
        try:
            return [name for name in self.check() if name.endswith(STATE) and name < state]
        except Superseded:
            self._store.delete(state)
            raise

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self._store.delete(name)

    def conclude(self) -> None:
        """Removes all attempts, the earlier ones first. One that is still at work finds its claim gone."""
        with suppress(StoreError):  # What is left behind does no harm.
            self.discard(name for name in self._files if name.endswith(CLAIM) and name < self.name)
            self._store.clear()

    @contextmanager
    def showing_life(self) -> Iterator[None]:
        def beat() -> None:
            while not over.wait(BEAT_SECONDS):
                with suppress(StoreError):
                    self.own.touch(ALIVE)

        over, thread = threading.Event(), threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        except BaseException:
            with suppress(StoreError):
                self.own.touch(FAILED)
            raise
        finally:
            over.set()
            thread.join()


def latest(files: Iterable[str]) -> str | None:
    """The attempt that owns the folder, among these files of all attempts."""
    return max((name.partition("/")[0] for name in files if name.endswith(f"/{CLAIM}")), default=None)
