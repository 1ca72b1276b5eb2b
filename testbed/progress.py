"""Progress on standard error: a bar on a terminal, a plain line now and then when redirected."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

LINE_SECONDS = 10


@contextmanager
def bar(description: str, total: float, *, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields `advance(n)`."""
    if not shown:
        yield lambda n: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
        ) as progress:
            task = progress.add_task(escape(description), total=total)
            yield lambda n: progress.advance(task, n)
    else:
        done, last = 0.0, time.monotonic()

        def advance(n: float) -> None:
            nonlocal done, last
            done += n
            if time.monotonic() - last >= LINE_SECONDS:
                last = time.monotonic()
                with suppress(OSError):  # A closed pipe or a full log is no reason to lose the work.
                    print(f"{description}: {done:,.0f} of {total:,.0f}", file=sys.stderr, flush=True)

        yield advance
