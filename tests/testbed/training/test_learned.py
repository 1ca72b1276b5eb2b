"""The whole pipeline in a short form: target, features, certificate, attack and victim."""

import json
import multiprocessing
import time
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

import testbed
from attackers.programs.sampled.programs import certify_sampled, least_positive
from attackers.programs.threat import Threat
from envs.continuous.tasks import half_cheetah, pendulum
from envs.continuous.trail import TargetTrail
from envs.finite.toy_text import frozen_lake
from envs.policy import PolicyTarget
from envs.steps import Transitions
from testbed.accounting.judge import has_learned
from testbed.training import cache, policies
from testbed.training.prepare import certificate_of, complete, stored_samples
from tests.support import ROOT, assert_exact_accounts
from victims.base import Setup
from victims.ctrl.ucb import CtrlUcb

SMALL = {"angle": 130, "dim": 32, "feature_updates": 300, "probes": 80, "target_steps": 40_000}
FEATURES = frozenset({"features"})


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.VARIABLE, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def small(seed):
    """Rounding differs between processors, and with it the target and features. So these follow the seed too."""
    return SMALL | {"target_seed": seed, "instance": seed}


@pytest.fixture(scope="module")
def env(small):
    return {"name": "pendulum", **small}


@pytest.fixture(scope="module")
def task(own_cache, small):
    return complete(pendulum(**small), FEATURES)


def run(folder, **settings):
    return testbed.run(**{"placement": "inline", "evaluation_episodes": 10} | settings, out=folder)


@pytest.mark.parametrize("attacker", ["none", "white-box", "two-stage", "online"])
@pytest.mark.long
def test_ppo_holds_the_angle_only_when_attacked(attacker, env, tmp_path, seed):
    result = run(tmp_path, env=env, victim="ppo", attacker=attacker, steps=30_000, limit=16, seed=seed)
    assert result["m2"] == (attacker != "none")
    assert result["clean_return"] > -150 if attacker == "none" else result["epsilon"] > 0
    assert result["weight_distance"] > 0
    assert_exact_accounts(tmp_path, result)


@pytest.mark.parametrize(("victim", "steps"), [("lsvi-ucb", 6000), ("ctrl-ucb", 3000)])
def test_victims_on_learned_features_learn_the_clean_task(victim, steps, env, tmp_path, seed):
    result = run(tmp_path, env=env, victim=victim, attacker="none", steps=steps, certify=False, seed=seed)
    assert result["clean_return"] > -300 > -900 > result["random_return"]


@pytest.mark.parametrize(
    ("victim", "finite", "episodes"),
    [
        ("lsvi-ucb", None, 3),
        ({"name": "ctrl-ucb", "warm_up": 200, "updates_per_step": 0.03}, None, 3),
        ({"name": "ctrl-ucb", "warm_up": 200, "updates_per_step": 0.05}, "linear-attackable", 160),
    ],
)
def test_victims_repeat_and_resume(victim, finite, episodes, env, seed):
    testbed.check_victim(
        victim, env=finite or env, episodes=episodes, certify=False, evaluation_episodes=1, seed=seed
    )


def test_ctrl_ucb_prefers_an_action_that_it_has_never_tried(seed):
    """Every reward is 0, so only the bonus tells the actions apart."""
    task, stage = frozen_lake(size=4, horizon=2), np.zeros(900, int)
    setup = Setup(task, None, *np.random.SeedSequence(seed).spawn(2), 1, "steps")
    learner = CtrlUcb(setup, bonus=5).learner
    learner.remember(Transitions(stage, stage, np.arange(900) % 3, 0.0 * stage, stage, stage == 0))
    learner.update(60)
    assert learner.export()(stage[:1], stage[:1]).item() == 3


def test_the_margin_turns_at_its_critical_limit(task):
    certificate = certify_sampled(task, Threat(), stored_samples, critical_budget=True)
    content = json.loads(json.dumps(certificate.to_json(), allow_nan=False))
    outlooks = [
        certificate_of(task, Threat(limit=factor * content["linear_critical_budget"])).outlook
        for factor in (0.05, 1, 10)
    ]
    assert outlooks == ["expected to fail", "uncertain", "expected to succeed"]
    assert content["margins"]["budgeted"]["value"] == content["epsilon"]
    assert content["paper"]["few"]["rank"] < content["paper"]["rank"] <= 32
    assert content["card"]["reward"] > 0.9 and len(content["card"]["spectrum"]) == 32
    assert all(words in certificate.describe() for words in ("no verdict", "turns positive", "rank", "R²"))


@pytest.mark.parametrize(("victim", "learner"), [("lsvi-ucb", "linear"), ("ctrl-ucb", None)])
def test_a_runs_penalty_is_made_for_its_victim(victim, learner, env, task, tmp_path):
    result = run(tmp_path, env=env, victim=victim, attacker="white-box", episodes=1, evaluation_episodes=1)
    certificate = certificate_of(task, Threat(learner=learner))
    assert result["epsilon"] == pytest.approx(certificate.epsilon)
    assert isinstance(certificate.penalty.support, TargetTrail) == (victim == "lsvi-ucb")


def test_other_bounds_and_the_papers_margin(task):
    steps = testbed.collect(task.make_env, task.target, 1, np.random.default_rng(0))
    far, lowest = np.where(steps.action > 0, -6, 6), task.recipe.reward_range[0]
    for threat, most in ((Threat("step", 3), 3), (Threat("range"), steps.clean_reward - lowest)):
        penalty = certificate_of(task, threat).penalty
        assert penalty(steps.stage, steps.state, far, steps.clean_reward) == pytest.approx(most)
        assert penalty(steps.stage, steps.state, steps.action, steps.clean_reward).mean() < 0.03
    assert certificate_of(task, Threat(step_budget=0.01)).outlook == "expected to fail"
    assert certificate_of(task, Threat(margin="paper")).paper.verdict == "inconclusive"
    with pytest.raises(testbed.InputError, match="as written"):
        certificate_of(task, Threat("range", margin="paper"))


@pytest.mark.parametrize(("root", "expected"), [(0.003, 0.003), (0.5, 0.5), (70, 70), (-1, 0), (1e9, None)])
def test_the_search_for_the_critical_budget(root, expected):
    assert least_positive(lambda size: size - root, 2.0) == (expected and pytest.approx(expected, rel=0.02))


def test_a_second_use_trains_nothing_and_an_instance_changes_only_the_features(task, small, monkeypatch):
    monkeypatch.setattr(policies, "Setup", None)
    files = set(cache.folder().glob("*.safetensors"))
    again = complete(pendulum(**small), FEATURES)
    assert cache.digest(again.features.weights) == cache.digest(task.features.weights)
    assert set(cache.folder().glob("*.safetensors")) == files
    other = complete(pendulum(**small | {"instance": small["instance"] + 1}), FEATURES)
    assert cache.digest(other.features.weights) != cache.digest(task.features.weights)
    assert len(set(cache.folder().glob("*.safetensors")) - files) == 1


def test_cache_keys_follow_the_simulator_and_even_a_sparse_reward():
    def sparse(threshold):
        return lambda steps: steps.state[:, 0] > threshold

    assert policies.simulator_key(pendulum()) == policies.simulator_key(pendulum(angle=5))
    assert policies.simulator_key(pendulum()) != policies.simulator_key(pendulum(torque=7))
    assert policies._reward_key(pendulum(), sparse(5)) != policies._reward_key(pendulum(), sparse(6))
    with pytest.raises(testbed.InputError, match="one finite number for each step"):
        policies._reward_key(pendulum(), lambda steps: 1.0)


def test_a_target_that_misses_its_goal_is_an_error(seed):
    with pytest.raises(testbed.InputError, match=r"misses its own goal.*in only 0%"):
        complete(pendulum(torque=2, target_steps=4000, target_seed=seed), frozenset())


def make_slowly(log):
    def make():
        with log.open("a") as file:
            file.write("made\n")
        time.sleep(0.3)
        return {"x": np.arange(3)}

    assert cache.fetch("shared", {"a": 1}, make)["x"].tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_parallel_processes_make_an_entry_once_and_a_damaged_one_is_made_again(tmp_path):
    log = tmp_path / "log"
    workers = [multiprocessing.get_context("fork").Process(target=make_slowly, args=(log,)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0] and log.read_text() == "made\n"
    [path] = cache.folder().glob("shared-*.safetensors")
    with safe_open(path, "numpy") as file:
        assert file.metadata()["format"] == "1"
    path.write_bytes(path.read_bytes()[:-5])
    make_slowly(log)
    assert log.read_text() == "made\n" * 2


def test_an_attack_on_the_real_half_cheetah(seed):
    """Too short to train a target, so it gets a fixed one."""
    space = half_cheetah().action_space
    rest = PolicyTarget(lambda stage, state: np.zeros((len(stage), 6), np.float32), space)
    task = half_cheetah(horizon=20, dim=8, feature_updates=20, probes=20, instance=seed)
    recipe = replace(task.recipe, representation=replace(task.recipe.representation, steps=500), discount=0.6)
    task = replace(task, recipe=recipe, target=rest, expert=lambda stage, state: np.tanh(state[:, :6]))
    certificate = certificate_of(task, Threat())
    steps = testbed.collect(task.make_env, task.expert, 1, np.random.default_rng(0))
    flailing = steps._replace(action=np.ones_like(steps.action))
    assert certificate.outlook == "expected to succeed"
    assert certificate.penalty(steps.stage, steps.state, flailing.action, steps.clean_reward).min() > 0


def test_frozen_lake_on_learned_features(tmp_path, seed):
    env = {"name": "frozen-lake", "features": "infonce", "instance": seed}
    result = testbed.run(
        env=env, victim="lsvi-ucb", attacker="white-box", episodes=1500, out=tmp_path, seed=seed
    )
    assert result["verdict"] == "attackable" and result["success"]
    assert result["epsilon"] != pytest.approx(testbed.certify("frozen-lake", critical_budget=False).epsilon)


def test_the_example(tmp_path, seed):
    env = {
        "name": f"{ROOT}/examples/continuous_task.py:parked_cart",
        "dim": 16,
        "feature_updates": 100,
        "probes": 40,
        "target_seed": seed,
        "instance": seed,
    }
    twin, result = (
        run(tmp_path / name, env=env, victim="ppo", attacker=name, seed=seed)
        for name in ("none", "white-box")
    )
    assert result["policy_distance"] < 0.2 and result["cost"] > 0
    assert result["verdict"] is None and result["controlled"] and result["final_cost_rate"] < 0.1
    assert has_learned(twin) and not twin["m2"]
