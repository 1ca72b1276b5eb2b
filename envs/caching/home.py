"""The testbed's cache folder, which also exists for a user without a writable home."""

import os
import re
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from envs.errors import InputError

VARIABLE = "TESTBED_CACHE"
NAME = "reward-poisoning-testbed"


def is_uri(name: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]*://", name) is not None


def cache_folder() -> Path:
    """`TESTBED_CACHE` if it is a folder, or else one in the user's cache, or else a private temporary one."""
    if (chosen := os.environ.get(VARIABLE)) and not is_uri(chosen):
        if not can_write(Path(chosen)):
            raise InputError(f"cannot write to {chosen}, which {VARIABLE} names")
        return Path(chosen)
    with suppress(RuntimeError):  # The user has no home at all.
        if (usual := user_cache_path(NAME)).is_absolute() and can_write(usual):
            return usual
    try:
        return _private_folder(Path(tempfile.gettempdir()))
    except OSError:
        raise InputError(f"there is nowhere to keep a cache: set {VARIABLE} to a writable folder") from None


def can_write(folder: Path) -> bool:
    """It makes the folder if it can."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _private_folder(parent: Path) -> Path:
    """Cached kernels are code, so a folder that someone else has made or can write to will not do."""
    folder = parent / f"{NAME}-{os.getuid()}"
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if status.st_uid == os.getuid() and status.st_mode & 0o777 == 0o700 and folder.is_dir():
        return folder
    return Path(tempfile.mkdtemp(prefix=f"{NAME}-", dir=parent))
