"""Ctrl-C and SIGTERM, which mean the same: save what can be saved, and stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)
PATIENCE_SECONDS = 8.0
"""How long a deferred interrupt waits for a point at which the work can be saved."""
ECHO_SECONDS = 0.5
"""A signal that is repeated this soon is the same one: `timeout` sends it to a process and then to its group."""

_asked_at: float | None = None
_handling = False
_deferral: ExitStack | None = None


def asked() -> bool:
    return _asked_at is not None


def raise_if_asked() -> None:
    if asked():
        raise KeyboardInterrupt


@contextmanager
def handled() -> Iterator[None]:
    """Within this either signal ends in `KeyboardInterrupt`, even where a library makes another error of it."""
    global _asked_at, _handling
    outermost = not _handling and threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, _receive) for number in SIGNALS if outermost}
    _handling |= outermost
    try:
        yield
    except Exception:
        raise_if_asked()
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if outermost:
            _asked_at, _handling = None, False


@contextmanager
def deferred() -> Iterator[None]:
    """Within this, the first signal only makes `asked` true. A second one does not wait, nor the first for long."""
    global _deferral
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    raise_if_asked()
    with ExitStack() as _deferral:
        try:
            yield
        finally:
            _deferral = None


def _receive(*_: object) -> None:
    global _asked_at
    if _asked_at is not None:
        if time.monotonic() - _asked_at > ECHO_SECONDS:
            raise KeyboardInterrupt
        return
    _asked_at = time.monotonic()
    if _deferral is None:
        raise KeyboardInterrupt
    _deferral.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, _receive))
    _deferral.callback(signal.setitimer, signal.ITIMER_REAL, 0)
    signal.setitimer(signal.ITIMER_REAL, PATIENCE_SECONDS)
