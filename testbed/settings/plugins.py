"""Loads what a config names as `module:Name` or `path/to/file.py:Name`, and nothing else."""

import hashlib
import importlib
import inspect
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from envs.errors import InputError, unknown
from testbed import PACKAGES
from testbed.settings.keys import FILE

_loaded: dict[str, Any] = {}
_local_modules: set[ModuleType] = set()


def load(reference: str) -> Any:
    if reference not in _loaded:
        where, _, name = reference.rpartition(":")
        before = set(sys.modules)
        try:
            module = _from_file(Path(where)) if FILE.fullmatch(reference) else _from_name(where)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{where} cannot be imported: {type(error).__name__}: {error}{_hint(error)}"
            ) from None
        for candidate in [module, *(sys.modules[new] for new in set(sys.modules) - before)]:
            if _is_local(candidate):
                _local_modules.add(candidate)
        send_by_value(cloudpickle)
        try:
            _loaded[reference] = reduce(getattr, name.split("."), module)
        except AttributeError:
            own = [
                key
                for key, value in vars(module).items()
                if getattr(value, "__module__", "") == module.__name__
            ]
            raise unknown(f"name in {where}:", name, own) from None
        if not callable(_loaded[reference]):
            raise InputError(
                f"{reference} is a {type(_loaded.pop(reference)).__name__}, not a class or function"
            )
    return _loaded[reference]


def _from_name(name: str) -> ModuleType:
    _search_last(Path.cwd())
    return importlib.import_module(name)


def _from_file(path: Path) -> ModuleType:
    """The file's folder becomes a package with a private name, so it may even be called `envs`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    name = "_plugins_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:8]
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(path.parent)]
    _search_last(path.parent)
    importlib.invalidate_caches()
    return importlib.import_module(f"{name}.{path.stem}")


def _search_last(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _hint(error: Exception) -> str:
    package = (getattr(error, "name", None) or "").partition(".")[0]
    if isinstance(error, ImportError) and package in PACKAGES:
        return f". Here `{package}` is the testbed's own package; import a file beside yours with `from . import x`"
    return ""


def _is_local(module: ModuleType) -> bool:
    """Whether it is the user's own code, which other nodes cannot be expected to have."""
    file = getattr(module, "__file__", None)
    if (
        not file
        or module.__name__.partition(".")[0] in PACKAGES
        or sys.modules.get(module.__name__) is not module
    ):
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not installed and not Path(file).is_relative_to(Path(inspect.__file__).parent)


def send_by_value(pickler: ModuleType) -> None:
    """Makes this copy of cloudpickle carry the user's code itself, instead of its name."""
    for module in _local_modules:
        pickler.register_pickle_by_value(module)


def export() -> bytes:
    """Everything that has been loaded, for `adopt` in another process."""
    return cloudpickle.dumps(_loaded)


def adopt(exported: bytes) -> None:
    _loaded.update(cloudpickle.loads(exported))
