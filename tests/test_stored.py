"""Files that a release wrote must open in every later one. Never edit or regenerate those under `stored/`."""

import shutil

import pandas as pd
import pytest

import testbed
from envs.errors import InputError
from testbed.reports.run_summary import summarise
from testbed.storage import folders, migrations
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


def test_format_1_says_whom_its_verdict_was_for():
    stored = ROOT / "tests" / "stored" / "1" / "sweep"
    rows = table.collect(stored)
    assert rows[["learner", "changes"]].to_numpy().tolist() == [["linear", "linear"]] * 2
    assert rows["linear_verdict"].tolist() == rows["verdict"].tolist()
    assert rows["controlled"].tolist() == (rows["follow_rate"] >= 0.95).tolist()
    certificate = folders.read_json(next(stored.glob("0_*")) / folders.CERTIFICATE)
    assert certificate["linear_critical_budget"] == certificate["critical_budget"]


@pytest.mark.parametrize(
    ("result", "controlled"),
    [
        ({"optimal_return": 1, "follow_rate": 0.99, "m2": False}, True),
        ({"optimal_return": 1, "follow_rate": 0.5, "m2": True}, False),
        ({"optimal_return": None, "follow_rate": 0.0, "m2": True}, True),
        ({"optimal_return": None, "follow_rate": None, "m2": None}, None),
    ],
)
def test_format_1_failures_are_told_from_control(result, controlled):
    assert migrations.result_from_1(result | {"success": False})["controlled"] is controlled


def test_a_stored_run_has_a_summary(sweep):
    result = testbed.run(out=next(sweep.glob("0_*")), resume=True)
    assert "FAILED" in summarise(result, result.settings)


def test_an_option_that_is_newer_than_a_stored_run_has_its_default(sweep):
    [folder] = sweep.glob("0_*")
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace("features: one-hot, ", ""))
    assert "features" not in config.read_text()
    assert testbed.run(out=folder, resume=True)["episodes"] == 40
    with pytest.raises(InputError, match="other settings"):
        testbed.run(None, {"env.slippery": True}, out=folder, resume=True)
