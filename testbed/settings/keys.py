"""Layers of dotted or nested keys, merged into one nested mapping."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from envs.errors import InputError, blame
from envs.finite.arrays import is_table
from testbed.settings import rllib_configs, yaml_files
from testbed.storage.migrations import current_settings

COMPONENTS = ("env", "victim", "attacker")
"""Every run has these."""
NAMED = (*COMPONENTS, "defence")
"""The keys that take a name, and options under it. A run's resolved settings leave out a defence of `none`."""
LENGTHS = ("episodes", "steps")
FILE = re.compile(
    r"(?P<path>.+\.(?:json|npz|csv|tsv)|.+\.py(?=:))(?::(?P<name>[\w./-]+))?", re.IGNORECASE | re.DOTALL
)
"""A value that names an instance file, or something in a Python file."""
TARGET = "env.target"
"""The one key whose value may be a folder: a run's, or an RLlib checkpoint."""
TABLE_KEY = re.compile(r"(.+\.)?env(\.(name|target|protected))?")
"""Under other keys, a CSV file is the affair of the code that takes it."""


def is_ours(key: str, name: str) -> bool:
    """Whether a file under this key is found, tracked and copied."""
    return not is_table(name) or TABLE_KEY.fullmatch(key) is not None


def sets_attack(key: str) -> bool:
    """Whether a run and its no-attack twin may differ in it."""
    return key.partition(".")[0] in ("attacker", "budget", "bound", "limit", "margin")


def without_attack(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The resolved settings of a run's twin."""
    return {**settings, "attacker": {"name": "none"}, "budget": dict.fromkeys(settings["budget"])}


def without_defence(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "defence"}


def names_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """Of the components in a run's resolved settings."""
    return {kind: settings[kind]["name"] for kind in NAMED if kind in settings}


def from_words(words: Iterable[str]) -> dict[str, Any]:
    """`key=value` words from a command line. Values are YAML, except that a path is taken as typed."""
    layer = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (key and equals):
            raise InputError(f"expected key=value, but got {word!r}")
        with blame(word):
            layer[key] = text if FILE.fullmatch(text) else yaml_files.parse(text)
    return layer


def plain(value: Any, base: Path | None = None, key: str = "") -> Any:
    """Plain data in place of Python's own objects, with file names made absolute against `base`."""
    if isinstance(value, Mapping):
        return {str(name): plain(item, base, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, base, key) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if rllib_configs.is_config(value):
        return rllib_configs.hold(value)
    if callable(value):
        if "<" in (name := getattr(value, "__qualname__", "<")):
            raise InputError(
                f"{value!r} has no name to save: give a class or function defined at a file's top level"
            )
        return f"{value.__module__}:{name}"
    if isinstance(value, str | Path):
        value = str(value)
        if base and (match := FILE.fullmatch(value)) and is_ours(key, value):
            return str(base / Path(match["path"]).expanduser()) + value[match.end("path") :]
        if base and key == TARGET and value and (folder := base / Path(value).expanduser()).is_dir():
            return str(folder)
    elif not (value is None or isinstance(value, int | float)):
        raise InputError(
            f"a {type(value).__name__} cannot be a setting; give a name, a file, a number or a list"
        )
    return value


def flatten(layer: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys. `victim: ppo` becomes `victim.name`."""
    for key, value in layer.items():
        key = f"{prefix}{key}"
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{key}.")
        else:
            yield (f"{key}.name" if key in NAMED else key), value


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Naming another component drops the earlier one's options; one length drops the other."""
    merged: dict[str, Any] = {}
    for layer in layers:
        flat = dict(flatten(layer))
        for kind in NAMED:
            old, new = merged.get(kind, {}).get("name"), flat.get(f"{kind}.name")
            if old and new and old != new:
                del merged[kind]
        if any(flat.get(length) is not None for length in LENGTHS):
            merged = {key: value for key, value in merged.items() if key not in LENGTHS}
        for key, value in flat.items():
            *parents, last = key.split(".")
            place = merged
            for parent in parents:
                if not isinstance(place.get(parent), dict):
                    place[parent] = {}
                place = place[parent]
            place[last] = {} if value == {} else value
    return current_settings(merged)


def overlay(old: Any, new: Any) -> Any:
    """`new` on top of `old`, at every depth at which both are mappings."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: overlay(old.get(key), value) for key, value in new.items()}
    return new


def short_names(names: Iterable[str]) -> dict[str, str]:
    """Each name with no more of its folders than tell it from the others."""
    parts = {name: Path(name).parts if FILE.fullmatch(name) else (name,) for name in set(names)}

    def shortest(name: str) -> str:
        own, others = parts[name], [each for other, each in parts.items() if other != name]
        depths = (n for n in range(1, len(own)) if all(other[-n:] != own[-n:] for other in others))
        return str(Path(*own[-n:])) if (n := next(depths, 0)) else name

    return {name: shortest(name) for name in parts}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """In words; empty if there are none."""
    before, after = (dict(flatten(merge(settings))) for settings in (old, new))
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return "; ".join(f"{key} was {before.get(key)!r} and is now {after.get(key)!r}" for key in changed)
