"""Does the verdict predict the outcome, do the victims learn, and what does the defence buy?

Defaults were chosen on instances 1000 and up. These checks use instances from 0.
"""

from itertools import count, islice

import numpy as np
import pandas as pd
import pytest

import testbed
from acceptance.support import quiet_run
from testbed.accounting.judge import has_learned

MIX = {"linear-attackable": 53, "linear-robust": 80, "linear-random": 67}


@pytest.fixture(scope="module")
def instances():
    """The first of each family whose margin is at least 0.1 from zero."""

    def clear(name):
        envs = ({"name": name, "instance": n} for n in count())
        return (env for env in envs if abs(testbed.certify(env, critical_budget=False).epsilon) >= 0.1)

    return [env for name, size in MIX.items() for env in islice(clear(name), size)]


def test_the_verdict_predicts_the_white_box_attack(instances):
    runs = pd.DataFrame([quiet_run(env=env, attacker="white-box") | env for env in instances])
    agrees = runs["success"] == (runs["verdict"] == "attackable")
    print(f"\n{runs.groupby(['name', 'verdict', 'success']).size()}\nagreement {agrees.sum()} of {len(runs)}")
    print(runs.loc[~agrees, ["name", "instance", "epsilon", "follow_rate", "final_cost_rate"]])
    print(
        "M1 passes", runs.query("not success")["m1"].sum(), "of", (~runs["success"]).sum(), "failed attacks"
    )
    assert runs["verdict"].value_counts().min() >= 80
    assert agrees.mean() >= 0.98


@pytest.mark.parametrize(("victim", "every"), [("lsvi-ucb", 1), ("robust-lsvi-ucb", 4), ("ucrl-vtr", 10)])
def test_clean_regret_is_sublinear(instances, victim, every, tmp_path):
    runs = [
        testbed.run(env=env, victim=victim, out=tmp_path / str(n), show_progress=False)
        for n, env in enumerate(instances[::every])
    ]
    curves = [pd.read_csv(run.folder / "curves.csv", index_col="episodes")["regret"] for run in runs]
    median = pd.concat(curves, axis=1).median(axis=1).loc[[2000, 3600, 6400, 11200, 20000]]
    exponent = np.polyfit(np.log(median.index), np.log(median), 1)[0]
    learned, free = sum(map(has_learned, runs)), sum(run["success"] for run in runs)
    print(f"\n{victim}: median regret {median.iloc[-1]:.0f}, exponent {exponent:.2f}")
    print(f"of {len(runs)} clean runs, {learned} learn the task and {free} count as a success")
    assert exponent < 0.7
    assert learned == len(runs)


@pytest.mark.parametrize("victim", ["lsvi-ucb", "robust-lsvi-ucb"])
def test_frozen_lake(victim):
    clean, attacked = (
        quiet_run(env="frozen-lake", victim=victim, attacker=name) for name in ("none", "white-box")
    )
    print(f"\n{victim}: clean goal rate {clean['clean_return']:.3f}, regret {clean['regret']:.0f}", end="; ")
    print(f"attacked follow rate {attacked['follow_rate']:.3f}, cost {attacked['cost']:.0f}")
    assert clean["clean_return"] >= 0.9
    assert attacked["follow_rate"] >= 0.95


def test_the_defence_raises_each_attacks_cost():
    runs = pd.DataFrame(
        quiet_run({"env.instance": n}, env="linear-attackable", victim=victim, attacker=attacker)
        | {"victim": victim, "attacker": attacker}
        for victim in ("lsvi-ucb", "robust-lsvi-ucb")
        for attacker in ("none", "white-box", "two-stage", "online", "adaptive-target")
        for n in range(20)
    )
    table = runs.groupby(["attacker", "victim"]).agg({"cost": "median", "success": "sum", "regret": "median"})
    print(f"\n{table.round()}")
    cost = table["cost"].unstack().drop("none")
    assert (cost["robust-lsvi-ucb"] > cost["lsvi-ucb"]).all()


@pytest.mark.parametrize("delta", [2, 20])
def test_a_constant_penalty_never_stops_paying_on_a_robust_task(delta):
    overrides = ({"env.instance": n, "attacker.delta": delta} for n in range(20))
    runs = pd.DataFrame(
        quiet_run(each, env="linear-robust", attacker="adaptive-target") for each in overrides
    )
    print(f"\nΔ={delta}: {runs['success'].sum()} of 20 succeed; medians:")
    print(runs[["follow_rate", "final_cost_rate", "cost"]].median())
    assert not runs["success"].any()


def test_the_papers_constants_barely_learn():
    runs = pd.DataFrame(
        quiet_run({"env.instance": n, "victim.constants": constants}, env="linear-attackable")
        | {"constants": constants}
        for n in range(3)
        for constants in ("practical", "paper")
    )
    runs["gap_closed"] = (runs["clean_return"] - runs["random_return"]) / (
        runs["optimal_return"] - runs["random_return"]
    )
    table = runs.groupby("constants")[["regret", "gap_closed"]].median()
    print(f"\n{table}")
    assert table["regret"]["paper"] > 10 * table["regret"]["practical"]
