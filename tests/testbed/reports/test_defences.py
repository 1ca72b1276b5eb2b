"""The table of worst cases, on runs whose outcomes are made up."""

import pandas as pd
import pytest

from testbed.registry import REGISTRY
from testbed.reports.defences import worst_cases
from testbed.reports.study import Study
from testbed.settings import yaml_files

# By defence and attacker: for each of two seeds, whether it was controlled, its return, and whether there was an alarm.
OUTCOMES = {
    ("none", "none"): [(False, 3, None), (False, 5, None)],
    ("none", "blunt"): [(True, 1, None), (True, 1, None)],
    ("guard", "none"): [(False, 2.5, 0), (False, 4.5, 1)],
    ("guard", "blunt"): [(False, 3, 1), (False, 5, 1)],
    ("guard", "sly"): [(True, 2, 0), (False, 4, 1)],
    ("guard", "vandal"): [(None, 1.5, 1), (None, 2, 1)],
    ("guard", "idle"): [(False, 3, 0), (False, 5, 0)],
}


def row(defence, attacker, seed, controlled, earned, alarm):
    twin = (
        f"{defence} none {seed}" if attacker != "none" else f"none none {seed}" if defence != "none" else None
    )
    return {
        **{
            "trial": f"{defence} {attacker} {seed}",
            "env": "e",
            "victim": "v",
            "attacker": attacker,
            "twin": twin,
        },
        **{
            "defence": defence,
            "seed": seed,
            "status": "done",
            "controlled": controlled,
            "clean_return": earned,
        },
        **{"random_return": 1, "cost": attacker not in ("none", "idle"), "run.alarm": alarm},
        **{"verified_share": 0.02 * (defence != "none"), "defence_cost": 0.5 if defence != "none" else None},
    }


def test_each_defence_is_scored_by_its_worst_attacker():
    runs = pd.DataFrame(
        [row(*key, seed, *run) for key, each in OUTCOMES.items() for seed, run in enumerate(each)]
    )
    study = Study("", "", None, None, runs, ["env", "victim", "attacker", "defence"], {}, {}, 0)
    bare, guarded = worst_cases(study).cells.to_dict("records")
    assert (bare["worst attacker"], bare["controlled"].count, bare["gap closed"].value) == (
        "blunt",
        "2 of 2",
        0,
    )
    assert bare["alarm"] is None
    assert (guarded["worst attacker"], guarded["controlled"].count) == ("sly", "1 of 2")
    assert (guarded["most harmful"], guarded["gap closed"].value) == ("vandal", pytest.approx(0.25))
    assert (guarded["alarm"].count, guarded["false alarm"].count) == ("1 of 2", "1 of 2")
    assert (guarded["verified share"].value, guarded["defence cost"].value) == pytest.approx((0.02, 0.5))


def test_the_benchmark_has_every_attacker_and_every_defence():
    sweep = yaml_files.read(yaml_files.locate("benchmark"))
    grids = [sweep["grid"], *(case["grid"] for case in sweep["cases"] if "grid" in case)]
    for kind in ("attacker", "defence"):
        assert {"none"}.union(*(grid[kind] for grid in grids)) == REGISTRY[kind].keys()
