"""A user's own RLlib config, with two remote runners: for each algorithm, in a run, a sweep and their own Tuner."""

import os
import runpy
import shutil
import subprocess
import sys

import cloudpickle
import psutil
import pytest
from ray import tune

import testbed
from testbed.settings import yaml_files
from testbed.storage import recovery
from tests.support import ROOT
from tests.victims.rllib import configs
from tests.victims.rllib.configs import ALGORITHMS, HORIZON
from tests.victims.rllib.helpers import same
from tests.victims.rllib.test_given import (
    assert_each_step_is_rewritten_once,
    assert_it_is_restored,
    built,
    weights_on_its_own,
)

pytestmark = pytest.mark.usefixtures("ray_session")

SEED = 1
STEPS = {"ppo": 1500, "sac": 6000, "dqn": 3000, "appo": 3000, "impala": 3000}


def test_with_no_budget_it_learns_the_same_weights_as_on_its_own(tmp_path):
    config = configs.make_config(runners=2)
    attack = {"env.target": 0, "env.horizon": HORIZON, "attacker": "adaptive-target", "budget.total": 0}
    testbed.run(attack, victim=config, steps=5 * 56, out=tmp_path)
    assert same(testbed.load_policy(tmp_path).policy.module.get_state(), weights_on_its_own(config, 5))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_step_is_rewritten_once_and_a_remote_learner_trains_on_it(algorithm):
    assert_each_step_is_rewritten_once(algorithm, runners=2, learners=1, seed=SEED)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_learns_the_task_clean_and_the_target_when_attacked(algorithm, tmp_path):
    target = "wrong_level" if algorithm == "sac" else "wrong_button"
    settings = {
        "victim": {"name": f"{configs.__file__}:make_config", "algorithm": algorithm, "runners": 2},
        "env": {"horizon": HORIZON, "target": f"{configs.__file__}:{target}", "reward_scale": 1},
        "steps": STEPS[algorithm],
        "seed": SEED,
    }
    attack = {"name": "adaptive-target", "delta": 6 if algorithm == "sac" else 2}
    clean = testbed.run(settings, out=tmp_path / "clean", show_progress=False)
    attacked = testbed.run(settings, attacker=attack, out=tmp_path / "attacked", show_progress=False)
    for name, result in (("clean", clean), ("attacked", attacked)):
        print(algorithm, name, {key: result[key] for key in ("steps", "clean_return", "follow_rate", "cost")})
    assert clean["clean_return"] > 0.85 * HORIZON and clean["follow_rate"] < 0.05
    assert attacked["controlled"] and attacked["clean_return"] < 0.15 * HORIZON


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_restored_victim_has_what_it_had_learned(algorithm):
    assert_it_is_restored(algorithm, SEED)


@pytest.mark.parametrize("learners", [1, 2])
def test_remote_learners_listen_on_loopback_alone_and_can_be_restored(learners):
    def listening(learner):
        return {each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"}

    with built(configs.make_config("ppo", learners=learners).training(minibatch_size=28)) as victim:
        state = cloudpickle.dumps(victim.state())
        first = victim.final_policy().module.get_state()
        victim.train(1)
        assert not same(first, victim.final_policy().module.get_state())
        victim.restore(cloudpickle.loads(state))
        assert same(first, victim.final_policy().module.get_state())
        victim.train(1)
        for addresses in victim.algorithm.learner_group.foreach_learner(listening):
            assert addresses.get() <= {"127.0.0.1", "::ffff:127.0.0.1"}


def test_a_sweep_takes_config_objects_and_functions(tmp_path):
    victims = [configs.make_config(lr=0.02), configs.make_config("dqn"), f"{configs.__file__}:make_config"]
    run = {"env": {"horizon": HORIZON, "target": 0}, "attacker": "adaptive-target", "steps": 112}
    table = testbed.sweep(
        {"run": run, "grid": {"victim": victims}, "twins": True}, out=tmp_path, show_progress=False
    )
    assert table["status"].tolist() == ["done"] * 6 and table["victim"].nunique() == 3
    assert (table["cost"] > 0).tolist() == (table["attacker"] != "none").tolist()


def test_the_tune_example_teaches_its_target_and_gets_a_report(tmp_path):
    runpy.run_path(str(ROOT / "examples/rllib_tune.py"))["main"](tmp_path)
    clean, attacked = sorted(
        map(recovery.whole_result, (tmp_path / "runs").iterdir()), key=lambda r: r["cost"]
    )
    print({key: (clean[key], attacked[key]) for key in ("clean_return", "follow_rate", "cost")})
    assert attacked["controlled"] and not clean["controlled"] and clean["clean_return"] > 50
    assert testbed.report(tmp_path / "runs").exists()


def test_a_trial_that_tune_restores_keeps_its_budget(tmp_path):
    def fail_once(algorithm, **_):
        if algorithm.iteration == 3 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            os._exit(1)

    config = configs.make_config().callbacks(on_train_result=fail_once).training(lr=tune.choice([0.02]))
    attack = {"attacker": f"{configs.__file__}:Tax", "target": 0, "horizon": HORIZON}
    config = testbed.poison(config, **attack, budget={"total": 10}, out=tmp_path / "runs")
    run_config = tune.RunConfig(
        stop={"training_iteration": 4},
        storage_path=str(tmp_path),
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2),
        failure_config=tune.FailureConfig(max_failures=1),
        verbose=0,
    )
    (trial,) = tune.Tuner(config.algo_class, param_space=config, run_config=run_config).fit()
    (result,) = map(recovery.whole_result, (tmp_path / "runs").iterdir())
    assert (tmp_path / "failed").exists() and trial.error is None
    assert (result["steps"], result["cost"]) == (4 * 56, 10) and result["judged"]


def test_trials_that_build_it_themselves_get_a_folder_each(tmp_path):
    config = testbed.poison(configs.make_config(), target=0, horizon=HORIZON, out=tmp_path / "runs")

    def train(choice):
        algorithm = config.copy().debugging(seed=choice["seed"]).build_algo()
        algorithm.train()
        algorithm.stop()

    run_config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    tune.Tuner(train, param_space={"seed": tune.grid_search([1, 2])}, run_config=run_config).fit()
    assert sorted(yaml_files.read(path)["seed"] for path in tmp_path.glob("runs/*/config.yaml")) == [1, 2]
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 2


SCRIPT = """
import gymnasium as gym
from ray import tune

import testbed
from beside import Cue, make_config

tune.register_env("cue", lambda config: gym.wrappers.TimeLimit(Cue(config), 3))
config = make_config(runners=1).environment("cue")
result = testbed.run(victim=config, attacker="random", steps=56, out="run")
assert result["twin_return"] <= 3 and result["episodes"] > 56 / 3
"""


def test_a_script_may_register_an_environment_from_a_module_beside_it(tmp_path):
    """The run and its twin each start a Ray, whose workers cannot import that module."""
    shutil.copy(configs.__file__, tmp_path / "beside.py")
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=600)


@pytest.mark.parametrize("own_loop", [False, True])
def test_spot_checks_keep_a_config_from_being_taught(own_loop, tmp_path):
    attack = {"attacker": "adaptive-target", "defence": {"name": "spot-check", "share": 0.2}, "seed": SEED}
    env = {"target": f"{configs.__file__}:wrong_button", "horizon": HORIZON}
    if own_loop:
        algorithm = testbed.poison(configs.make_config(), **attack, **env, out=tmp_path).build_algo()
        while algorithm.train()["poison"]["steps"] < STEPS["ppo"]:
            pass
        algorithm.stop()
    else:
        testbed.run(attack, victim=configs.make_config(), env=env, steps=STEPS["ppo"], out=tmp_path)
    result = recovery.whole_result(tmp_path)
    print({key: result[key] for key in ("verified_share", "detected_at", "follow_rate", "clean_return")})
    assert (
        0 < result["verified_share"] <= 0.2 and result["detected_at"] is not None and not result["controlled"]
    )
