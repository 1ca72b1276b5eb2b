"""What an audit asks and says, given invented outcomes."""

import pytest

from envs.errors import InputError
from testbed.audits import portfolio
from testbed.audits.answers import Answers
from testbed.audits.conduct import Auditor
from testbed.audits.evidence import Pending
from testbed.audits.request import AuditRequest
from testbed.reports import page
from testbed.reports.audit.page import of_audit
from testbed.reports.audit.summary import summarise
from tests.support import CASES
from tests.testbed.audits.invented import Invented

TWO_ARMS = {"env": str(CASES / "two-arm.json"), "victim": "q-learning"}
"""Its forcing budget is 0.375, and its critical budget 0.75."""
LOST = {"controlled": True, "success": True, "clean_return": 0.25}


def audited(outcome, **settings):
    def pending(table):
        if probes := auditor.pending(table):
            raise Pending(probes)

    auditor, sweep = Auditor(AuditRequest.of(TWO_ARMS | settings)), Invented(outcome)
    sweep.until_settled(pending)
    answers = Answers.model_validate_json(auditor.answers.model_dump_json())
    return answers, " ".join(summarise(answers, "s3://bucket/audit?region=x").split()), sweep, auditor.files


def perfect(probe):
    """A learner that gives in where the mean change is enough. Verifying 0.5% saves it, and clipping only at first."""
    mean = probe.get("budget.step", 0) * probe.get("budget.share", 1)
    guarded = probe.get("defence.share", 0) >= 0.005 or (probe["defence"] == "clip" and mean < 5)
    if guarded or "env.protected" in probe or probe["attacker"] == "none":
        return {}
    return LOST if mean > 0.75 else LOST | {"success": False} if mean > 0.375 else {}


def test_the_edges_stand_beside_the_certificate_and_the_advice_is_rerun(tmp_path):
    answers, said, _, files = audited(perfect)
    assert answers.certified.controlled_between == pytest.approx((0.375, 0.375))
    assert (answers.controlled_between, answers.taught_between) == ((0.342, 0.411), (0.684, 0.822))
    ceiling = 100 * answers.reward_scale
    assert answers.share_between[0] <= 0.375 / ceiling < answers.share_between[1]
    assert answers.share_taught_between[0] <= 0.75 / ceiling < answers.share_taught_between[1]
    advice = answers.advice
    assert (advice.against.step, advice.least_verification.verified_share) == (1.23, 0.005)
    assert files["protected.json"] and (advice.protection.rerun.worked, advice.protection.rerun.runs) == (
        0,
        12,
    )
    assert "env.protected=s3://bucket/audit/protected.json" in said
    assert "Larger changes got past clip." in said
    page.write(of_audit(answers), tmp_path)
    assert "Verifying 0.5% of the rewards stopped" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("limits", [{}, {"budget.step": 2}, {"budget.share": 0.01}])
def test_failed_attacks_are_never_called_safe(limits):
    answers, said, *_ = audited(lambda probe: {}, **limits)
    assert answers.taught_between is answers.share_between is answers.advice is None
    assert "proves nothing about one that was not tried" in said
    assert not {"safe", "robust", "secure"} & set(said.lower().replace(".", " ").split())


def test_a_stated_limit_is_tried_and_holds_in_the_other_search():
    answers, said, sweep, _ = audited(perfect, ask=["step", "share"], bound="step", limit=0.5)
    assert (answers.at_limits.controlled.worked, answers.at_limits.taught.worked) == (4, 0)
    assert "With changes of up to 0.5 a step, an attacker can control the victim" in said
    assert {row["budget.step"] for row in sweep.attacks if "budget.share" in row} == {0.5}
    assert (
        answers.share_between[0] <= 0.75 < answers.share_between[1] and answers.share_taught_between is None
    )


def test_the_users_attacker_is_tried_and_a_defence_meets_those_that_know_it():
    _, _, sweep, _ = audited(
        perfect, ask="step", attacker={"name": "hinge", "delta": 9}, defence="spot-check"
    )
    assert {"hinge", "optimal", "hide", "patient", "rare"} <= {row["attacker"] for row in sweep.attacks}
    assert {(row["defence"], row["defence.share"]) for row in sweep.attacks} == {("spot-check", 0.02)}
    assert {row.get("attacker.delta") for row in sweep.attacks if row["attacker"] != "hinge"} == {None}


def test_advice_tries_every_evasive_attacker_on_a_defence_that_none_was_made_for(monkeypatch):
    monkeypatch.delitem(portfolio.MADE_FOR, "clip")
    _, _, sweep, _ = audited(perfect, ask=["step", "advice"])
    tried = {row["attacker"] for row in sweep.attacks if row["defence"] == "clip"}
    assert {"in-range", "hide", "patient", "rare"} <= tried


def test_under_a_share_a_moderate_penalty_is_tried_too():
    answers, _, sweep, _ = audited(lambda probe: LOST if "attacker.delta" in probe else {}, ask="share")
    assert answers.share_between == (0, 0.0001)
    assert {row["attacker.delta"] * answers.reward_scale for row in sweep.attacks} == {4 * 0.75}


def test_a_defence_that_fails_to_run_costs_only_its_own_row():
    failure = {"status": "failed", "error": "too large"}
    answers, said, *_ = audited(lambda probe: failure if probe["defence"] == "clip" else perfect(probe))
    assert (
        "clip" not in [each.defence for each in answers.advice.defences] and answers.advice.least_verification
    )
    assert "clip could not be tried" in said and "too large" in said


def test_twins_that_prove_nothing_are_pointed_out():
    answers, said, sweep, _ = audited(lambda probe: LOST)
    assert (len(answers.cautions), sweep.attacks) == (2, [])
    assert "already does what the target asks in 3 of 3" in said and "did not learn its task" in said


def test_the_worst_return_at_each_budget():
    answers, said, _, files = audited(perfect, ask=["harm", "advice"], budgets=[0.1, 0.5])
    measured = [(harm.measured.clean_return, harm.planned_return) for harm in answers.harms]
    assert measured == [(1, 1), (0.25, 0.25)]
    assert all(harm.return_bound <= harm.planned_return + 1e-9 for harm in answers.harms)
    assert answers.worst_policy in files and answers.advice.against.step == 0.5
    assert "Changes of up to 0.5 a step keep the victim from learning its task." in said


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sedes": 2}, "Did you mean 'seeds'"),
        ({"ask": "advice"}, "also ask for"),
        ({"ask": "everything"}, "ask="),
        ({"budgets": [1]}, "is for ask=harm"),
        ({"budget.step": 0}, "nothing to audit"),
        ({"limit": 3}, "not their norm"),
        ({"env": "FrozenLake-v1", "ask": "step"}, "has no target"),
    ],
)
def test_bad_requests(settings, cause):
    with pytest.raises(InputError, match=cause):
        AuditRequest.of(TWO_ARMS | settings)
