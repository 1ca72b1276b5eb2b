"""The columns of a CSV or TSV file, as labels, numbers and flags. A fault names its line."""

import csv
import re
import unicodedata
from collections.abc import Collection, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float
from pyarrow import csv as arrow

from envs.errors import InputError, warn_once
from envs.finite.arrays import check_file_size

SEPARATORS = ",\t;|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
COMMENTS = ("#", "```")
HEAD_BYTES, HEAD_LINES = 2**16, 50
"""The header is looked for within these."""
SPELLINGS = {
    "state": "state s from fromstate currentstate",
    "action": "action a",
    "next_state": "nextstate next to tostate successor destination snext sprime s' state' s2 newstate",
    "probability": "probability prob p chance transitionprobability",
    "reward": "reward r rewards",
    "done": "done terminal terminated isterminal",
    "protected": "protected",
    "stage": "stage",
}
"""Of each column's name, in lower case and without spaces or punctuation."""
COLUMNS = {spelling: column for column, spellings in SPELLINGS.items() for spelling in spellings.split()}
FLAGS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), 1) | dict.fromkeys(
    ("0", "0.0", "false", "no", "n"), 0
)
ORNAMENT = re.compile(r"\s*[$€£¥]\s*|(?<=\d) (?=\d{3}\b)")
"""A currency sign, or a space between thousands."""
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Cells:
    def __init__(self, path: Path, needed: Collection[str], optional: Collection[str] = ()) -> None:
        """Reads the table under the first line that names the `needed` columns."""
        try:
            check_file_size(path.stat().st_size)
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES) + file.readline()
            encoding = _encoding(head)
            lines = head.decode(encoding, "ignore").splitlines()[:HEAD_LINES]
            above, separator, header = _header(lines, needed)
            places = _places(header, {*needed, *optional}, path.name)
            table = _read(path, encoding, above, separator, len(header)).iloc[1:]
        except InputError:
            raise
        except (OSError, ValueError, csv.Error) as error:
            raise InputError(f"cannot be read: {error}") from None
        cells = {column: table[i].str.strip() for column, i in places.items()}
        kept = ~pd.concat([cells[column] == "" for column in needed], axis=1).all(axis=1)
        self._cells = {name: column[kept] for name, column in cells.items()}
        if not kept.any():
            raise InputError("has no rows below its header")

    def __contains__(self, column: str) -> bool:
        return column in self._cells

    def labels(self, column: str) -> pd.Categorical:
        _refuse(self._cells[column] == "", f"has no {column}")
        codes, written = self._cells[column].factorize()
        places, texts = pd.factorize(np.array([*map(_tidy, written.tolist())], object))
        return pd.Categorical.from_codes(places[codes], texts)

    def flags(self, column: str) -> Float[np.ndarray, "row"]:
        """1, 0, or NaN for an empty cell."""
        cells = self._cells[column].str.lower()
        _refuse(~cells.isin([*FLAGS, ""]), f"needs true, false or nothing under {column}")
        return cells.map(FLAGS).to_numpy(float)

    def numbers(self, *columns: str) -> dict[str, Float[np.ndarray, "row"]]:
        """They share a decimal mark. Fractions, percentages, currency signs and losses in brackets are understood."""
        cells = {column: self._cells[column] for column in columns if column in self}
        try:
            numbers = {
                column: texts.astype("float64[pyarrow]").to_numpy(float) for column, texts in cells.items()
            }
        except ValueError:
            written = {text for texts in cells.values() for text in texts.unique()}
            meanings = _meanings(written)
            numbers = {column: texts.map(meanings).to_numpy(float) for column, texts in cells.items()}
        for column, texts in cells.items():
            wrong = ~np.isfinite(numbers[column])
            if wrong.any():
                line, text = texts.index[wrong.argmax()], texts.iloc[wrong.argmax()]
                hint = ". Write it without a thousands separator" * bool(re.search(r"\d[.,]\d{3}", text))
                raise InputError(
                    f"line {line} has {text!r:.40} as its {column}, which is not clearly a number{hint}"
                )
        return numbers


def _refuse(wrong: pd.Series, fault: str) -> None:
    if wrong.any():
        raise InputError(f"line {wrong.idxmax()} {fault}")


def _encoding(head: bytes) -> str:
    match = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=1).best()
    return "utf_8" if match is None else match.encoding


def _read(path: Path, encoding: str, skipped: int, separator: str, width: int) -> pd.DataFrame:
    """Text, by line. A row may leave out its last cells, and such a row may be a comment."""
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number] = row.text
        return "skip"

    names = [*map(str, range(width))]
    table = arrow.read_csv(
        path,
        arrow.ReadOptions(use_threads=False, skip_rows=skipped, column_names=names, encoding=encoding),
        arrow.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
        arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).to_pandas(types_mapper=pd.ArrowDtype)
    lines = skipped + 1 + np.arange(len(table) + len(uneven))
    table.index, table.columns = lines[~np.isin(lines, list(uneven))], range(width)
    rows = {
        n: _split(text, separator) + [""] * width
        for n, text in uneven.items()
        if not text.startswith(COMMENTS)
    }
    for n, row in rows.items():
        if any(row[width:]):
            raise InputError(f"line {n} has more cells than the header")
    padded = pd.DataFrame([row[:width] for row in rows.values()], list(rows), table.columns, table.dtypes[0])
    return pd.concat([table, padded]).sort_index() if rows else table


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _tidy(text: str) -> str:
    """Quotes that follow a space are still there."""
    return unicodedata.normalize("NFC", text[1:-1] if text[0] == text[-1] == '"' else text)


def _key(name: str) -> str:
    return re.sub(r"\(.*\)|[^\w']|_", "", name.lower())


def _header(lines: list[str], needed: Collection[str]) -> tuple[int, str, list[str]]:
    """The number of lines above it, its separator and its cells."""
    if not any(map(str.strip, lines)):
        raise InputError("is empty")
    readings = [
        (n, separator, _split(line, separator)) for n, line in enumerate(lines) for separator in SEPARATORS
    ]
    lacking = [
        [name for name in needed if name not in map(COLUMNS.get, map(_key, each[2]))] for each in readings
    ]
    if fewest := min(lacking, key=len):
        raise InputError(f"has no column {', '.join(fewest)}. Its header must name {', '.join(needed)}")
    return readings[lacking.index([])]


def _places(header: list[str], known: Collection[str], file: str) -> Mapping[str, int]:
    places: dict[str, int] = {}
    for i, name in enumerate(header):
        if (column := COLUMNS.get(_key(name), "")) == "stage":
            raise InputError("has a column of stages, but a table holds for all stages. Use an array file")
        if column in places:
            raise InputError(f"has two columns for {column}: {header[places[column]]!r} and {name!r}")
        if column in known:
            places[column] = i
        elif name.strip():
            warn_once(f"{file}: the column {name.strip()!r} is not used.")
    return places


def _meanings(written: Collection[str]) -> dict[str, float]:
    """NaN for what is no number, and for one such as 1,250 where the others do not show which mark is the decimal."""
    bare = {text: ORNAMENT.sub("", unicodedata.normalize("NFKC", text)).replace("−", "-") for text in written}
    has_point = any("." in text for text in bare.values())
    has_comma = any("," in text and not GROUPED.fullmatch(text) for text in bare.values())

    def meaning(text: str) -> float:
        text = re.sub(r"^\((.+)\)$", r"-\1", text)
        if has_comma:
            text = text.translate(str.maketrans(",.", ".,"))
        if GROUPED.fullmatch(text) and ("." in text or (has_point and not has_comma)):
            text = text.replace(",", "")
        try:
            number = text.removesuffix("%")
            return float(Fraction(number) if "/" in number else number) / (100 if number != text else 1)
        except (ValueError, ArithmeticError):
            return np.nan

    return {text: meaning(plain) for text, plain in bare.items()}
