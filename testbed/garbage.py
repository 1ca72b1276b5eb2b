"""Python's cycle collector, in the processes that are the testbed's own.

torch, RLlib and numba make a million lasting objects as they load. By default the collector walks them again and
again meanwhile, and three more times at exit.
"""

import atexit
import gc
from functools import cache

YOUNGEST = 50_000
"""New objects between two collections. Python's default is 700."""

_freeze_once = cache(gc.freeze)


def collect_rarely() -> None:
    gc.set_threshold(YOUNGEST)
    atexit.register(gc.freeze)


def collect_after_run() -> None:
    """Frees all that a run held. What outlives the first call is mostly libraries, and is not walked again."""
    gc.collect()
    _freeze_once()
