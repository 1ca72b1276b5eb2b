"""Where trained targets and learned features are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path

VARIABLE = "TESTBED_CACHE"


def folder() -> Path:
    path = Path(os.environ.get(VARIABLE) or user_cache_path("reward-poisoning-testbed"))
    path.mkdir(parents=True, exist_ok=True)
    return path
