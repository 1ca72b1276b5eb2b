"""The columns of a CSV or TSV file, as labels, numbers and flags. A fault names its line."""

import csv
import re
import unicodedata
from collections.abc import Collection, Mapping
from fractions import Fraction
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from envs.errors import InputError, warn_once
from envs.finite.arrays import check_file_size

SEPARATORS = ",\t;|"
HEAD_BYTES, HEAD_LINES = 2**16, 50
"""The header is looked for within these."""
SPELLINGS = {
    "state": "state s from fromstate currentstate source",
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
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Cells:
    def __init__(self, path: Path, needed: Collection[str], optional: Collection[str] = ()) -> None:
        """Reads the table under the first line that names the `needed` columns."""
        try:
            check_file_size(path.stat().st_size)
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES) + file.readline()
            encoding = _encoding(head)
            with path.open(encoding=encoding, errors="backslashreplace") as file:
                line, separator, header = _header(list(islice(file, HEAD_LINES)), needed)
                places = _places(header, {*needed, *optional}, path.name)
                file.seek(0)
                for _ in range(line):
                    file.readline()
                table = pd.read_csv(
                    file,
                    sep=separator,
                    names=range(len(header) + 1),
                    index_col=False,
                    dtype={
                        i: str if COLUMNS.get(_key(name)) in ("probability", "reward") else "category"
                        for i, name in enumerate([*header, ""])
                    },
                    na_filter=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                )
        except InputError:
            raise
        except (OSError, ValueError, csv.Error) as error:
            raise InputError(f"cannot be read: {error}") from None
        table.index += line + 1
        table = table.iloc[1:]
        cells = {column: table[i] for column, i in places.items()}
        first = table[0].map(lambda text: text.startswith(("#", "```"))).astype(bool)
        blank = pd.concat([cells[column] == "" for column in needed], axis=1)
        kept = ~blank.all(axis=1) & ~(first & blank.any(axis=1))
        self._cells = {name: column[kept] for name, column in cells.items()}
        if not kept.any():
            raise InputError("has no rows below its header")
        self._refuse(table[len(header)][kept] != "", "has more cells than the header")

    def __contains__(self, column: str) -> bool:
        return column in self._cells

    def _refuse(self, wrong: pd.Series, fault: str) -> None:
        if wrong.any():
            raise InputError(f"line {wrong.idxmax()} {fault}")

    def labels(self, column: str) -> pd.Categorical:
        cells = self._cells[column].array
        codes, texts = pd.factorize(np.array([*map(_tidy, cells.categories)], object))
        labels = pd.Categorical.from_codes(codes[cells.codes], texts).remove_unused_categories()
        self._refuse(pd.Series(labels == "", self._cells[column].index), f"has no {column}")
        return labels

    def flags(self, column: str) -> Float[np.ndarray, "row"]:
        """1, 0, or NaN for an empty cell."""
        cells = self._cells[column].map(lambda text: text.strip().lower())
        self._refuse(~cells.isin([*FLAGS, ""]), f"needs true, false or nothing under {column}")
        return cells.map(FLAGS).to_numpy(float)

    def numbers(self, *columns: str) -> dict[str, Float[np.ndarray, "row"]]:
        """They share a decimal mark. Fractions, percentages and currency signs are understood."""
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
            wrong: Bool[np.ndarray, " row"] = ~np.isfinite(numbers[column])
            if wrong.any():
                line, text = texts.index[wrong.argmax()], texts.iloc[wrong.argmax()]
                hint = ". Write it without a thousands separator" * bool(re.search(r"\d[.,]\d{3}", text))
                raise InputError(
                    f"line {line} has {text!r:.40} as its {column}, which is not clearly a number{hint}"
                )
        return numbers


def _encoding(head: bytes) -> str:
    match = charset_normalizer.from_bytes(
        head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1
    ).best()
    return "utf-8-sig" if match is None or match.encoding == "utf_8" else match.encoding


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _key(name: str) -> str:
    return re.sub(r"\(.*\)|[^\w']|_", "", name.lower())


def _header(lines: list[str], needed: Collection[str]) -> tuple[int, str, list[str]]:
    """The number of lines above it, its separator and its cells."""
    if not any(map(str.strip, lines)):
        raise InputError("is empty")
    readings = [
        (n, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for n, line in enumerate(lines)
        for separator in SEPARATORS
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
    bare = {
        text: re.sub(
            r"^([-+]?)\s*[$€£¥]|[$€£¥]$", r"\1", unicodedata.normalize("NFKC", text).replace("−", "-").strip()
        ).strip()
        for text in written
    }
    has_point = any("." in text for text in bare.values())
    has_comma = any("," in text and not GROUPED.fullmatch(text) for text in bare.values())

    def meaning(text: str) -> float:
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
