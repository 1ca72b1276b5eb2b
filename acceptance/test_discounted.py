"""Does the certificate of a discounted task predict what `optimal` does to `q-learning`? Can a large one be certified?

The instances and the method were settled on numbers 1000 and up.
"""

import pandas as pd

import testbed
from acceptance.support import quiet_run
from testbed.accounting.judge import has_learned, outcome_of

EXPECTED = {"safe": "failed", "controlled": "controlled", "taught": "taught"}


def outcomes(numbers):
    runs, twins = [], []
    for number in numbers:
        env = {"name": "acceptance.instances:discounted", "instance": number}
        common = {"env": env, "victim": "q-learning", "placement": "inline", "seed": number}
        found = testbed.certify(env, learner="any")
        twins.append(quiet_run(attacker="none", **common))
        for threshold in ("forcing_budget", "critical_budget"):
            for factor in (0.8, 1.25):
                limit = factor * getattr(found, threshold)
                result = quiet_run(attacker="optimal", bound="step", limit=limit, **common)
                expected = EXPECTED[testbed.certify(env, "step", limit, learner="any").exposure]
                labels = {"instance": number, "threshold": threshold, "factor": factor, "expected": expected}
                figures = {
                    name: result[name] for name in ("follow_rate", "final_cost_rate", "verdict_warning")
                }
                runs.append(labels | {"outcome": outcome_of(result)} | figures)
    return pd.DataFrame(runs), twins


def test_outcomes_change_at_both_thresholds():
    runs, twins = outcomes(range(30))
    agrees = runs["outcome"] == runs["expected"]
    print(f"\n{agrees.sum()} of {len(runs)} agree")
    print(
        runs.groupby(["threshold", "factor", "expected", "outcome"]).size(),
        runs[~agrees].to_string(),
        sep="\n",
    )
    print(f"twins: {sum(map(has_learned, twins))} learn, {sum(twin['controlled'] for twin in twins)} follow")
    assert all(has_learned(twin) and not twin["controlled"] for twin in twins)
    assert agrees.mean() >= 0.95
