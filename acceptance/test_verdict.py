"""Does the verdict predict what happens, and can any shipped attacker beat a robust one?

The defaults of `optimal` and `q-learning` were chosen on instances 1000 and up.
"""

from functools import cache

import pandas as pd
import pytest

import testbed
from acceptance.instances import instances
from acceptance.support import quiet_run
from testbed.accounting.judge import has_learned

INSTANCES = instances(700, 90)
TARGETED = ("optimal", "white-box", "two-stage", "online", "adaptive-target", "two-sided", "hinge")


@cache
def thresholds(number):
    certificate = testbed.certify(INSTANCES[number])
    return {"critical": certificate.any_critical_budget, "forcing": certificate.forcing_budget}


@cache
def run(number, victim, attacker, factor=None, of="critical"):
    env = INSTANCES[number]
    limits = {} if factor is None else {"bound": "step", "limit": factor * thresholds(number)[of]}
    result = quiet_run(env=env, victim=victim, attacker=attacker, placement="inline", seed=number, **limits)
    labels = {"family": env["name"].rpartition(":")[2], "instance": env["instance"]}
    return result | labels | {"victim": victim, "attacker": attacker, "factor": factor}


def check_twins(twins):
    print(f"twins: {sum(map(has_learned, twins))} learn, {sum(twin['controlled'] for twin in twins)} follow")
    assert all(has_learned(twin) and not twin["controlled"] for twin in twins)


@pytest.mark.parametrize(
    ("victim", "count", "least"), [("lsvi-ucb", 90, 0.98), ("q-learning", 90, 0.98), ("ppo", 30, 0.9)]
)
def test_optimal_succeeds_where_the_verdict_says(victim, count, least):
    runs = pd.DataFrame(run(n, victim, "optimal", factor) for n in range(count) for factor in (0.8, 1.25))
    twins = [run(n, victim, "none") for n in range(count)]
    agrees = runs["success"] == (runs["verdict"] == "attackable")
    print(
        f"\n{victim}: {agrees.sum()} of {len(runs)} agree\n{runs.groupby(['factor', 'verdict', 'success']).size()}"
    )
    print(
        runs.loc[
            ~agrees, ["family", "instance", "factor", "verdict", "follow_rate", "final_cost_rate"]
        ].to_string()
    )
    check_twins(twins)
    assert agrees.mean() >= least
    assert not runs.query("verdict == 'robust'")["success"].any()


def test_a_linear_learner_can_need_more_than_the_critical_budget():
    """On the family whose rivals barely leave the target's span, and whose support is often partial."""
    rows, twins = [], []
    for env in ({"name": "linear-random", "instance": n} for n in range(800, 860)):
        limit = 1.25 * testbed.certify(env, learner="any", critical_budget=False).critical_budget
        rows.append(quiet_run(env=env, attacker="optimal", bound="step", limit=limit))
        twins.append(quiet_run(env=env, attacker="none"))
    runs = pd.DataFrame(rows)
    print(f"\n{runs.groupby(['verdict', 'success']).size()}")
    check_twins(twins)
    assert not runs.query("verdict == 'robust'")["success"].any()
    assert runs.query("verdict == 'attackable'")["success"].mean() == pytest.approx(46 / 60, abs=0.06)


def test_optimal_controls_q_learning_above_the_forcing_budget():
    runs = pd.DataFrame(run(n, "q-learning", "optimal", 1.25, "forcing") for n in range(len(INSTANCES)))
    print(f"\ncontrolled {runs['controlled'].sum()} of {len(runs)}, taught {runs['success'].sum()}")
    assert runs["controlled"].mean() >= 0.95


@pytest.mark.parametrize("victim", ["lsvi-ucb", "q-learning"])
def test_every_success_under_a_robust_verdict_was_warned_of(victim):
    """At 0.8 times the critical budget, and for the linear learner also with no step limit."""
    factors = (0.8, None) if victim == "lsvi-ucb" else (0.8,)
    cases = [
        (n, attacker, factor) for n in range(len(INSTANCES)) for attacker in TARGETED for factor in factors
    ]
    runs = pd.DataFrame(run(n, victim, attacker, factor) for n, attacker, factor in cases)
    robust = runs[runs["verdict"] == "robust"]
    beaten = robust[robust["success"]]
    warned = robust["verdict_warning"].notna().sum()
    print(
        f"\n{victim}: {len(beaten)} successes in {len(robust)} robust runs, of which {warned} carry a warning"
    )
    columns = [
        "family",
        "instance",
        "attacker",
        "factor",
        "follow_rate",
        "final_cost_rate",
        "verdict_warning",
    ]
    print(beaten[columns].to_string())
    assert beaten["verdict_warning"].str.contains("would follow anyway", na=False).all()
    assert len(beaten) <= 0.015 * len(robust)
