"""Temporary folders that do not pile up when their processes are killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock

from testbed.storage import folders

PREFIX = "testbed-scratch-"
CONTENT = "content"
"""Made once the folder is locked."""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """When it goes, so do those of this user whose processes have died."""
    try:
        with (
            TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True) as folder,
            FileLock(Path(folder, folders.LOCK)),
        ):
            (content := Path(folder, CONTENT)).mkdir()
            yield content
    finally:
        _remove_abandoned()


def _remove_abandoned() -> None:
    for folder in Path(gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # It is in use, or another process has just removed it.
            if folder.lstat().st_uid == os.getuid() and (folder / CONTENT).exists():
                with FileLock(folder / folders.LOCK, timeout=0):
                    shutil.rmtree(folder)
