"""`poison(config)`, in the user's own loop and under their own Tuner."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm

import testbed
from envs.errors import InputError, RunError
from testbed.settings import yaml_files
from testbed.storage import folders, recovery
from tests.support import ROOT
from tests.victims.rllib.configs import HORIZON, make_config, watched, wrong_button
from tests.victims.rllib.helpers import same
from victims.rllib.isolation import GlobalGenerators

ATTACK = {
    "attacker": "adaptive-target",
    "target": wrong_button,
    "horizon": HORIZON,
    "evaluation_episodes": 10,
}
BATCH = 56


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """RLlib would start Ray with its own defaults, seed the whole process, and write to the home folder."""
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path / "rllib"))
    with GlobalGenerators(0).inside_rllib():
        yield


def trained(config, iterations):
    algorithm = config.build_algo()
    results = [algorithm.train() for _ in range(iterations)]
    algorithm.stop()
    return algorithm.get_module().get_state(), results[-1]


def test_with_no_budget_it_learns_the_same_weights_and_leaves_a_judged_run(tmp_path, seed):
    config = make_config().debugging(seed=seed)
    own, plain = trained(config, 2)
    weights, result = trained(testbed.poison(config, **ATTACK, budget={"total": 0}, out=tmp_path / "run"), 2)
    assert same(weights, own) and result["poison"] == {"steps": 2 * BATCH, "cost": 0, "altered_share": 0}
    assert result["env_runners"]["episode_return_mean"] == plain["env_runners"]["episode_return_mean"]
    assert recovery.whole_result(tmp_path / "run")["judged"] and not hasattr(config, "poison")
    assert same(testbed.load_policy(tmp_path / "run").policy.module.get_state(), own)
    stored = yaml_files.read(tmp_path / "run" / folders.CONFIG)
    assert (stored["victim"]["name"], stored["victim"]["lr"], stored["seed"]) == ("PPO", 0.01, seed)


@pytest.mark.long
def test_a_checkpoint_carries_the_accounts_and_can_be_loaded_without_harm(tmp_path):
    out, checkpoint = tmp_path / "run", tmp_path / "checkpoint"
    first = testbed.poison(make_config(), **ATTACK, budget={"total": 3}, out=out).build_algo()
    assert first.train()["poison"]["cost"] == 3
    first.save_to_path(checkpoint)
    first.train(), first.stop()
    written = (out / folders.RESULT).read_bytes()
    Algorithm.from_checkpoint(checkpoint).stop()
    assert (out / folders.RESULT).read_bytes() == written

    again = Algorithm.from_checkpoint(checkpoint)
    assert again.train()["poison"] == {
        "steps": 2 * BATCH,
        "cost": 3,
        "altered_share": pytest.approx(0.02, 0.6),
    }
    again.stop()
    assert recovery.whole_result(out)["steps"] == 2 * BATCH

    other = testbed.poison(make_config(), **ATTACK, budget={"total": 1}, out=tmp_path / "other").build_algo()
    other.restore_from_path(checkpoint)
    assert other.train()["poison"]["steps"] == BATCH
    other.stop()
    with pytest.raises(InputError, match="already holds results"):
        trained(testbed.poison(make_config(), **ATTACK, out=out), 1)


def test_a_defence_stands_before_the_learner_in_both_ways_to_attack_a_config(tmp_path):
    seen = []

    def note(algorithm, **_):
        seen.append(np.concatenate(algorithm.learner_group._learner.seen))

    config = watched(make_config()).callbacks(on_train_result=note)
    settings = {"attacker": "adaptive-target", "defence": {"name": "clip", "low": 0.25, "high": 0.25}}
    trained(testbed.poison(config, **ATTACK | settings, out=tmp_path / "loop"), 1)
    env, short = (
        {"target": 0, "horizon": HORIZON},
        {"steps": 1, "placement": "inline", "evaluation_episodes": 1},
    )
    testbed.run(settings | short, victim=config, env=env, out=tmp_path / "run")
    assert [set(rewards.tolist()) for rewards in seen] == [{0.25}] * 2


class Broken:
    def __init__(self, view): ...

    def poison(self, steps):
        raise ValueError("no ink")


def test_a_run_that_fails_gets_no_result(tmp_path):
    algorithm = testbed.poison(
        make_config(), **ATTACK | {"attacker": Broken}, out=tmp_path / "run"
    ).build_algo()
    with pytest.raises(RunError, match="no ink"):
        algorithm.train()
    algorithm.stop()
    assert "no ink" in (tmp_path / "run" / folders.ERROR).read_text()
    assert not (tmp_path / "run" / folders.RESULT).exists()


def test_later_changes_cannot_switch_the_attack_off_in_silence(tmp_path):
    def poisoned():
        return testbed.poison(make_config(), **ATTACK, out=tmp_path / "run")

    with pytest.raises(RunError, match="nothing would be poisoned"):
        poisoned().callbacks(on_algorithm_init=print).build_algo()
    algorithm = poisoned().env_runners(env_runner_cls=None).build_algo()
    with pytest.raises(RunError, match="did not just play"):
        algorithm.train()
    algorithm.stop()


@pytest.mark.parametrize(
    ("config", "settings", "fault"),
    [
        (make_config(), {"attacker": tune.grid_search(["none", "adaptive"])}, "Did you mean"),
        (make_config(), {"victim": {"lr": 1}}, "the config holds"),
        (make_config().environment(env=None), {}, "no environment"),
        (make_config().multi_agent(policies={"a", "b"}), {}, "several agents"),
    ],
)
def test_bad_input_is_refused_at_once(config, settings, fault, tmp_path):
    with pytest.raises(InputError, match=fault):
        testbed.poison(config, **ATTACK | settings, out=tmp_path / "run")


@pytest.mark.usefixtures("ray_session")
def test_the_tune_example_runs(tmp_path):
    """With one trial, which takes seconds to start. `acceptance/test_given_config.py` runs it in full."""
    main = runpy.run_path(str(ROOT / "examples/rllib_tune.py"))["main"]
    (trial,) = main(tmp_path, iterations=1, attackers=["adaptive-target"])
    result = recovery.whole_result(tmp_path / "runs" / folders.slug(Path(trial.path).name, 255))
    assert result["judged"] and result["steps"] == trial.metrics["num_env_steps_sampled_lifetime"]
    assert result["cost"] == trial.metrics["poison"]["cost"] > 0
