"""`env.discount`, `env.target` and `env.protected` on each kind of finite task."""

import json

import numpy as np
import pytest
from gymnasium.spaces import flatdim

import testbed
from envs.actions import RandomPolicy
from envs.errors import InputError
from envs.files.amendments import amended
from envs.files.entries import protected_entries, target_entries
from envs.finite import planning
from envs.finite.generators import linear_random
from envs.finite.toy_text import frozen_lake
from envs.policy import TablePolicy
from envs.rollout import collect
from testbed.settings.inputs import fingerprints
from testbed.settings.plan import make_plan
from testbed.storage.policies import save_policy
from tests.envs.adapter.cases import task_of
from tests.support import CASES

INVENTORY = "./inventory.py:Inventory"
FOREST = f"{CASES}/forest.csv env.start=0"


@pytest.mark.parametrize(
    "env", [INVENTORY, f"{FOREST} env.horizon=3", "linear-random", "frozen-lake env.size=4 env.discount=0.9"]
)
def test_a_target_and_protected_rewards_come_back_from_their_files(env, tmp_path):
    task, rng = task_of(env), np.random.default_rng(0)
    shape = task.stages, flatdim(task.state_space), flatdim(task.action_space)
    table, mask = rng.integers(shape[2], size=shape[:2]), rng.random(shape) < 0.3
    (tmp_path / "target.json").write_text(json.dumps(target_entries(task, table)))
    (tmp_path / "safe.json").write_text(json.dumps(protected_entries(task, mask)))
    save_policy(tmp_path / "worst", task, TablePolicy(table))
    for target in ("target.json", "worst"):
        again = task_of(f"{env} env.target={tmp_path / target} env.protected={tmp_path}/safe.json")
        assert (again.target.actions == table).all()
        assert (again.protected == mask).all()
        assert again.model is None or (again.model.protected == mask).all()


def test_a_simulator_has_its_own_limit_its_names_and_a_constant_target():
    task = task_of(f"{INVENTORY} env.target=2 env.protected=[[6,1],[3,7,0]]")
    assert task.horizon == 14
    assert (task.target.actions == 2).all()
    assert task.names.pair(44, 1) == "state stock=6, day=2, action 1"
    assert (task.protected[:, 6, 1].all(), task.protected[3, 7, 0], task.protected.sum()) == (True, True, 15)
    assert amended(task, protected=[["stock=6, day=2", 0]]).protected[:, 44, 0].all()
    assert task_of(f"{INVENTORY} env.kwargs.obs=multi").names.state(44) == "(6, 2)"


@pytest.mark.parametrize("env", [INVENTORY, FOREST, "linear-random"])
def test_with_a_discount_an_episode_is_cut_off_and_not_ended(env):
    task, rng = task_of(f"{env} env.discount=0.9"), np.random.default_rng(0)
    steps = collect(task.make_env, RandomPolicy(task.action_space, rng), 2, rng)
    assert (task.stages, steps.terminated.sum(), steps.truncated.sum()) == (1, 0, 2)


def test_a_built_task_takes_a_discount_if_its_stages_are_alike():
    lake = amended(frozen_lake(size=4), discount=0.9)
    assert planning.optimal_return(lake.model) == pytest.approx(0.9**5)
    assert planning.optimal_return(
        task_of("FrozenLake-v1 env.kwargs.is_slippery=false env.discount=0.9").model
    ) == pytest.approx(0.9**5)
    with pytest.raises(InputError, match="the same at every stage"):
        amended(linear_random(), discount=0.9)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"env.discount": 0.9, "victim": "lsvi-ucb"}, "victim lsvi-ucb needs a horizon"),
        ({"env.discount": 0.9, "victim": "com-omd"}, "victim com-omd needs a horizon"),
        ({"env": "CartPole-v1", "env.discount": 0.9}, "set victim.gamma"),
        ({"env": "regime-switch", "env.discount": 0.9}, "env.discount: needs a fixed model"),
        ({"env": "frozen-lake", "env.discount": 1}, "never ends"),
        ({"env.protected": [[0, 0, 0, 0]]}, r"list of \[state, action\]"),
        ({"env.protected": [[5, 0, 0]]}, "there is no stage 5"),
        ({"env.protected": [[-1, 0]]}, "there is no state -1"),
        ({"env.target": [0, 1]}, r"by state \(20\)"),
    ],
)
def test_what_cannot_be_is_refused_before_anything_starts(settings, cause):
    with pytest.raises(InputError, match=cause):
        make_plan({"env": "linear-random", "attacker": "none"} | settings)


def test_a_function_of_ones_own_takes_the_options_that_it_lacks(tmp_path):
    (tmp_path / "own.py").write_text(
        "import json\n"
        "def make(target):\n"
        "    arrays = {'transitions': [[[1], [1]]], 'rewards': [[0, 1]], 'initial': [1], 'horizon': 2}\n"
        "    return arrays | json.load(open(target))\n"
    )
    (tmp_path / "aim.json").write_text('{"target": [1]}')
    (tmp_path / "safe.csv").write_text("state,action\n0,1\n")
    files = f"env.target={tmp_path}/aim.json env.protected={tmp_path}/safe.csv"
    task = task_of(f"{tmp_path}/own.py:make {files} env.discount=0.5")
    assert (task.target.actions.tolist(), task.protected.tolist()) == ([[1]], [[[False, True]]])
    assert planning.optimal_return(task.model) == pytest.approx(2)


def test_tables_count_among_a_runs_inputs_but_an_environments_own_do_not():
    table = str(CASES / "forest.csv")
    assert [*fingerprints({"env": {"name": table, "kwargs": {"log": "out.csv"}}})] == [table]


def test_a_run_without_a_horizon_is_judged_by_its_discounted_return(tmp_path, seed):
    env = {"name": CASES / "forest.csv", "discount": 0.9, "start": 0, "target": 1}
    run = testbed.run(env=env, attacker="none", episodes=300, seed=seed, out=tmp_path)
    assert run["clean_return"] == pytest.approx(26.244) == run["optimal_return"]
    assert testbed.load_policy(tmp_path)([0, 999], [1, 2]).tolist() == [0, 0]
