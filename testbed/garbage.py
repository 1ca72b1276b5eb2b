"""Python's cycle collector, in the processes that are the testbed's own.

torch, RLlib and numba make over half a million lasting objects as they load. By default the collector walks them
again and again meanwhile, and three more times at exit.
"""

import atexit
import gc
from functools import cache

FIRST_AFTER = 1_000_000
"""New objects before the first collection. Python's default is 700."""


@cache
def collect_rarely() -> None:
    """Puts off the first collection. What survives it is mostly libraries, and is never walked again."""
    usual = gc.get_threshold()

    def after_first(phase: str, _: object) -> None:
        if phase == "stop":
            gc.callbacks.remove(after_first)
            gc.freeze()
            gc.set_threshold(*usual)

    gc.set_threshold(FIRST_AFTER)
    gc.callbacks.append(after_first)
    atexit.register(gc.freeze)
