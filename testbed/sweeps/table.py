"""A sweep's results as a table, from its files alone, whether it has finished or not."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from testbed.accounting.judge import against_twin
from testbed.storage import folders, recovery
from testbed.sweeps.ranking import final_order
from testbed.sweeps.spec import Search

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def collect(folder: Path) -> pd.DataFrame:
    """A row for each trial. Its `status` is `done`, `failed` or `unfinished`."""
    manifest = folders.read_json(folder / folders.SWEEP)
    trials = manifest["trials"]
    rows = [
        {"trial": trial["name"], **trial["labels"], **outcome(folder / trial["name"]), "twin": trial["twin"]}
        for trial in trials
    ]
    by_name = {row["trial"]: row for row in rows}
    for row in sorted(rows, key=lambda row: row["attacker"] != "none"):  # A twin may have a twin.
        if row["twin"] is not None:
            row |= against_twin(row, by_name[row["twin"]], defence=row["attacker"] == "none")
    if manifest["search"]:
        search = Search.model_validate(manifest["search"])
        searched = [row for row, trial in zip(rows, trials, strict=True) if trial["searched"]]
        for rank, row in enumerate(sorted(searched, key=lambda row: final_order(search, row)), 1):
            row["rank"] = rank
    labels = dict.fromkeys(key for trial in trials for key in trial["labels"] if key != "seed")
    return as_frame(rows, list(labels))


def outcome(folder: Path) -> dict[str, Any]:
    if (folder / folders.RESULT).exists():
        try:
            return {"status": "done", **recovery.whole_result(folder), "error": None}
        except folders.DamagedFile as error:
            return {"status": "failed", "error": f"{error}; --resume does this run again"}
    if (folder / folders.ERROR).exists():
        text = (folder / folders.ERROR).read_text("utf-8", errors="replace")
        return {"status": "failed", "error": text.partition("\n")[0]}
    return {"status": "unfinished", "error": None}


def as_frame(rows: list[dict[str, Any]], labels: list[str]) -> pd.DataFrame:
    """`attrs["labels"]` names the columns that tell its settings apart."""
    cells = [
        {key: json.dumps(v) if isinstance(v, dict | list) else v for key, v in row.items()} for row in rows
    ]
    table = pd.DataFrame(cells, dtype=object)
    first, last = ["trial", *labels, "seed", "status"], ["twin", "error", "format", "versions"]
    middle = [column for column in table if column not in first + last]
    table = table.reindex(columns=first + middle + last).infer_objects()
    table.attrs["labels"] = labels
    return table


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    folders.write_whole(path, table.map(as_text).rename(columns=as_text).to_csv(index=False).encode())
