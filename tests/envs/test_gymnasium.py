import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import testbed
from envs.errors import InputError
from envs.finite import planning
from envs.finite.generators import linear_attackable, linear_random, linear_robust
from envs.finite.instances import load
from envs.finite.toy_text import frozen_lake
from envs.gym_task import from_gymnasium
from envs.policy import TablePolicy
from envs.rollout import collect
from tests.support import CASES


@pytest.mark.parametrize("name", [name for name in gym.registry if name.startswith("testbed/")])
def test_registered_environments_pass_gymnasiums_check(name):
    options = {"path": CASES / "detour.json"} if "Instance" in name else {}
    check_env(gym.make(name, **options).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(("slippery", "file"), [(False, "lake-8x8.npz"), (True, "lake-8x8-slippery.npz")])
def test_frozen_lake_is_the_reference_table(slippery, file):
    ours, reference = frozen_lake(slippery=slippery), load(CASES / file)
    for field in ("mu", "theta", "initial", "terminal"):
        assert getattr(ours.model, field) == pytest.approx(getattr(reference.model, field))
    assert (ours.target.actions == reference.target.actions).all()


@pytest.mark.parametrize(("name", "largest"), [("CliffWalking-v1", 100), ("Taxi-v3", 20)])
def test_a_toy_text_model_predicts_the_real_environment(name, largest):
    mdp = from_gymnasium(name, horizon=20).model
    policy = TablePolicy(planning.optimal_policy(mdp))
    steps = collect(lambda: gym.make(name, max_episode_steps=20), policy, 32, np.random.default_rng(0))
    predicted = planning.q_values(mdp)[0].max(axis=1)[steps.state[steps.stage == 0]]
    assert np.bincount(steps.episode, steps.clean_reward) / largest == pytest.approx(predicted)
    assert steps.terminated.sum() == 32


def test_the_environment_earns_what_the_model_says():
    task = linear_random(instance=1)
    steps = collect(task.make_env, task.target, 1000, np.random.default_rng(0))
    expected = (
        planning.occupancy(task.model, task.target.actions)[..., None] * task.target.allowed
    ) * task.model.rewards()
    assert steps.clean_reward.sum() / 1000 == pytest.approx(expected.sum(), abs=0.05)
    assert (steps.terminated == (steps.stage == 4)).all()


def test_the_families_have_their_verdicts():
    def verdicts(family):
        return {testbed.certify(family(instance=n), critical_budget=False).linear_verdict for n in range(12)}

    assert verdicts(linear_attackable) == {"attackable"}
    assert verdicts(linear_robust) == {"robust"}
    assert verdicts(linear_random) == {"attackable", "robust"}
    tasks = [linear_random(instance=n) for n in range(12)]
    assert {planning.support(task.model, task.target.actions).all() for task in tasks} == {True, False}


def test_a_horizon_replaces_the_time_limit():
    task = from_gymnasium("Pendulum-v1", horizon=250, target=[1.0])
    steps = collect(task.make_env, task.target, 1, np.random.default_rng(0))
    assert steps.size == 250
    assert task.target.distance(steps.stage[:1], steps.state[:1], np.array([[-2.0]])) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("CartPole-v1", {"target": 2}, "one action of Discrete"),
        ("Pendulum-v1", {"target": 1.0}, "one action of Box"),
        ("Pendulum-v1", {"target": [3.0]}, "one action of Box"),
        ("CliffWalking-v1", {}, "set env.horizon"),
        ("Taxi-v3", {"target": 6}, r"one action of Discrete\(6\).*the number 6"),
        ("CartPole-v1", {"kwargs": {"gravy": 1}}, "cannot make"),
    ],
)
def test_refusals(name, options, cause):
    with pytest.raises(InputError, match=cause):
        from_gymnasium(name, **options)


def test_mujoco_leaves_no_log_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert from_gymnasium("HalfCheetah-v5").make_env().reset(seed=0)[0].shape == (17,)
    assert not list(tmp_path.iterdir())
