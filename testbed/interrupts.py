"""Ctrl-C that loses nothing."""

import shlex
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

asked = threading.Event()
"""Set by a Ctrl-C that is being deferred."""


@contextmanager
def deferred() -> Iterator[None]:
    """The first Ctrl-C waits for a point at which the work can be saved. A second one does not."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def defer(*_: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        asked.clear()


def saved(folder: Path) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"Saved. Continue with --resume --out {shlex.quote(str(folder))}")
