"""`testbed sweep`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from envs.errors import InputError
from testbed import interrupts
from testbed.settings import keys
from testbed.storage import folders, places, recovery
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
    is run, with what new keys add, and `config` may be left out. `out` is a folder or a URI.
    """
    with places.open_out(out, folders.SWEEP, resume, described=config is not None) as (place, resuming):
        changes = keys.plain({**(overrides or {}), **settings}, Path.cwd())
        if place and resuming:
            driver.pull_state(place)
            manifest = resumed(place.path, config, changes)
        elif config is not None:
            manifest = Manifest.of(config, changes)
        else:
            raise InputError("name a sweep file, or continue a sweep with --resume --out")
        place = place or places.Place(folders.fresh_name(manifest.name))
        with recovery.explained(place), interrupts.handled():
            driver.complete(manifest, place, resume, address, cpus, show_progress)
            if report:
                from testbed.commands.report import report as write_report

                write_report(place, run_code=True)
        results = table.collect(place.path)
    results.attrs["folder"] = place.location()
    return results
