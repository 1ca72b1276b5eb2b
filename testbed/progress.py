"""Progress on standard error: a bar on a terminal, a plain line now and then when redirected."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

LINE_SECONDS = 10


class Advance(Protocol):
    def __call__(self, n: float, /, total: float | None = None) -> None:
        """`n` more is done, of a `total` that may have grown."""


@contextmanager
def bar(description: str, total: float, *, shown: bool = True) -> Iterator[Advance]:
    if not shown:
        yield lambda n, total=None: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
        ) as progress:
            task = progress.add_task(escape(description), total=total)
            yield lambda n, total=None: progress.update(task, advance=n, total=total)
    else:
        done, whole, last = 0.0, total, time.monotonic()

        def advance(n: float, total: float | None = None) -> None:
            nonlocal done, whole, last
            done, whole = done + n, total or whole
            if time.monotonic() - last >= LINE_SECONDS:
                last = time.monotonic()
                with suppress(OSError):  # A closed pipe or a full log is no reason to lose the work.
                    print(f"{description}: {done:,.0f} of {whole:,.0f}", file=sys.stderr, flush=True)

        yield advance
