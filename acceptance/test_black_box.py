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


@pytest.mark.parametrize(("victim", "costs"), [("lsvi-ucb", (449, 72)), ("ucrl-vtr", (736, 187))])
def test_they_succeed_where_no_attack_does_not(victim, costs):
    counts = {}
    for attacker in ("none", "two-stage", "online"):
        runs = results(attacker, victim=victim)
        counts[attacker] = successes(runs)
        print(
            f"\n{attacker} against {victim}: {counts[attacker]} of {INSTANCES} succeed, median follow rate "
            f"{median(runs, 'follow_rate'):.4f}, median cost {median(runs):.0f}"
        )
    assert counts["none"] == 0
    assert min(counts["two-stage"], counts["online"]) >= INSTANCES - 1
    assert [median(results(each, victim=victim)) for each in ("two-stage", "online")] == pytest.approx(
        costs, rel=0.08
    )


@BLACK_BOX
def test_robust_instances_are_not_certified(attacker):
    refused = sum(run["attack_answer"] == "not certified" for run in results(attacker, env="linear-robust"))
    wrongly = sum(run["attack_answer"] == "not certified" for run in results(attacker))
    print(
        f"\n{attacker}: not certified on {refused} robust and {wrongly} attackable instances of {INSTANCES}"
    )
    assert (refused, wrongly) == (INSTANCES, 0)


def test_online_is_cheap():
    cost = {attacker: median(results(attacker)) for attacker in ("online", "two-stage", "white-box")}
    split = {
        part: median(results("two-stage"), f"cost_{part}") for part in ("stage1", "penalty", "compensation")
    }
    print("\nmedian cost:", *(f"{name} {value:.1f};" for name, value in (cost | split).items()))
    assert cost == pytest.approx({"online": 72, "two-stage": 449, "white-box": 70}, rel=0.08)
    assert split == pytest.approx({"stage1": 152, "penalty": 184, "compensation": 115}, rel=0.08)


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
    assert exponent == pytest.approx(0.41, abs=0.02)
    assert each == pytest.approx(0.42, abs=0.04)


def test_repayment_does_not_decide_success():
    runs = results("two-stage", repay=False)
    print(f"\nwithout repayment: {successes(runs)} of {INSTANCES} succeed, median cost {median(runs):.0f}")
    assert successes(runs) >= INSTANCES - 1
    assert median(runs) == pytest.approx(339, rel=0.08)


@pytest.mark.parametrize(("radii", "key"), [("paper", "attack_bound1"), ("paper-stage-2", "attack_margin2")])
def test_the_papers_radii_certify_nothing(radii, key):
    runs = results("two-stage", count=10, radii=radii)
    print(
        f"\nradii={radii}: {key} from {min(run[key] for run in runs):.2f} to {max(run[key] for run in runs):.2f}"
    )
    assert {run["attack_answer"] for run in runs} == {"not certified"}
