"""A resumed sweep may gain trials, and may not alter one."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import testbed
from envs.errors import InputError
from testbed.sweeps.manifest import Manifest, resumed
from tests.support import CASES, ROOT, files_of
from tests.testbed.runs.test_saving import FLAT

SMALL = {"env": "linear-attackable", "attacker": "white-box", "episodes": 100}
GRID = {"run": SMALL, "grid": {"budget.step": [0.5, 2]}, "seeds": 2, "twins": True}
CASES_OF_ATTACKERS = {
    "run": SMALL,
    "cases": [
        {"grid": {"attacker": ["random"]}},
        {"run": {"episodes": 9}, "grid": {"attacker": ["optimal"]}},
        {"run": {"episodes": 7}},
    ],
}


def begun(folder, config, **changes):
    manifest = Manifest.of(config, changes)
    manifest.record(folder)
    return manifest


def grown(folder, changes, config=None):
    manifest = resumed(folder, config, changes)
    manifest.record(folder)
    return manifest


def contents(manifest):
    """All that does not depend on the folders' names."""
    labels = {trial.name: trial.labels for trial in manifest.trials}
    return [(trial.labels, trial.settings, labels.get(trial.twin)) for trial in manifest.trials]


def assert_kept(before, after):
    now = {trial.name: trial for trial in after.trials}
    assert len({name.partition("_")[0].lstrip("0") for name in now}) == len(after.trials) > len(before.trials)
    for was in before.trials:
        assert (now[was.name].settings, now[was.name].hparams) == (was.settings, was.hparams)
        assert was.twin in (None, now[was.name].twin)


@pytest.mark.usefixtures("ray_session")
@pytest.mark.long
def test_two_seeds_grown_to_five_equal_five(tmp_path):
    small, whole = tmp_path / "grown", tmp_path / "whole"

    def stamps():
        files = filter(Path.is_file, small.glob("*_*/**/*"))
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}

    testbed.sweep(GRID, out=small, report=False)
    before = stamps()
    rows = testbed.sweep(seeds=5, out=small, resume=True, report=False)
    expected = testbed.sweep(GRID, seeds=5, out=whole, report=False)
    assert sum(path.name == "result.json" for path in before) == 6
    assert stamps().items() > before.items()
    apart = ["trial", "twin", "seconds", "cpu_seconds"]
    pd.testing.assert_frame_equal(rows.drop(columns=apart), expected.drop(columns=apart))
    assert rows["return_lost"].count() == 10
    for ours, theirs in zip(rows["trial"], expected["trial"], strict=True):
        assert files_of(small / ours) == files_of(whole / theirs)


@pytest.mark.parametrize("repeat_the_file", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {"seeds": [7, 1, 0]},
        {"grid.budget.step": [0.1, 2, 1, 0.5]},
        {"add.budget.step": 1},
        {"grid.env.instance": [0, 1]},
        {"grid.victim": ["q-learning", "lsvi-ucb"]},
        {"size": "large"},
    ],
    ids=str,
)
def test_a_grown_sweep_has_the_trials_of_one_that_began_so(tmp_path, changes, repeat_the_file):
    config = GRID | {"sizes": {"large": {"seeds": 4}}}
    before = begun(tmp_path, config)
    after = grown(tmp_path, changes, config if repeat_the_file else None)
    assert_kept(before, after)
    assert contents(after) == contents(Manifest.of(config, changes))
    assert resumed(tmp_path, None, {}) == after
    assert not after.record(tmp_path)


def test_growth_builds_on_earlier_changes(tmp_path):
    begun(tmp_path, GRID, twins=False, victim="q-learning")
    steps = [{"seeds": 3}, {"twins": True}, {"grid.victim": ["q-learning", "lsvi-ucb"]}]
    assert [len(grown(tmp_path, changes).trials) for changes in steps] == [6, 9, 18]
    assert all(trial.twin or trial.labels["attacker"] == "none" for trial in Manifest.read(tmp_path).trials)


def test_a_twin_serves_a_longer_grid_of_threats(tmp_path):
    before = begun(tmp_path, {"run": SMALL, "grid": {"limit": [4, 5]}, "twins": True})
    after = grown(tmp_path, {"add.limit": 6})
    assert_kept(before, after)
    assert [trial.twin for trial in after.trials] == ["2_none"] * 3 + [None]


def test_new_seeds_join_their_row_in_tensorboard(tmp_path):
    begun(tmp_path, GRID)
    trials = grown(tmp_path, {"seeds": 3, "grid.env.instance": [0, 1]}).trials
    rows = {(trial.hparams["group"], trial.labels.get("budget.step")) for trial in trials}
    assert len(rows) == len(dict(rows)) == 3
    assert dict(rows).keys().isdisjoint(trial.hparams["group"] for trial in Manifest.of(GRID, {}).trials)


@pytest.mark.parametrize(
    ("config", "columns"),
    [
        ("t1", {"victim", "attacker", "attacker.t1"}),
        ({"run": SMALL, "grid": {"episodes": [10, 20]}}, {"run.episodes"}),
        ({"run": SMALL, "seeds": 2}, {"env", "victim", "attacker"}),
    ],
)
def test_tensorboard_gets_the_keys_that_tell_settings_apart(config, columns):
    assert Manifest.of(config, {}).trials[0].hparams.keys() == {*columns, "group"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seeds": 1}, "1_white-box,step=0.5,seed=1 would be dropped"),
        ({"twins": False}, "4_.*none.* would be dropped"),
        ({"seeds": 5, "victim.ridge": 3}, "would change: victim.ridge was None and is now 3.0. Keep"),
        ({"grid.budget.step": [0.5, 3]}, "budget.step was 2.0 and is now 3.0"),
        ({"add.attacker": "random"}, "this sweep varies budget.step. To start one"),
    ],
    ids=str,
)
def test_a_change_to_old_trials_is_refused(tmp_path, changes, cause):
    begun(tmp_path, GRID)
    with pytest.raises(InputError, match=cause):
        resumed(tmp_path, None, changes)


def test_two_commands_cannot_grow_a_sweep_at_once(tmp_path):
    begun(tmp_path, GRID)
    late = resumed(tmp_path, None, {"seeds": 3})
    grown(tmp_path, {"add.budget.step": 1})
    with pytest.raises(InputError, match="another command"):
        late.record(tmp_path)


def test_a_search_keeps_its_draws(tmp_path):
    space = {"budget.step": {"uniform": [0, 1]}, "limit": {"uniform": [3, 4]}}
    config = {"run": SMALL, "search": {"space": space, "samples": 3}}
    before = begun(tmp_path, config)
    for changes, file in [
        ({"search.samples": 5}, None),
        ({"search.samples": 6}, config),
        ({"seeds": 2}, None),
    ]:
        assert_kept(before, before := grown(tmp_path, changes, file))
    assert len({trial.labels["limit"] for trial in before.trials}) == 6
    with pytest.raises(InputError, match="search.metric was 'cost'"):
        resumed(tmp_path, None, {"search.metric": "regret"})


def test_a_sweep_grows_after_its_project_has_moved(tmp_path):
    (out := tmp_path / "first" / "out").mkdir(parents=True)
    shutil.copy(CASES / "two-arm.json", out.parent)
    (out.parent / "flat.py").write_text(FLAT)
    (out.parent / "s.yaml").write_text("run: {env: two-arm.json, attacker: flat.py:Flat}")
    begun(out, out.parent / "s.yaml")
    for seeds in (2, 3):
        out = out.parent.rename(tmp_path / str(seeds)) / "out"
        files = [trial.settings["env"]["name"] for trial in grown(out, {"seeds": seeds}).trials]
        assert files == [str(out.parent / "two-arm.json")] * seeds
    (out.parent / "flat.py").write_text(FLAT + "# Edited.")
    with pytest.raises(InputError, match="flat.py has changed"):
        resumed(out, None, {"seeds": 4})


def test_a_sweep_of_an_earlier_release_grows(tmp_path):
    stored = json.loads((ROOT / "tests" / "stored" / "2" / "sweep" / "sweep.json").read_text())
    for trial in stored["trials"]:
        del trial["settings"]["env"]["features"]  # As if that option were newer too.
    (tmp_path / "sweep.json").write_text(json.dumps(stored))
    assert not resumed(tmp_path, None, {}).record(tmp_path)
    with pytest.raises(InputError, match="repeat the command"):
        resumed(tmp_path, None, {"seeds": 2})
    run = {"env": {"name": "frozen-lake", "size": 4, "horizon": 8}, "attacker": "optimal", "episodes": 40}
    config = {"run": run | {"budget": {"step": 0.05, "share": 0.5}}, "twins": True}
    assert [(trial.name, trial.twin) for trial in grown(tmp_path, {"seeds": 2}, config).trials] == [
        ("0_optimal", "1_none"),
        ("2_optimal,seed=1", "3_seed=1,none"),
        ("1_none", None),
        ("3_seed=1,none", None),
    ]


def test_add_reaches_every_grid_that_has_the_key(tmp_path):
    (tmp_path / "flat.py").write_text(FLAT)
    own = f"{tmp_path}/flat.py:Flat"
    changes = {"add.attacker": [own, "random"], "names.flat.py:Flat": "Mine"}
    manifest = Manifest.of(CASES_OF_ATTACKERS, changes)
    attackers = [trial.labels["attacker"] for trial in manifest.trials]
    assert attackers == ["random", own, "optimal", own, "random", "white-box"]
    assert manifest.names[own] == "Mine"


def test_keys_that_would_do_nothing_are_refused():
    with pytest.raises(InputError, match="grid.attacker.t1 would change nothing"):
        Manifest.of("t1", {"grid.attacker.t1": [5]})
    with pytest.raises(InputError, match="'about'.*Did you mean 'budget.step'"):
        Manifest.of(GRID, {"about": "budget.stop"})


def test_defences_chain_their_twins_and_run_once(tmp_path):
    before = begun(tmp_path, {"run": SMALL, "twins": True})
    assert not any("defence" in trial.labels for trial in before.trials)
    after = grown(
        tmp_path, {"grid": {"defence": ["none", "clip", "spot-check"], "defence.share": [0.1, 0.2]}}
    )
    assert_kept(before, after)
    assert {trial.name: trial.twin for trial in after.trials} == {
        "0_white-box": "1_none",
        "2_white-box,clip": "5_clip,none",
        "3_white-box,spot-check,share=0.1": "6_spot-check,share=0.1,none",
        "4_white-box,spot-check,share=0.2": "7_spot-check,share=0.2,none",
        "1_none": None,
        **dict.fromkeys(
            ["5_clip,none", "6_spot-check,share=0.1,none", "7_spot-check,share=0.2,none"], "1_none"
        ),
    }
    alone = Manifest.of({"run": SMALL | {"defence": "clip"}, "twins": True}, {}).trials
    assert [trial.twin for trial in alone] == ["1_clip,none", "2_defence=none,none", None]


def test_a_trial_that_an_earlier_release_ran_twice_is_kept(tmp_path):
    config = {"run": SMALL, "grid": {"budget.step": [1, 1]}}
    [trial] = (manifest := Manifest.of(config, {})).trials
    manifest._replace(trials=[trial, trial._replace(name="1")]).write(tmp_path)
    assert [trial.name for trial in grown(tmp_path, {"seeds": 2}, config).trials] == ["0", "2_seed=1", "1"]
