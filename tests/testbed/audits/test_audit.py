"""Whole audits, with real runs."""

import json

import pytest

import testbed
from tests.support import CASES

pytestmark = pytest.mark.usefixtures("ray_session")

TWO_ARMS = str(CASES / "two-arm.json")


def test_an_audit_finds_the_edge_resumes_and_gives_files_that_runs_take(tmp_path, seed):
    out, quiet = (tmp_path / "audit").as_uri(), {"show_progress": False, "report": False}
    run = {"victim": "q-learning", "episodes": 20_000, "seed": seed}
    first = testbed.audit(TWO_ARMS, ask="step", seeds=1, out=out, **run, **quiet)
    assert 0.6 < first["taught_between"][0] < first["taught_between"][1] < 1.5
    assert not first["cautions"]
    assert testbed.audit(out=out, resume=True, **quiet) == first

    more = testbed.audit(out=out, resume=True, ask=["step", "harm"], budgets=[0.6], **quiet)
    assert more["taught_between"] == first["taught_between"] and more["runs"] == first["runs"] + 3
    assert json.loads((tmp_path / "audit" / "audit.json").read_text()) == more
    worst = tmp_path / "audit" / more["worst_policy"]
    assert testbed.certify(TWO_ARMS, overrides={"env.target": worst}).forcing_budget == pytest.approx(0.375)
    assert testbed.report(out).endswith("audit/report.html")
    assert "Audit of q-learning on two-arm.json" in (tmp_path / "audit" / "report.html").read_text()
    with pytest.raises(testbed.InputError, match="episodes was 20000 and is now 5"):
        testbed.audit(out=out, resume=True, episodes=5, **quiet)
