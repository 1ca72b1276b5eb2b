"""Where numba keeps the testbed's compiled kernels, and under which names.

By itself, numba notices an edit to a kernel's own file but not to the code and constants that it imports, and it
refuses to compile where it finds no writable folder.
"""

import hashlib
import sys
import time
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from numba.core import caching, config

from envs import IMPORTED_AT
from envs.caching.home import cache_folder, can_write

ROOT = Path(__file__).parents[2]
KERNEL_PACKAGES = ("envs", "victims", "attackers", "testbed")


class KernelLocator(caching.InTreeCacheLocator):
    """Puts a digest of all the sources that a kernel can reach into the names of its files."""

    def __init__(self, function: FunctionType, file: str) -> None:
        super().__init__(function, file)
        self._function, self._folder = function, _folder_for(file)

    @classmethod
    def from_function(cls, function: FunctionType, file: str) -> "KernelLocator | None":
        """None leaves another library's kernel to numba."""
        ours = any(Path(file).is_relative_to(ROOT / package) for package in KERNEL_PACKAGES)
        return cls(function, file) if ours else None

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_disambiguator(self) -> str:
        enclosed = (cell.cell_contents for cell in self._function.__closure__ or ())
        modules = (sys.modules.get(getattr(value, "__module__", "")) for value in (self._function, *enclosed))
        files = frozenset(Path(file) for module in modules if (file := getattr(module, "__file__", None)))
        return f"{super().get_disambiguator()}-{_digest(files)}"


def install(_numba: ModuleType) -> None:
    caching.CacheImpl._locator_classes.insert(0, KernelLocator)
    load = caching.Cache.load_overload

    def load_promptly(kernels: caching.Cache, signature: Any, context: Any) -> Any:
        """numba would first import all that it needs to compile, which takes far longer than loading."""
        if not isinstance(kernels._impl.locator, KernelLocator):
            return load(kernels, signature, context)
        from numba.core.runtime import rtsys
        from numba.cpython import hashing  # noqa: F401 (it defines symbols that kernels may use)

        rtsys.initialize(context)
        return kernels._load_overload(signature, context)

    caching.Cache.load_overload = load_promptly


def _folder_for(file: str) -> Path:
    """`NUMBA_CACHE_DIR`, or else beside the source, or else in the testbed's cache."""
    name = KernelLocator.get_suitable_cache_subpath(file)
    chosen = [Path(config.CACHE_DIR, name)] if config.CACHE_DIR else []
    usual = filter(can_write, [*chosen, Path(file).with_name("__pycache__")])
    return next(usual, None) or cache_folder() / "kernels" / name


@cache
def _digest(files: frozenset[Path]) -> str:
    """Of these files, and of all the testbed's that they import, however indirectly."""
    reached, waiting = set(files), list(files)
    while waiting:
        found = set(_imports(waiting.pop())) - reached
        reached |= found
        waiting += found
    digest = hashlib.sha256()
    for file in sorted(reached):
        digest.update(file.read_bytes())
        if IMPORTED_AT < file.stat().st_ctime <= time.time():
            # This process may hold the code from before the edit, so no other may load what it compiles.
            digest.update(str(IMPORTED_AT).encode())
    return digest.hexdigest()[:16]


def _imports(file: Path) -> Iterator[Path]:
    """An import at a module's top level leaves its names in the bytecode, which is faster to load than to parse."""
    code = SourceFileLoader(file.stem, str(file)).get_code(file.stem)
    names = code.co_names if code else ()
    for name in names:
        if name.partition(".")[0] in KERNEL_PACKAGES:
            path = ROOT.joinpath(*name.split("."))
            members = (path / member for member in ("__init__", *names)) if path.is_dir() else [path]
            yield from filter(Path.is_file, (member.with_name(f"{member.name}.py") for member in members))
