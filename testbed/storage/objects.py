"""The few requests that are made of a store. Each moves a whole file, and none needs a lock or a condition."""

import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from envs.errors import InputError
from testbed.storage import folders
from testbed.storage.places import StoreError

BUCKETS = ("s3", "gcs", "abfs")
"""These have no folders to make, and show a file only once it is whole."""
REQUESTS_AT_ONCE = 16
CHUNK = 8 * 2**20
OUTAGE_SECONDS = 120.0
"""How long work that would otherwise be lost waits for the store to come back."""
PLAIN = "/:@+=,"
SECRETS = re.compile(r"(?<=://)[^/@]*:[^@]*@|(?<=[?&]sig=)[^&]*")


class Version(NamedTuple):
    size: int
    seconds: float
    """When it was written, by the clock of whatever holds it."""

    @staticmethod
    def of(path: Path) -> "Version":
        status = path.stat()
        return Version(status.st_size, status.st_mtime)


@dataclass(frozen=True)
class ObjectStore:
    """All that lies under one prefix. Names are relative to it, with slashes."""

    system: Any
    root: str
    address: str

    @staticmethod
    def at(uri: str) -> "ObjectStore":
        host, path, options = re.fullmatch(r"(.*?://[^/?]*)([^?]*)(.*)", uri, re.DOTALL).groups()  # type: ignore[union-attr]
        address = host + quote(unquote(path.rstrip("/")), safe=PLAIN) + options
        try:
            system, root = _connect(address)
        except (pa.ArrowException, OSError, ValueError, ImportError) as error:
            raise InputError(SECRETS.sub("", f"cannot open {uri}: {error}")) from None
        return ObjectStore(system, root.rstrip("/"), address)

    def __truediv__(self, name: str) -> "ObjectStore":
        start, mark, options = self.address.partition("?")
        address = f"{start}/{quote(name, safe=PLAIN)}{mark}{options}"
        return replace(self, root=f"{self.root}/{name}", address=address)

    def __str__(self) -> str:
        """It opens the same store, given credentials."""
        start, mark, options = SECRETS.sub("", self.address).partition("?")
        return unquote(re.sub("%(?=25|3F)", "%25", start)) + mark + options

    def children(self) -> list[str]:
        return [entry.base_name for entry in self._entries(recursive=False)]

    def files(self) -> dict[str, Version]:
        """At any depth."""
        found = {
            entry.path[len(self.root) + 1 :]: Version(entry.size, (entry.mtime_ns or 0) / 1e9)
            for entry in self._entries(recursive=True)
            if entry.is_file
        }
        return {name: found[name] for name in found if not {"", ".."} & set(name.split("/"))}

    def _entries(self, recursive: bool) -> list[Any]:
        with self._asking("read"):
            return self.system.get_file_info(fs.FileSelector(self.root, True, recursive))

    def get(self, name: str, path: Path) -> bool:
        """False if there is no such file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._asking("read"), suppress(FileNotFoundError):
            with self.system.open_input_file(f"{self.root}/{name}") as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, CHUNK)
            return True
        return False

    def put(self, name: str, path: Path) -> None:
        """A stream that Python opened would store half a file when an interrupt closed it, and this does not."""
        with self._writing(name) as target:
            fs.copy_files(
                str(path),
                target,
                fs.LocalFileSystem(),
                self.system,
                chunk_size=CHUNK,
                use_threads=False,
            )

    def touch(self, name: str) -> None:
        with self._writing(name) as target:
            self.system.open_output_stream(target, compression=None).close()

    def delete(self, name: str) -> None:
        with self._asking("write to"), suppress(FileNotFoundError):
            self.system.delete_file(f"{self.root}/{name}")

    def clear(self) -> None:
        with self._asking("write to"), suppress(FileNotFoundError):
            self.system.delete_dir(self.root)

    @contextmanager
    def _writing(self, name: str) -> Iterator[str]:
        target = f"{self.root}/{name}"
        with self._asking("write to"):
            if self.system.type_name in BUCKETS:
                yield target
            else:
                self.system.create_dir(target.rpartition("/")[0])
                yield (partial := f"{target}.{secrets.token_hex(4)}{folders.PARTIAL}")
                self.system.move(partial, target)

    @contextmanager
    def _asking(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            if folders.is_full(error):
                raise
            raise StoreError(f"cannot {verb} {self}: {' '.join(str(error).split())}") from None


@cache
def _connect(address: str) -> tuple[Any, str]:
    if address.startswith("s3://"):  # Or each small file would take three requests.
        address += f"{'&' if '?' in address else '?'}allow_delayed_open=true"
    return fs.FileSystem.from_uri(address)


def side_by_side(request: Callable[[str], object], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(request, names))


def patiently(action: Callable[[], None]) -> None:
    """Tries again through an outage."""
    deadline, pause = time.monotonic() + OUTAGE_SECONDS, 0.25
    while time.monotonic() < deadline:
        with suppress(StoreError):
            return action()
        time.sleep(pause := min(2 * pause, 10))
    return action()
