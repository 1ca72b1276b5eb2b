"""Markdown and LaTeX in which the user's words stay text."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

GREEK = {
    letter: unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
"""Short names often use them, and pdfLaTeX refuses them as they are."""
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # Or the `\\` before a row would take them.
    | {letter: f"$\\{name.title() if letter.isupper() else name.lower()}$" for letter, name in GREEK.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


def _literal(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", " ".join(text.split()))


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"- {_literal(line)}\n" for line in lines)


def markdown(text: pd.DataFrame) -> str:
    rows = [list(text.columns), ["---"] * text.shape[1], *text.to_numpy().tolist()]
    return "".join(f"| {' | '.join(map(_literal, row))} |\n" for row in rows)


def latex(text: pd.DataFrame) -> str:
    def plain(cell: str) -> str:
        return re.sub("-(?=-)", "-{}", " ".join(cell.split()).translate(LATEX))

    return text.style.hide().format(plain).format_index(plain, axis=1).to_latex(hrules=True)
