"""Each batch against the single environment for which it stands, and when it may stand for it."""

import runpy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

from envs.actions import RandomPolicy, uniform
from envs.batched.base import OneByOne
from envs.batched.choosing import batch_of
from envs.batched.classic import ClassicBatch
from envs.batched.episodes import collect_at_once
from envs.batched.finite import ModelBatch
from envs.batched.translated import TranslatedBatch
from envs.continuous.tasks import mountain_car, pendulum
from envs.errors import warn_once
from envs.finite.generators import linear_attackable
from envs.finite.toy_text import frozen_lake
from envs.gym_task import from_gymnasium
from envs.rollout import collect
from tests.support import ROOT

Thermostat = runpy.run_path(str(ROOT / "examples" / "my_batched_env.py"))["Thermostat"]
CLASSIC = {
    "Pendulum": partial(from_gymnasium, "Pendulum-v1", kwargs={"g": 7.0}),
    "CartPole": partial(from_gymnasium, "CartPole-v1"),
    "Sutton and Barto's": partial(from_gymnasium, "CartPole-v1", kwargs={"sutton_barto_reward": True}),
    "MountainCar": partial(from_gymnasium, "MountainCar-v0"),
    "MountainCarContinuous": partial(
        from_gymnasium, "MountainCarContinuous-v0", kwargs={"goal_velocity": 0.01}
    ),
    "pendulum": pendulum,
    "mountain-car": mountain_car,
}


@pytest.mark.parametrize("name", CLASSIC)
def test_classic_control_keeps_to_gymnasium_step_for_step(name):
    """From states all over the space, so that walls, goals and speed limits are met."""
    task, rng, lanes = CLASSIC[name](), np.random.default_rng(0), 40
    batch, envs = batch_of(task.make_env, lanes), [task.make_env() for _ in range(lanes)]
    assert isinstance(batch, ClassicBatch)
    for lane, env in enumerate(envs):
        first = batch.reset(np.array([lane]), np.random.default_rng(lane))
        assert np.array_equal(first[0], env.reset(seed=lane)[0])
    hidden, ends = batch.physics.state, 0
    low, high = {"P": ([-9, -8], [9, 8]), "M": ([-1.2, -0.07], [0.6, 0.07])}.get(
        name[0].upper(), ([-2.4, -2, -0.2, -2], [2.4, 2, 0.2, 2])
    )
    hidden[:] = rng.uniform(low, high, hidden.shape)
    for env, state in zip(envs, hidden, strict=True):
        env.unwrapped.state = state.copy()
    going = np.ones(lanes, bool)
    for _ in range(25):
        actions = uniform(task.action_space, lanes, rng)
        states, rewards, terminated, _ = batch.step(actions, rng)
        for lane in np.flatnonzero(going):
            state, reward, ended, *_ = envs[lane].step(actions[lane])
            np.testing.assert_allclose([*states[lane], rewards[lane]], [*state, reward], rtol=1e-5, atol=1e-5)
            assert terminated[lane] == ended
            going[lane], ends = not ended, ends + ended
    assert (ends > 0) == (name.lower() != "pendulum")


def heavier():
    env = gym.make("Pendulum-v1")
    env.unwrapped.m = 3.0
    return env


def test_changed_constants_and_the_wrappers_of_make_are_reproduced():
    batch = batch_of(from_gymnasium(heavier).make_env, 2)
    assert 3.0 in batch.physics.constants


class Rewarded(PendulumEnv):
    """It differs where random play never comes."""

    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward + (np.abs(self.state).sum() < 1e-3), *rest


def with_own_method():
    env = PendulumEnv()
    env.step = partial(PendulumEnv.step, env)
    return env


def semi_implicit():
    env = CartPoleEnv()
    env.kinematics_integrator = "semi-implicit"
    return env


class Colder(Thermostat):
    pass


@pytest.mark.parametrize(
    "make",
    [
        Rewarded,
        with_own_method,
        semi_implicit,
        Colder,
        lambda: gym.wrappers.ClipReward(PendulumEnv(), -100, 0),
        lambda: gym.wrappers.TimeLimit(PendulumEnv(), 299),
        lambda: gym.wrappers.ClipReward(Thermostat(), -100, 0),
    ],
)
def test_what_a_user_has_wrapped_or_changed_is_stepped_as_it_is(make):
    assert isinstance(batch_of(from_gymnasium(make, horizon=300).make_env, 2), OneByOne)


def test_so_is_a_class_that_has_been_patched(monkeypatch):
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda env, action: step(env, action))
    assert isinstance(batch_of(from_gymnasium("CartPole-v1").make_env, 2), OneByOne)


def test_a_users_batched_form_is_used():
    batch, rng = batch_of(from_gymnasium(Thermostat, horizon=50).make_env, 3), np.random.default_rng(0)
    assert isinstance(batch, TranslatedBatch)
    before = batch.reset(np.arange(3), rng)
    after, rewards, terminated, _ = batch.step(np.array([0, 1, 0]), rng)
    assert after.dtype == np.float32
    np.testing.assert_allclose(after - 0.9 * before, [[1], [3], [1]], atol=0.6)
    assert rewards.shape == terminated.shape == (3,)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state, reward, *ends: (state, reward + 0.1, *ends), "does not repeat it"),
        (lambda state, reward, *ends: (state, reward, True, False), "does not repeat it"),
        (lambda state, reward, *ends: (state, reward), "a reward and two flags"),
    ],
)
def test_one_that_does_something_else_is_named_and_left_out(spoil, message, caplog):
    class Spoilt(Thermostat):
        def batched(self, count):
            rooms = super().batched(count)
            step = rooms.step
            rooms.step = lambda actions, rng: spoil(*step(actions, rng))
            return rooms

    warn_once.cache_clear()
    assert isinstance(batch_of(from_gymnasium(Spoilt, horizon=50).make_env, 3), OneByOne)
    assert "Spoilt is stepped one copy at a time" in caplog.text and message in caplog.text


@pytest.mark.parametrize(
    "task", [linear_attackable(states=4, actions=3, dim=4, horizon=3), frozen_lake(size=4)]
)
def test_a_models_lanes_draw_from_its_tables(task):
    mdp, lanes, rng = task.model, 20_000, np.random.default_rng(0)
    batch = batch_of(task.make_env, lanes)
    assert isinstance(batch, ModelBatch)
    state, mass = batch.reset(np.arange(lanes), rng), mdp.initial
    for stage in range(2):
        np.testing.assert_allclose(np.bincount(state, minlength=mdp.states) / lanes, mass, atol=0.015)
        action = (state + stage + 1) % mdp.actions
        after, rewards, terminated, _ = batch.step(action, rng)
        noise = rewards - mdp.rewards()[stage, state, action]
        assert [noise.mean(), noise.std()] == pytest.approx([0, mdp.reward_noise], abs=0.005)
        assert np.array_equal(terminated, mdp.terminal[after])
        policy = np.eye(mdp.actions)[(np.arange(mdp.states) + stage + 1) % mdp.actions]
        state, mass = after, mdp.push(stage, mass[:, None] * policy)
    np.testing.assert_allclose(np.bincount(state, minlength=mdp.states) / lanes, mass, atol=0.015)


@pytest.mark.parametrize(
    "task",
    [from_gymnasium("CartPole-v1", horizon=25), from_gymnasium(Thermostat, horizon=6), frozen_lake(size=4)],
)
def test_episodes_played_at_once_are_like_those_played_singly(task):
    rng = np.random.default_rng(0)
    policy = RandomPolicy(task.action_space, rng)
    ours, plain = collect_at_once(task, policy, 300, rng), collect(task.make_env, policy, 300, rng)
    assert [(c.dtype, c.shape[1:]) for c in ours] == [(c.dtype, c.shape[1:]) for c in plain]
    last = np.append(ours.stage[1:] == 0, True)
    assert np.array_equal(ours.episode[last], np.arange(300))
    assert np.array_equal(ours.terminated | ours.truncated, last)
    assert np.array_equal(ours.state[1:][~last[:-1]], ours.next_state[~last])
    for column in ("clean_reward", "terminated", "truncated"):
        sums = np.array([np.bincount(s.episode, getattr(s, column)) for s in (ours, plain)])
        assert np.ptp(sums.mean(axis=1)) <= 4 * sums.std() * np.sqrt(2 / 300), column
