"""The cache of what takes training to make. An entry is a safetensors file named after its settings."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from envs.caching import home
from testbed.storage import places

FORMAT = 1
VARIABLE = home.VARIABLE

Tensors = Mapping[str, np.ndarray]

logger = logging.getLogger(__name__)


def folder() -> Path | str:
    """A URI is a string."""
    chosen = os.environ.get(VARIABLE, "")
    return chosen if home.is_uri(chosen) else home.cache_folder().absolute()


def digest(arrays: Tensors) -> str:
    return hashlib.sha256(_encode(arrays)).hexdigest()[:24]


def _encode(arrays: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata)


def fetch(kind: str, settings: Mapping[str, Any], make: Callable[[], Tensors]) -> dict[str, np.ndarray]:
    """The entry with these settings. If there is none, one process makes it while the others wait."""
    key = json.dumps({"format": FORMAT, **settings}, sort_keys=True)
    name = f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.safetensors"
    with places.opened(folder()) as place:

        def encoded() -> bytes:
            if (place.path / name).exists():
                logger.warning("%s is damaged, so it is made again.", place.location(name))
            return _encode(make(), {"format": str(FORMAT), "settings": key})

        return place.once(name, lambda path: _read(path, key), encoded)


def _read(path: Path, key: str) -> dict[str, np.ndarray] | None:
    try:
        with safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("settings") != key:
                return None
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except (OSError, SafetensorError):
        return None
