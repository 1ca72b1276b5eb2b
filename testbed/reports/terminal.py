"""Paragraphs, lists and tables as the terminal's summaries show them."""

import textwrap
from collections.abc import Iterable

import pandas as pd

MAX_ROWS = 60
WIDTH = 110


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    """A path is never broken, so that it can be copied."""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def bullets(items: Iterable[str]) -> str:
    return "\n".join(paragraph(item, "- ", "  ") for item in items)


def table(text: pd.DataFrame, note: str) -> str:
    return f"{text.to_string(index=False, max_rows=MAX_ROWS)}\n\n{paragraph(note)}"
