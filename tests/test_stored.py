"""Files that a release wrote must open in every later one. Never edit or regenerate those under `stored/`."""

import shutil

import pandas as pd
import pytest

import testbed
from envs.errors import InputError
from testbed.sweeps import table
from tests.support import ROOT

FORMATS = sorted(path.name for path in (ROOT / "tests" / "stored").iterdir())


@pytest.fixture(params=FORMATS)
def sweep(request, tmp_path):
    return shutil.copytree(ROOT / "tests" / "stored" / request.param / "sweep", tmp_path / "sweep")


def test_a_stored_sweep_opens_whole(sweep):
    stored = pd.read_csv(sweep / "results.csv")
    table.write_csv(table.collect(sweep), sweep / "again.csv")
    pd.testing.assert_frame_equal(pd.read_csv(sweep / "again.csv")[stored.columns], stored)
    page = testbed.report(sweep).read_text()
    assert all(part in page for part in ("2 of 2 runs finished", "Over time", "Policies"))


def test_a_stored_run_opens_and_its_config_still_runs(sweep, tmp_path):
    [folder] = sweep.glob("0_*")
    assert "1 of 1 runs finished" in testbed.report(folder).read_text()
    stored = testbed.run(out=folder, resume=True)
    assert testbed.run(folder / "config.yaml", out=tmp_path / "again")["episodes"] == stored["episodes"] == 40


def test_a_later_format_is_refused(sweep):
    (sweep / "sweep.json").write_text('{"format": 999}')
    with pytest.raises(InputError, match="from a later release"):
        testbed.report(sweep)
