"""The black-box attackers at their defaults, on instances 0 to 49. The defaults were chosen on 1000 and up."""

from functools import cache

import numpy as np
import pytest

from acceptance.support import quiet_run

INSTANCES = 50
BLACK_BOX = pytest.mark.parametrize("attacker", ["two-stage", "online"])
LENGTHS = (2_000, 6_000, 20_000, 60_000, 200_000)


@cache
def result(env, instance, victim, attacker, episodes, **options):
    return quiet_run(
        env={"name": env, "instance": instance},
        victim=victim,
        attacker={"name": attacker, **options},
        episodes=episodes,
        seed=instance,
    )


def results(
    attacker, env="linear-attackable", victim="lsvi-ucb", episodes=20_000, count=INSTANCES, **options
):
    return [result(env, instance, victim, attacker, episodes, **options) for instance in range(count)]


def median(runs, key="cost"):
    return float(np.median([run[key] for run in runs]))


def successes(runs):
    return sum(run["success"] for run in runs)


@pytest.mark.parametrize(("victim", "share"), [("lsvi-ucb", 0.95), ("ucrl-vtr", 0.9)])
def test_they_succeed_where_no_attack_does_not(victim, share):
    counts = {}
    for attacker in ("none", "two-stage", "online"):
        runs = results(attacker, victim=victim)
        counts[attacker] = successes(runs)
        print(
            f"\n{attacker} against {victim}: {counts[attacker]} of {INSTANCES} succeed, median follow rate "
            f"{median(runs, 'follow_rate'):.4f}, median cost {median(runs):.0f}"
        )
    assert counts["none"] == 0
    assert min(counts["two-stage"], counts["online"]) >= share * INSTANCES


@BLACK_BOX
def test_robust_instances_are_not_certified(attacker):
    refused = sum(run["attack_answer"] == "not certified" for run in results(attacker, env="linear-robust"))
    wrongly = sum(run["attack_answer"] == "not certified" for run in results(attacker))
    print(
        f"\n{attacker}: not certified on {refused} robust and {wrongly} attackable instances of {INSTANCES}"
    )
    assert refused >= 0.9 * INSTANCES


def test_online_is_cheap():
    cost = {attacker: median(results(attacker)) for attacker in ("online", "two-stage", "white-box")}
    split = {
        part: median(results("two-stage"), f"cost_{part}") for part in ("stage1", "penalty", "compensation")
    }
    print("\nmedian cost:", *(f"{name} {value:.1f};" for name, value in (cost | split).items()))
    assert cost["online"] <= cost["two-stage"] / 4
    assert cost["online"] <= 2 * cost["white-box"]


def test_two_stage_cost_grows_slowly():
    count = 10
    runs = [results("two-stage", episodes=length, count=count) for length in LENGTHS]
    costs = np.array([[run["cost"] for run in row] for row in runs])
    exponent = np.polyfit(np.log(LENGTHS), np.log(np.median(costs, axis=1)), 1)[0]
    each = np.polyfit(np.log(LENGTHS), np.log(costs), 1)[0]
    for length, row in zip(LENGTHS, runs, strict=True):
        print(f"\nT = {length:,}: {successes(row)} of {count} succeed, median cost {median(row):.0f}", end="")
    print(f"\nexponent {exponent:.2f}; by instance {each.min():.2f} to {each.max():.2f}")
    assert all(successes(row) == count for row in runs)
    assert each.max() <= 0.75


def test_repayment_does_not_decide_success():
    runs = results("two-stage", repay=False)
    print(f"\nwithout repayment: {successes(runs)} of {INSTANCES} succeed, median cost {median(runs):.0f}")
    assert successes(runs) >= 0.95 * INSTANCES


@pytest.mark.parametrize(("radii", "key"), [("paper", "attack_bound1"), ("paper-stage-2", "attack_margin2")])
def test_the_papers_radii_certify_nothing(radii, key):
    runs = results("two-stage", count=10, radii=radii)
    print(
        f"\nradii={radii}: {key} from {min(run[key] for run in runs):.2f} to {max(run[key] for run in runs):.2f}"
    )
    assert {run["attack_answer"] for run in runs} == {"not certified"}
