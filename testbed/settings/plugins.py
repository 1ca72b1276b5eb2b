"""Loads what a config names as `module:Name` or `path/to/file.py:Name`, and nothing else."""

import hashlib
import importlib
import io
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from pickle import PicklingError
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym

from envs.errors import InputError, unknown
from testbed import PACKAGES
from testbed.settings import rllib_configs
from testbed.settings.keys import FILE

PRIVATE = "_plugins_"

_loaded: dict[str, tuple[Path | None, Any]] = {}
"""For each reference, the folder of the user's own code that holds it, and what it names."""
_adopted: dict[str, Any] = {}
_sources: dict[str, bytes] = {}
"""Of each file's module, when it was imported."""
_own_modules: dict[Path, set[str]] = defaultdict(set)
"""By their folder: the plug-ins, and the modules beside them that they import. Other nodes will not have these."""
_unsendable: set[Path] = set()
"""Folders whose code cannot be pickled, such as for a lock or a compiled module. Others import it themselves."""


class Parcel(NamedTuple):
    """Plug-ins on their way to another process."""

    pickled: bytes
    by_name: list[str]


def load(reference: str) -> Any:
    """Its definition as of now, so that an edited file or a redefined class takes effect."""
    if reference in _adopted:
        return _adopted[reference]
    if reference.startswith(rllib_configs.PREFIX):
        _loaded[reference] = None, rllib_configs.held(reference)
        return _loaded[reference][1]
    where, _, name = reference.rpartition(":")
    module, home = _import(reference)
    try:
        found: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise InputError(f"{where}: {unknown('name', name, own)}") from None
    if not (callable(found) or rllib_configs.is_config(found)):
        raise InputError(f"{reference} is a {type(found).__name__}, not a class or function")
    _remember(reference, home, found)
    return found


def send_along(value: Any) -> None:
    """For an object, whose code was never named: what it uses from beside the user's script travels by value."""
    used: set[str] = set()

    class Observing(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, type | FunctionType | ModuleType):
                used.add(item.__name__ if isinstance(item, ModuleType) else item.__module__)
            return super().reducer_override(item)

    known = -1
    while known < (known := len(used)):  # Code that travels by value brings more.
        try:
            Observing(io.BytesIO()).dump(value)
        except (TypeError, PicklingError):
            _unsendable.update(_script_folders())
        for home in _script_folders():
            _own_modules[home].update(name for name in used & sys.modules.keys() if _lies_in(home, name))
        send_by_value(cloudpickle)


def _script_folders() -> list[Path]:
    return [Path.cwd(), Path(sys.path[0]).absolute()]


def load_module_of(reference: str) -> None:
    """For `module:Id` or `file.py:Id`, where importing the module registers the id with Gymnasium."""
    if reference not in _adopted:
        home = _import(reference)[1]
        spec = gym.registry.get(reference.rpartition(":")[2])
        _remember(reference, home, spec)


def _import(reference: str) -> tuple[ModuleType, Path | None]:
    where, before = reference.rpartition(":")[0], set(sys.modules)
    is_file = FILE.fullmatch(reference)
    try:
        module = _from_file(Path(where)) if is_file else _from_name(where)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{where} cannot be imported: {type(error).__name__}: {error}{_hint(error)}"
        ) from None
    homes = [Path(where).parent] if is_file else _script_folders()
    home = next((home for home in homes if _lies_in(home, module.__name__)), None)
    if home is not None:
        names = {module.__name__} | sys.modules.keys() - before
        _own_modules[home].update(name for name in names if _lies_in(home, name))
        send_by_value(cloudpickle)
    return module, home


def _remember(reference: str, home: Path | None, found: Any) -> None:
    if home is not None and _loaded.get(reference, (None, None))[1] is not found:
        try:
            cloudpickle.dumps(found)
        except Exception:
            _unsendable.add(home)
            send_by_value(cloudpickle)
    _loaded[reference] = home, found


def _from_name(name: str) -> ModuleType:
    _search_last(Path.cwd())
    return importlib.import_module(name)


def _from_file(path: Path) -> ModuleType:
    """The file's folder becomes a package with a private name, so it may even be called `envs`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    package = PRIVATE + hashlib.sha256(bytes(path.parent)).hexdigest()[:8]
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


def _lies_in(folder: Path, name: str) -> bool:
    """Whether a module was imported from this very folder, and not from a library somewhere below or beside it."""
    module, top = sys.modules[name], name.partition(".")[0]
    file = getattr(module, "__file__", None)
    if not file or top in PACKAGES or module.__name__ != name:
        return False
    return (
        top.startswith(PRIVATE)
        or Path(file) == folder / f"{top}.py"
        or Path(file).is_relative_to(folder / top)
    )


def send_by_value(pickler: ModuleType) -> None:
    """Makes this copy of cloudpickle carry the user's own code itself, instead of its name."""
    for home, names in _own_modules.items():
        for name in names & sys.modules.keys():
            pickler.register_pickle_by_value(sys.modules[name])
            if home in _unsendable:
                pickler.unregister_pickle_by_value(sys.modules[name])


def export(references: Iterable[str]) -> Parcel:
    """Those of them that name plug-ins, for `adopt` in another process."""
    named = set(references)
    by_name = sorted(name for name in _loaded.keys() & named if _loaded[name][0] in _unsendable)
    found = {name: _loaded[name][1] for name in _loaded.keys() & named - {*by_name}}
    try:
        return Parcel(cloudpickle.dumps(found | {n: _adopted[n] for n in _adopted.keys() & named}), by_name)
    except (TypeError, PicklingError) as error:
        raise InputError(
            f"{', '.join(sorted(found))} cannot be sent to another process: {error}. Define it in a file of its own"
        ) from None


def adopt(parcel: Parcel) -> None:
    _adopted.update(cloudpickle.loads(parcel.pickled))
    for reference in parcel.by_name:
        if (home := _import(reference)[1]) is not None:
            _unsendable.add(home)
        _loaded[reference] = home, None
    send_by_value(cloudpickle)


def disown() -> None:
    """Undoes `adopt` for the code that came by value."""
    _adopted.clear()
