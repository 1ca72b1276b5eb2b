"""The files that settings name. Each is known by its contents, so that it may move."""

import hashlib
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from envs.errors import InputError
from testbed.settings.keys import FILE, differences, flatten

COPIES: dict[str, Path] = {}
"""On a sweep's workers: where to read each instance file that the config names."""


class Provenance(NamedTuple):
    """All that decides a run."""

    settings: Mapping[str, Any]
    inputs: Mapping[str, str]
    """The digest of each file that they name, where it is known."""

    def changes_to(self, new: "Provenance") -> str:
        """In words; empty if there are none. A file that has only moved is no change."""
        after, edited = dict(flatten(new.settings)), []
        for key, was in flatten(self.settings):
            if not (names_file(was) and names_file(now := after.get(key, ""))):
                continue
            digests = {self.inputs.get(was), new.inputs.get(now)}
            if Path(was).name == Path(now).name:
                after[key] = was
                edited += [f"{path_of(now)} has changed"] * (len(digests - {None}) > 1)
            elif len(digests) == 1 and None not in digests and _member(was) == _member(now):
                after[key] = was
        return "; ".join(filter(None, [differences(self.settings, after), *edited]))


def names_file(value: object) -> bool:
    return isinstance(value, str) and FILE.fullmatch(value) is not None


def is_instance_file(name: str) -> bool:
    return names_file(name) and not _member(name)


def _member(name: str) -> str:
    """The `:Name` of `file.py:Name`."""
    match = FILE.fullmatch(name)
    assert match
    return name[match.end("path") :]


def path_of(name: str) -> Path:
    return Path(name.removesuffix(_member(name)))


def moved_to(name: str, path: Path) -> str:
    return f"{path}{_member(name)}"


def fingerprint(name: str) -> str:
    path = COPIES.get(name, path_of(name))
    try:
        status = path.stat()
        return _digest(path, status.st_size, status.st_mtime_ns)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None


def fingerprints(settings: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each file that these settings name."""
    return {value: fingerprint(value) for _, value in flatten(settings) if names_file(value)}


@lru_cache
def _digest(path: Path, _size: int, _modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_again(name: str, digest: str, written_in: str | None, folder: Path, copy: Path | None = None) -> str:
    """Where a file is now, given that the work which names it was `written_in` one folder and is now in `folder`.

    It may have moved along with the folder, or have stayed. Only if it is in neither place is the `copy` used.
    """
    path = path_of(name)
    moved = written_in not in (None, str(folder))
    places = [Path(os.path.normpath(folder / os.path.relpath(path, written_in)))] * moved + [path]
    found = [place for place in places if place.is_file()] or ([copy] if copy and copy.is_file() else [path])
    names = [moved_to(name, place) for place in found]
    return next((each for each in names[:-1] if fingerprint(each) == digest), names[-1])


def renamed(settings: Any, names: Mapping[str, str]) -> Any:
    if isinstance(settings, Mapping):
        return {key: renamed(value, names) for key, value in settings.items()}
    return names.get(settings, settings) if isinstance(settings, str) else settings
