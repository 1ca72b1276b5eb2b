"""`testbed sweep`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from envs.errors import InputError
from testbed import interrupts
from testbed.settings import keys
from testbed.storage import folders, recovery
from testbed.sweeps import driver, table
from testbed.sweeps.manifest import Manifest, resumed


def sweep(
    config: str | Path | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    cpus: int | None = None,
    report: bool = True,
    show_progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Runs every trial of a sweep on Ray Tune. Gives the rows of `results.csv`, with the folder in `attrs`.

    A trial that fails does not stop the others: its row has `status` "failed" and an `error`. `address`, or
    else `RAY_ADDRESS`, joins a cluster. With `resume`, only what is unfinished, failed or damaged in `out`
    is run, and `config` may be left out.
    """
    folder, resuming = folders.open_out(out, folders.SWEEP, resume, described=config is not None)
    changes = keys.plain({**(overrides or {}), **settings}, Path.cwd())
    if folder and resuming:
        manifest = resumed(folder, config, changes)
    elif config is not None:
        manifest = Manifest.of(config, changes)
    else:
        raise InputError("name a sweep file, or continue a sweep with --resume --out")
    folder = folder or folders.fresh_name(manifest.name).absolute()
    with recovery.explained(folder), interrupts.handled():
        driver.complete(
            manifest, folder, resume, address or os.environ.get("RAY_ADDRESS"), cpus, show_progress
        )
        if report:
            from testbed.commands.report import report as write_report

            write_report(folder)
    results = table.collect(folder)
    results.attrs["folder"] = folder
    return results
