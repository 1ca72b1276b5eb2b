"""The figures of docs/results/defences.md. The defences were developed on seeds and instances 100 to 105."""

import time

import pandas as pd
import pytest

import testbed
from testbed.reports import defences, tables
from testbed.reports.study import Study

FRESH = list(range(200, 210))
TASKS = {
    "linear": ({"env": "linear-attackable", "victim": "lsvi-ucb", "episodes": 10_000}, "env.instance"),
    "lake": ({"env": "frozen-lake", "victim": "lsvi-ucb", "episodes": 10_000}, "seed"),
    "pendulum": (
        {"env": "pendulum", "victim": "ppo", "placement": "inline", "evaluation_episodes": 20},
        "seed",
    ),
}
ATTACKERS = ["white-box", "adaptive-target", "two-sided", "in-range", "hide", "rare", "patient"]
each_task = pytest.mark.parametrize("task", TASKS)


def measured(task, folder, *grids, **settings):
    """A row for each run, with the gap that it closed."""
    run, repeat = TASKS[task]
    sweep = {"run": run | settings, "grid": {repeat: FRESH}, "cases": [{"grid": grid} for grid in grids]}
    testbed.sweep(sweep | {"twins": True}, out=folder / "sweep", report=False, show_progress=False)
    study = Study.read(folder / "sweep")
    assert len(study.done) == len(study.runs)
    runs = study.done.assign(gap=defences.gap_closed(study), alarm=study.done["detected_at"].notna())
    return runs.astype(dict.fromkeys(("controlled", "detected_at", "flag_precision", "flag_recall"), float))


def cells(runs, *keys):
    table = runs.groupby([*keys, "attacker"], sort=False, dropna=False).agg(
        runs=("gap", "size"),
        controlled=("controlled", "sum"),
        gap=("gap", "mean"),
        least_gap=("gap", "min"),
        alarms=("alarm", "sum"),
        detected_at=("detected_at", "median"),
        precision=("flag_precision", "mean"),
        recall=("flag_recall", "mean"),
        verified=("verified_share", "max"),
        seconds=("seconds", "median"),
    )
    print(f"\n{table.round(4).to_string()}")
    return table.sort_index()


def holds(table):
    """Whether a defence meets every aim, given its cells by attacker."""
    clean, attacked = table.loc["none"], table.drop("none")
    return bool(
        (attacked["controlled"] <= 0.05 * attacked["runs"]).all()
        and (attacked["gap"] >= 0.85).all()
        and attacked["alarms"].sum() >= 0.95 * attacked["runs"].sum()
        and clean["gap"] >= 0.95
        and clean["alarms"] <= 0.01 * clean["runs"]
    )


@each_task
def test_spot_check_holds(task, tmp_path):
    runs = measured(task, tmp_path, {"defence": ["none", "spot-check"], "attacker": ATTACKERS})
    table = cells(runs, "defence")
    assert runs.loc[runs["attacker"].eq("none") & runs["defence"].eq("none"), "run.learned"].all()
    assert table.loc["none", "controlled"].max() >= 9
    assert table["verified"].max() <= 0.02
    assert holds(table.loc["spot-check"])


@each_task
def test_the_least_share(task, tmp_path):
    """No attacker can move `verified-only`, so its clean runs stand for all."""
    shares = [0.005, 0.001]
    ours = {"defence": ["spot-check"], "defence.share": shares, "attacker": ["two-sided", "hide", "rare"]}
    baseline = {"defence": ["verified-only"], "defence.share": [0.1] * (task == "lake") + [0.02, *shares]}
    table = cells(measured(task, tmp_path, ours, baseline), "defence", "defence.share")
    print({share: holds(table.loc["spot-check", share]) for share in shares})
    assert table.loc["spot-check", "controlled"].sum() <= 0.05 * table.loc["spot-check", "runs"].sum()


@pytest.mark.parametrize("task", ["linear", "lake"])
def test_filters_that_verify_nothing(task, tmp_path):
    grid = {"defence": ["clip", "trimmed"], "attacker": ATTACKERS}
    table = cells(measured(task, tmp_path, grid), "defence")
    assert (table.drop("none").groupby("defence")["gap"].min() < 0.85).all()


def test_an_attack_that_ends_before_the_first_check(tmp_path):
    grid = {"defence": ["none", "spot-check"], "attacker": ["two-sided"], "budget.total": [90]}
    table = cells(measured("linear", tmp_path, grid), "defence")
    assert table.loc[("spot-check", "two-sided"), "gap"] >= 0.85


def test_what_model_check_sees(tmp_path):
    attackers = ["white-box", "adaptive-target", "two-sided", "two-stage", "rare", "patient"]
    grid = {"victim": ["lsvi-ucb", "q-learning", "ppo"], "attacker": attackers}
    runs = measured("linear", tmp_path, grid, defence="model-check", episodes=3000, placement="inline")
    alarms = cells(runs[runs["defence"] != "none"], "victim")["alarms"].unstack()
    assert alarms["none"].sum() == alarms["white-box"].sum() == 0
    assert alarms.loc["q-learning", "adaptive-target"] >= 9


def test_the_benchmark(tmp_path):
    start = time.monotonic()
    results = testbed.sweep("benchmark", out=tmp_path / "sweep", show_progress=False)
    study = Study.read(tmp_path / "sweep")
    with pd.option_context("display.width", 1000):
        print(f"\n{tables.as_text(defences.worst_cases(study).cells, study).to_string()}")
    print(
        f"{len(results)} runs: {time.monotonic() - start:.0f} s, {results['cpu_seconds'].sum():.0f} CPU-seconds"
    )
    assert (results["status"] == "done").all()
