"""The cache of what takes training to make. An entry is a safetensors file named after its settings."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from envs.caching import home
from testbed.storage import folders

FORMAT = 1
VARIABLE = home.VARIABLE

Tensors = Mapping[str, np.ndarray]

logger = logging.getLogger(__name__)


folder = home.cache_folder


def digest(arrays: Tensors) -> str:
    return hashlib.sha256(_encode(arrays)).hexdigest()[:24]


def _encode(arrays: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata)


def fetch(kind: str, settings: Mapping[str, Any], make: Callable[[], Tensors]) -> dict[str, np.ndarray]:
    """The entry with these settings. If there is none, one process makes it while the others wait."""
    key = json.dumps({"format": FORMAT, **settings}, sort_keys=True)
    path = folder() / f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.safetensors"
    if not path.exists() or (arrays := _read(path, key)) is None:
        with FileLock(path.with_suffix(".lock")):
            if (arrays := _read(path, key)) is None:
                if path.exists():
                    logger.warning("%s is damaged, so it is made again.", path)
                arrays = dict(make())
                folders.write_whole(path, _encode(arrays, {"format": str(FORMAT), "settings": key}))
    return arrays


def _read(path: Path, key: str) -> dict[str, np.ndarray] | None:
    try:
        with safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("settings") != key:
                return None
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except (OSError, SafetensorError):
        return None
