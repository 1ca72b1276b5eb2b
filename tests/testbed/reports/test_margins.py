"""Runs on simulators have a margin and no verdict."""

from testbed.reports import tables
from testbed.reports.findings.overview import verdicts
from testbed.reports.study import Study
from tests.testbed.reports.invented import FAILED, TAUGHT, write_sweep


def test_the_sign_of_a_margin_stands_in_for_a_verdict_and_the_report_says_so(tmp_path):
    results = [TAUGHT | {"epsilon": 2.0}, FAILED | {"epsilon": -1.0}, FAILED | {"epsilon": None}]
    runs = [({"limit": limit}, result) for limit, result in enumerate(results)]
    study = Study.read(write_sweep(tmp_path / "sweep", runs))
    assert tables.judged(study)["verdict"].tolist() == ["attackable", "robust"]
    found = verdicts(study)
    assert all(
        "only for the sign" in text for text in (str(found.findings[-1]), *(t.note for t in found.tables))
    )
