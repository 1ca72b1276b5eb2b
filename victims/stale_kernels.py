"""Numba's disk cache notices an edit to a kernel's own file, but not to the files whose code it calls."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path


def forget_stale_kernels(package_file: str, *also_calls: str) -> None:
    """Drops a package's cached kernels if any of its modules, or one of `also_calls`, is newer than they are."""
    folder = Path(package_file).parent
    others = (Path(spec.origin) for name in also_calls if (spec := find_spec(name)) and spec.origin)
    edited = max(source.stat().st_mtime for source in (*folder.glob("*.py"), *others))
    for index in folder.glob("__pycache__/*.nbi"):
        with suppress(OSError):  # Another process may have got there first.
            if index.stat().st_mtime < edited:
                index.unlink()
