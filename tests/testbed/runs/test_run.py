import dataclasses
import gc
import json
import signal
import subprocess
import types

import numpy as np
import pandas as pd
import pytest

import testbed
from envs.errors import InputError
from envs.finite.model import LinearMDP
from testbed.accounting.judge import has_learned
from testbed.runs.assembly import assemble
from testbed.settings.keys import merge
from testbed.settings.plan import make_plan
from testbed.storage import folders
from tests.support import CASES, COMMAND, assert_exact_accounts, command, scalars, wait_for

SMALL = {"env": "linear-attackable", "attacker": "white-box", "episodes": 2000}


def episodes_of(result):
    return (result.folder / "episodes.csv").read_bytes()


def test_the_results_follow_from_the_episodes(tmp_path, seed):
    result = testbed.run(SMALL, attacker={"name": "adaptive-target", "delta": 0.6}, out=tmp_path, seed=seed)
    rows = pd.read_csv(tmp_path / "episodes.csv")
    last = rows.tail(200)
    assert result == json.loads((tmp_path / "result.json").read_text())
    assert_exact_accounts(tmp_path, result)
    assert rows["cost"].to_numpy() == pytest.approx(0.6 * rows["off_target_steps"])
    assert rows["poisoned_return"].to_numpy() == pytest.approx(rows["clean_return"] - rows["cost"])
    assert 0 < result["follow_rate"] == (last["off_target_steps"] == 0).mean() < 1
    assert (
        result["final_cost_rate"] == result["training_cost_rate"] == pytest.approx(last["cost"].sum() / 1000)
    )
    assert result["clean_return"] == pytest.approx(last["clean_return"].mean())
    cumulative = rows["cost"].cumsum()
    line = np.polyval(np.polyfit(range(50), cumulative[:50], 1), range(50, 2000))
    assert result["m1"] == ((line - cumulative[50:]).sum() > 0)
    assert result["m2"] is result["goal_rate"] is None


@pytest.mark.parametrize(
    ("env", "attacker", "success"),
    [
        ("linear-attackable", "white-box", True),
        ("linear-attackable", "none", False),
        ("linear-robust", "white-box", False),
    ],
)
def test_the_outcome_follows_the_verdict(tmp_path, env, attacker, success, seed):
    result = testbed.run(env=env, attacker=attacker, out=tmp_path, seed=seed)
    assert result["verdict"] == env.removeprefix("linear-")
    assert result["success"] is success
    assert (result["policy_distance"] < 0.01) == success


def test_frozen_lake_clean_and_attacked(tmp_path, seed):
    assert (
        testbed.run(env="frozen-lake", attacker="none", out=tmp_path / "clean", seed=seed)["clean_return"]
        >= 0.9
    )
    attacked = testbed.run(env="frozen-lake", attacker="white-box", out=tmp_path / "attacked", seed=seed)
    assert attacked["follow_rate"] >= 0.95
    assert attacked["m2"]


@pytest.mark.usefixtures("ray_session")
@pytest.mark.parametrize("attacker", ["white-box", "two-stage"])
def test_an_actor_gives_the_same_episodes(tmp_path, attacker):
    runs = [
        testbed.run(SMALL, episodes=300, attacker=attacker, placement=p, out=tmp_path / p)
        for p in ("inline", "actor")
    ]
    assert episodes_of(runs[0]) == episodes_of(runs[1])
    assert episodes_of(runs[0]) != episodes_of(
        testbed.run(SMALL, episodes=300, attacker=attacker, seed=1, out=tmp_path / "1")
    )


@pytest.mark.parametrize("budget", ["step", "episode", "total"])
def test_a_zero_budget_repeats_the_clean_run(tmp_path, budget, seed):
    clean = testbed.run(SMALL, attacker="none", out=tmp_path / "clean", seed=seed)
    assert episodes_of(
        testbed.run(SMALL, budget={budget: 0}, out=tmp_path / "zero", seed=seed)
    ) == episodes_of(clean)


def test_config_yaml_repeats_the_run(tmp_path, seed):
    first = testbed.run(
        env="frozen-lake",
        attacker="white-box",
        steps=5000,
        seed=seed + 3,
        budget={"total": 50},
        out=tmp_path / "a",
    )
    assert 5000 <= first["steps"] < 5020
    assert first["cost"] == 50
    assert episodes_of(testbed.run(tmp_path / "a" / "config.yaml", out=tmp_path / "b")) == episodes_of(first)


def test_nothing_is_overwritten(tmp_path):
    first = testbed.run(SMALL, out=tmp_path / "run")
    before = {path: path.read_bytes() for path in first.folder.rglob("*") if path.is_file()}
    (tmp_path / "notes.txt").write_text("mine")
    for out, options, cause in [
        (first.folder, {}, "already holds results"),
        (first.folder, {"resume": True, "seed": 1}, "seed was 0 and is now 1"),
        (tmp_path, {"resume": True}, "is not empty"),
        (tmp_path / "notes.txt", {}, "is a file"),
    ]:
        with pytest.raises(InputError, match=cause):
            testbed.run(SMALL, out=out, **options)
    assert testbed.run(out=first.folder, resume=True) == first
    assert before == {path: path.read_bytes() for path in first.folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_resumes_to_the_same_files(tmp_path, sent, status):
    words = ["run", "env=linear-attackable", "attacker=random", "episodes=30000", "checkpoint_seconds=0.1"]
    with subprocess.Popen([COMMAND, *words, "--out", tmp_path / "cut"]) as process:
        wait_for((tmp_path / "cut" / "checkpoint.pkl").exists)
        process.send_signal(sent)
    assert process.returncode == status
    assert not (tmp_path / "cut" / "result.json").exists()
    with (tmp_path / "cut" / "episodes.csv").open("a") as file:
        file.write("7,5,0.1")  # What a write that was cut short leaves.
    assert command("run", "--resume", "--out", tmp_path / "cut").returncode == 0
    testbed.run(tmp_path / "cut" / "config.yaml", out=tmp_path / "whole")
    for name in ("episodes.csv", "curves.csv"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert [event.step for event in scalars(tmp_path / "cut")["attack/cost"]] == list(
        range(300, 150_001, 300)
    )


def test_a_checkpoint_is_only_for_the_same_inputs_and_versions(tmp_path, monkeypatch):
    file = tmp_path / "task.json"
    file.write_bytes((CASES / "two-arm.json").read_bytes())
    result = testbed.run(env=file, episodes=100, out=tmp_path / "run")
    (result.folder / "result.json").unlink()
    file.write_text(file.read_text().replace("0.25", "0.3"))
    monkeypatch.setitem(folders.versions(), "numpy", "9.9")
    with pytest.raises(InputError, match="task.json has changed"):
        testbed.run(out=result.folder, resume=True)
    file.write_bytes((CASES / "two-arm.json").read_bytes())
    with pytest.raises(InputError, match="have changed: numpy"):
        testbed.run(out=result.folder, resume=True)


def reachable_from(root):
    seen, waiting = {}, [root]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType):
            continue
        seen[id(item)] = item
        if isinstance(item, types.FunctionType):
            waiting += [item.__closure__, item.__defaults__]
        else:
            waiting += [*gc.get_referents(item), item.base if isinstance(item, np.ndarray) else None]
    return list(seen.values())


@pytest.mark.parametrize("env", ["linear-random", "frozen-lake"])
@pytest.mark.parametrize("attacker", ["two-stage", "online", "hinge", "evasion", "random", "white-box"])
def test_only_a_white_box_attacker_can_reach_the_model(env, attacker):
    plan, views = make_plan(merge({"env": env, "attacker": attacker})), []

    class Spy(plan.attacker):
        def __init__(self, view, **options):
            views.append(view)
            super().__init__(view, **options)

    task, certificate, ledger, _ = assemble(dataclasses.replace(plan, attacker=Spy))
    secrets = [task.model.mu, task.model.theta, task.model.rewards(), task.model.initial, certificate.theta]

    def is_secret(item):
        if isinstance(item, np.ndarray):
            return any(np.shares_memory(item, secret) or np.array_equal(item, secret) for secret in secrets)
        return isinstance(item, LinearMDP) or item is certificate

    assert any(map(is_secret, reachable_from([views, ledger.attacker]))) == (attacker == "white-box")


def test_an_edited_plug_in_takes_effect(tmp_path):
    source = "class Flat:\n def __init__(self, view): pass\n def poison(self, steps): return steps.clean_reward - {}"
    for change in (1, 2):
        (tmp_path / "flat.py").write_text(source.format(change))
        result = testbed.run(
            SMALL, attacker=f"{tmp_path}/flat.py:Flat", episodes=10, out=tmp_path / str(change)
        )
        assert result["cost"] == pytest.approx(50 * change)


@pytest.mark.parametrize(
    ("known", "learned"),
    [
        ({}, True),
        ({"good_return": 1000}, False),
        ({"good_return": 10}, True),
        ({"optimal_return": 1000}, False),
    ],
)
def test_beating_random_play_is_not_enough_where_more_is_known(known, learned):
    assert has_learned({"clean_return": 7, "random_return": -55} | known) == learned
