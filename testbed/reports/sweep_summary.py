"""A sweep's closing summary."""

import pandas as pd

from testbed.reports import tables
from testbed.reports.notices import notices
from testbed.reports.study import Study

MAX_ROWS = 60


def summarise(results: pd.DataFrame) -> str:
    study = Study.read(results.attrs["folder"])
    table = tables.ranking(study) if "rank" in results else tables.outcomes(study)
    parts = (
        [tables.as_text(table.cells).to_string(index=False, max_rows=MAX_ROWS), table.note]
        if len(table.cells)
        else []
    )
    return "\n\n".join([*parts, *notices(study)])
