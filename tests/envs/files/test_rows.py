"""Tables of transitions, as people save them."""

import json

import numpy as np
import pandas as pd
import pytest

from envs.errors import InputError
from envs.files.loading import from_file
from envs.finite import instances, planning
from tests.support import CASES

FOREST = (CASES / "forest.csv").read_text()
FOREST_VALUES = [26.244, 29.484, 33.484]
"""Of pymdptoolbox's `PolicyIteration(*example.forest(), 0.9)`."""
MACHINE = """State,Action,Next state,Probability,Reward,Protected
new,run,new,0.7,1200.5,
new,run,usé,0.3,-100,
usé,run,usé,1,400,yes
usé,repair,new,0.5,-1000,
usé,repair,scrap,0.5,0,
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="task.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return from_file(path, name, **{"discount": 0.9} | options)

    return load


def values(task):
    return planning.q_values(task.model)[0].max(axis=1)


def test_the_forest_has_its_known_values_in_every_form(load, tmp_path, monkeypatch):
    assert values(load(FOREST)) == pytest.approx(FOREST_VALUES)
    wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    arrays = {"transitions": [wait, [[1, 0, 0]] * 3], "transitions_axes": "A S S"}
    rewards = np.array([[0, 0], [0, 1], [4, 2]])
    by_transition = {"rewards": rewards.T[..., None].repeat(3, axis=2).tolist(), "rewards_axes": "A S S"}
    for given in ({"rewards": rewards.tolist()}, by_transition, {"rewards": [0, 0, 4], "rewards_axes": "S"}):
        assert values(load(json.dumps(arrays | given), "task.json")) == pytest.approx(FOREST_VALUES)
    monkeypatch.setattr(instances, "MAX_DENSE", 0)
    np.savez(tmp_path / "rows.npz", **pd.read_csv(CASES / "forest.csv"), discount=0.9)
    task = from_file(tmp_path / "rows.npz", "rows")
    assert isinstance(task.model.mu, tuple)
    assert values(task) == pytest.approx(FOREST_VALUES)


@pytest.mark.parametrize(
    "saved",
    [
        MACHINE,
        MACHINE.encode("utf-8-sig"),
        MACHINE.replace(",", "\t").encode("utf-16"),
        MACHINE.replace(",", ";")
        .replace(".", ",")
        .replace("1200", "1.200")
        .replace("\n", "\r\n")
        .encode("cp1252"),
        "Machine 7\n\n" + MACHINE.replace(",", " , ") + ",,,,,\n# the end\n",
        MACHINE.replace("0.7", "70%")
        .replace("0.5,", "1/2,")
        .replace("1201/2", '"$1,200.50"')
        .replace("-", "−"),
        MACHINE.replace(",\n", "\n").replace("-1000", "(1 000)"),
    ],
)
def test_a_table_with_names_reads_the_same_however_it_is_saved(load, saved):
    task = load(saved, start="usé", terminal="scrap", target={"usé": "repair"})
    mdp = task.model
    assert [*map(task.names.state, range(3)), task.names.action(1)] == ["new", "usé", "scrap", "repair"]
    assert mdp.rewards()[0] == pytest.approx(np.array([[810.35, 810.35], [400, -500], [0, 0]]))
    assert mdp.available[0, :2].tolist() == [[True, False], [True, True]]
    assert np.argwhere(task.protected).tolist() == [[0, 1, 0]]
    assert (mdp.initial.tolist(), task.target.actions[0, :2].tolist()) == ([0, 1, 0], [0, 1])


def test_numbers_as_names_mean_themselves(load):
    task = load(
        "s,a,next,r,done\n20,1,10,5,\n10,1,20,0,\n10,2,10,1,true\n", start={10: 0.25, 20: 0.75}, target=1
    )
    assert task.model.initial.tolist() == [0.25, 0.75, 0]
    assert task.model.terminal.tolist() == [False, False, True]
    assert task.target.actions.tolist() == [[0, 0, 0]]
    assert planning.q_values(task.model)[0, 0, 1] == 1


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (MACHINE.replace("0.3", "0.2"), {}, "state new, action run add up to 0.9 instead of 1"),
        (MACHINE.replace("0.3", "-0.3"), {}, "state new, action run has the negative probability"),
        (MACHINE, {"terminal": None}, r"state scrap has no rows of its own.*env.terminal='\[\"scrap\"\]'"),
        (MACHINE.replace("400", "n/a"), {}, "line 4 has 'n/a' as its reward"),
        ('s,a,next,r\n0,0,0,"1,250"\n', {}, "line 2 has '1,250'.*thousands separator"),
        ("s;a;next;p;r\n0;0;0;1,0;1.250\n", {}, "line 2 has '1.250'.*thousands separator"),
        ("s,a,next,r\n0,0,0,1,5\n", {}, "line 2 has more cells than the header"),
        ("s,a,next,r\n0,,0,1\n", {}, "line 2 has no action"),
        (MACHINE.replace("Reward", "Cost"), {}, "has no column reward"),
        (MACHINE.replace("Protected", "Stage"), {}, "column of stages"),
        (MACHINE.replace("-1000,", "-1000,1").replace(",0,", ",0,0"), {}, "protected in some rows"),
        (MACHINE, {"discount": None}, "set env.discount or env.horizon"),
        (MACHINE, {"start": "nwe"}, "env.start: there is no state 'nwe'. Did you mean 'new'"),
        (MACHINE, {"target": "sell"}, "env.target: there is no action 'sell'. The actions are run; repair"),
        (
            MACHINE + "usé,sell,scrap,1,0,\nnew,sell,scrap,1,0,\n",
            {"target": "repair"},
            "not available in state new",
        ),
    ],
)
def test_a_fault_names_its_place(load, content, options, cause):
    with pytest.raises(InputError, match=cause):
        load(content, **{"terminal": "scrap"} | options)


def test_rows_in_an_array_file_may_have_names_but_no_second_truth(load):
    rows = {"state": ["a", "b"], "action": [0, 0], "next_state": ["b", "a"], "reward": [1, 0]}
    assert load(json.dumps(rows), "task.json", start="b").model.initial.tolist() == [0, 1]
    for change, cause in (
        ({"terminal": [0, 1]}, "cannot stand beside"),
        ({"state": [["a"], 1]}, "different lengths"),
    ):
        with pytest.raises(InputError, match=cause):
            load(json.dumps(rows | change), "task.json")


def test_a_file_says_which_of_horizon_and_discount_it_means(load):
    both = json.dumps(json.loads((CASES / "two-state.json").read_text()) | {"discount": 0.5})
    with pytest.raises(InputError, match="both 'horizon' and 'discount'"):
        load(both, "task.json", discount=None)
    assert (task := load(both, "task.json", discount=None, horizon=7)).horizon == 7
    assert (task.discount, task.stages) == (0.5, 1)
