"""Loads what a config names as `module:Name` or `path/to/file.py:Name`, and nothing else."""

import hashlib
import importlib
import sys
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from envs.errors import InputError, unknown
from testbed import PACKAGES
from testbed.settings.keys import FILE

_loaded: dict[str, Any] = {}
_adopted: dict[str, Any] = {}
_sources: dict[str, bytes] = {}
"""Of each file's module, when it was imported."""
_local_modules: set[str] = set()


def load(reference: str) -> Any:
    """Its definition as of now, so that an edited file or a redefined class takes effect."""
    if reference in _adopted:
        return _adopted[reference]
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
    _local_modules.update(filter(_is_local, {module.__name__} | sys.modules.keys() - before))
    send_by_value(cloudpickle)
    try:
        found: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise InputError(f"{where}: {unknown('name', name, own)}") from None
    if not callable(found):
        raise InputError(f"{reference} is a {type(found).__name__}, not a class or function")
    _loaded[reference] = found
    return found


def _from_name(name: str) -> ModuleType:
    _search_last(Path.cwd())
    return importlib.import_module(name)


def _from_file(path: Path) -> ModuleType:
    """The file's folder becomes a package with a private name, so it may even be called `envs`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    package = "_plugins_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:8]
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(path.parent)]
    name, source = f"{package}.{path.stem.replace('.', '_')}", path.read_bytes()
    if _sources.get(name) != source:
        _search_last(path.parent)
        importlib.invalidate_caches()
        module = sys.modules[name] = ModuleType(name)
        module.__file__, module.__package__ = str(path), package
        _sources.pop(name, None)
        exec(compile(source, path, "exec"), vars(module))
        _sources[name] = source
    return sys.modules[name]


def _search_last(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _hint(error: Exception) -> str:
    package = (getattr(error, "name", None) or "").partition(".")[0]
    if isinstance(error, ImportError) and package in PACKAGES:
        return f". Here `{package}` is the testbed's own package; import a file beside yours with `from . import x`"
    return ""


def _is_local(name: str) -> bool:
    """Whether a module is the user's own code, which other nodes cannot be expected to have."""
    file = getattr(sys.modules[name], "__file__", None)
    if not (file and Path(file).is_absolute()) or name.partition(".")[0] in (
        *PACKAGES,
        *sys.stdlib_module_names,
    ):
        return False
    return sys.modules[name].__name__ == name and not {"site-packages", "dist-packages"} & set(
        Path(file).parts
    )


def send_by_value(pickler: ModuleType) -> None:
    """Makes this copy of cloudpickle carry the user's code itself, instead of its name."""
    for name in _local_modules & sys.modules.keys():
        pickler.register_pickle_by_value(sys.modules[name])


def export(references: Iterable[str]) -> bytes:
    """Those of them that name plug-ins, for `adopt` in another process."""
    return cloudpickle.dumps({name: _loaded[name] for name in _loaded.keys() & references})


def adopt(exported: bytes) -> None:
    _adopted.update(cloudpickle.loads(exported))
