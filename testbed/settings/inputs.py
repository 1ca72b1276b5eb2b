"""The files that settings name, and the folder of a target. Each is known by its contents, so that it may move."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from envs.errors import InputError
from testbed.settings.keys import FILE, TARGET, differences, flatten, is_ours
from testbed.storage.policies import policy_folder

COPIES: dict[str, Path] = {}
"""On a sweep's workers: where to read each instance file and target that the config names."""


class Provenance(NamedTuple):
    """All that decides a run."""

    settings: Mapping[str, Any]
    inputs: Mapping[str, str]
    """The digest of each file that they name, where it is known."""

    def changes_to(self, new: "Provenance") -> str:
        """In words; empty if there are none. A file that has only moved is no change."""
        after, edited = dict(flatten(new.settings)), []
        for key, was in flatten(self.settings):
            if not (names_input(key, was) and names_input(key, now := after.get(key, ""))):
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


def names_policy(key: str, value: object) -> bool:
    """Whether a setting is the folder of a target, which `keys.plain` has made absolute. It may since have gone."""
    if key != TARGET or not isinstance(value, str) or names_file(value):
        return False
    return Path(value).is_absolute() and not Path(value).is_file()


def names_input(key: str, value: object) -> bool:
    return (names_file(value) and is_ours(key, str(value))) or names_policy(key, value)


def is_instance_file(name: str) -> bool:
    return names_file(name) and is_data(name)


def is_data(name: str) -> bool:
    """Whether an input is read, and not imported."""
    return not _member(name)


def _member(name: str) -> str:
    """The `:Name` of `file.py:Name`."""
    match = FILE.fullmatch(name)
    return name[match.end("path") :] if match else ""


def path_of(name: str) -> Path:
    return Path(name.removesuffix(_member(name)))


def moved_to(name: str, path: Path) -> str:
    return f"{path}{_member(name)}"


def fingerprint(name: str) -> str:
    path = COPIES.get(name, path_of(name))
    try:
        if names_file(name):
            return _file_digest(path)
        home = policy_folder(path)
        files = sorted(filter(Path.is_file, home.rglob("*")))
        listing = "".join(f"{file.relative_to(home)} {_file_digest(file)}\n" for file in files)
        return hashlib.sha256(listing.encode()).hexdigest()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None


def fingerprints(settings: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each file that these settings name."""
    return {value: fingerprint(value) for key, value in flatten(settings) if names_input(key, value)}


def copy(name: str, to: Path) -> None:
    """Of a target's folder, only its policy."""
    if names_file(name):
        shutil.copyfile(path_of(name), to)
    else:
        shutil.rmtree(to, ignore_errors=True)
        shutil.copytree(policy_folder(Path(name)), partial := to.with_suffix(".partial"), dirs_exist_ok=True)
        partial.replace(to)


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _digest(path, status.st_size, status.st_mtime_ns)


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
    found = [place for place in places if place.exists()] or ([copy] if copy and copy.exists() else [path])
    names = [moved_to(name, place) for place in found]
    return next((each for each in names[:-1] if fingerprint(each) == digest), names[-1])


def renamed(settings: Any, names: Mapping[str, str]) -> Any:
    if isinstance(settings, Mapping):
        return {key: renamed(value, names) for key, value in settings.items()}
    return names.get(settings, settings) if isinstance(settings, str) else settings
