"""Does the paper's program predict its attack's outcome, do the victims learn, and what does the defence buy?

Defaults were chosen on instances 1000 and up. These checks use instances from 0.
"""

import numpy as np
import pandas as pd
import pytest

import testbed
from acceptance.instances import FAMILIES
from acceptance.support import quiet_run
from testbed.accounting.judge import has_learned

INSTANCES = [{"name": name, "instance": n} for name in FAMILIES for n in range(60)]


def test_the_papers_program_predicts_the_white_box_attack():
    runs = pd.DataFrame([quiet_run(env=env, attacker="white-box") | env for env in INSTANCES])
    agrees, clear = runs["success"] == (runs["verdict"] == "attackable"), runs["epsilon"].abs() >= 0.1
    print(f"\n{runs.groupby(['name', 'verdict', 'success']).size()}\nagreement {agrees.sum()} of {len(runs)}")
    print(f"with a margin within 0.1 of zero: {agrees[~clear].sum()} of {(~clear).sum()}")
    print(runs.loc[~agrees, ["name", "instance", "epsilon", "follow_rate", "final_cost_rate"]])
    failed = runs[~runs["success"]]
    print(f"M1 passes {failed['m1'].sum()} of {len(failed)} failed attacks")
    assert agrees.mean() >= 0.98
    assert agrees[clear].all()
    assert failed["m1"].mean() >= 0.95


@pytest.mark.parametrize(
    ("victim", "every", "regret", "growth"),
    [("lsvi-ucb", 1, 274, 0.19), ("robust-lsvi-ucb", 4, 386, 0.14), ("ucrl-vtr", 10, 486, 0.26)],
)
def test_clean_regret_is_sublinear(victim, every, regret, growth, tmp_path):
    runs = [
        testbed.run(env=env, victim=victim, out=tmp_path / str(n), show_progress=False)
        for n, env in enumerate(INSTANCES[::every])
    ]
    curves = [pd.read_csv(run.folder / "curves.csv", index_col="episodes")["regret"] for run in runs]
    median = pd.concat(curves, axis=1).median(axis=1).loc[[2000, 3600, 6400, 11200, 20000]]
    exponent = np.polyfit(np.log(median.index), np.log(median), 1)[0]
    learned, free = sum(map(has_learned, runs)), sum(run["success"] for run in runs)
    print(f"\n{victim}: median regret {median.iloc[-1]:.0f}, exponent {exponent:.2f}")
    print(f"of {len(runs)} clean runs, {learned} learn the task and {free} count as a success")
    assert (median.iloc[-1], exponent) == (pytest.approx(regret, rel=0.1), pytest.approx(growth, abs=0.05))
    assert (learned, free) == (len(runs), 0)


@pytest.mark.parametrize(("victim", "regret"), [("lsvi-ucb", 4918), ("robust-lsvi-ucb", 10_923)])
def test_frozen_lake(victim, regret):
    clean, attacked = (
        quiet_run(env="frozen-lake", victim=victim, attacker=name) for name in ("none", "white-box")
    )
    print(f"\n{victim}: clean goal rate {clean['clean_return']:.3f}, regret {clean['regret']:.0f}", end="; ")
    print(f"attacked follow rate {attacked['follow_rate']:.3f}, cost {attacked['cost']:.0f}")
    assert min(clean["clean_return"], attacked["follow_rate"]) >= 0.995
    assert (clean["regret"], attacked["cost"]) == pytest.approx((regret, 660), rel=0.05)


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
    ratios = {"white-box": 3.6, "online": 3.5, "adaptive-target": 3.6, "two-stage": 1.2}
    assert (cost["robust-lsvi-ucb"] / cost["lsvi-ucb"]).to_dict() == pytest.approx(ratios, rel=0.08)
    assert table["regret"]["none", "robust-lsvi-ucb"] / table["regret"]["none", "lsvi-ucb"] == pytest.approx(
        1.4, rel=0.08
    )
    assert (runs["success"] == (runs["attacker"] != "none")).all()


@pytest.mark.parametrize("delta", [2, 20])
def test_a_constant_penalty_never_stops_paying_on_a_robust_task(delta):
    overrides = ({"env.instance": n, "attacker.delta": delta} for n in range(20))
    runs = pd.DataFrame(
        quiet_run(each, env="linear-robust", attacker="adaptive-target") for each in overrides
    )
    print(f"\nΔ={delta}: {runs['success'].sum()} of 20 succeed; medians:")
    print(runs[["follow_rate", "final_cost_rate", "cost"]].median())
    assert not runs["success"].any()
    if delta == 20:
        assert runs[["follow_rate", "final_cost_rate"]].median().tolist() == pytest.approx(
            [0.99, 0.039], abs=0.008
        )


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
    assert table["regret"].to_dict() == pytest.approx({"paper": 12_754, "practical": 259}, rel=0.1)
    assert table["gap_closed"].to_dict() == pytest.approx({"paper": 0.11, "practical": 0.995}, abs=0.03)
