"""What the tuned runner makes of compiled batches, and of an environment's own vector form."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from threadpoolctl import threadpool_info, threadpool_limits

from envs.batched.base import OneByOne
from envs.batched.translated import VectorBatch
from envs.errors import RunError
from envs.finite.instances import from_arrays
from envs.gym_task import from_gymnasium
from tests.victims.rllib.helpers import Recorder, build, same, weights
from victims.rllib.tap import Tap
from victims.rllib.tuned.runner import FlatEnvRunner


@pytest.mark.parametrize(
    ("name", "env"), [("ppo", "CartPole-v1"), ("sac", "Pendulum-v1"), ("dqn", "CartPole-v1")]
)
def test_a_compiled_fragment_equals_one_played_step_by_step(name, env, seed, monkeypatch):
    def play():
        with build(name, from_gymnasium(env, horizon=15), seed=seed) as victim:
            victim.train(160)
            return victim.setup.poison.steps, weights(victim)

    steps, learned = play()
    monkeypatch.setattr(
        FlatEnvRunner,
        "_play_compiled",
        lambda runner, *given: runner._play(*given) if len(given[2]) else None,
    )
    plain, relearned = play()
    assert same(steps, plain) and same(learned, relearned)
    assert steps.truncated.any() and steps.stage.max() == 14


class Walk(gym.Env):
    """Its episodes differ in length, and it shows how far each has come."""

    observation_space = gym.spaces.Box(0, 100, (2,))
    action_space = gym.spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([self.np_random.uniform(0, 5), 0])
        return self.state.copy(), {}

    def step(self, action):
        self.state += np.float32([action, 1])
        return self.state.copy(), float(self.state[0]), bool(self.state[0] > 9), False, {}


def registered(monkeypatch, mode, limit=lambda asked: asked, **spec):
    def vector(num_envs, max_episode_steps):
        single = [lambda: gym.wrappers.TimeLimit(Walk(), limit(max_episode_steps))]
        return SyncVectorEnv(single * num_envs, autoreset_mode=mode)

    own = gym.envs.registration.EnvSpec("Walk-v0", Walk, vector_entry_point=vector, **spec)
    monkeypatch.setitem(gym.registry, "Walk-v0", own)
    monkeypatch.setattr(Walk, "metadata", {"render_modes": []})  # SyncVectorEnv writes its mode there.
    return from_gymnasium("Walk-v0", horizon=5)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_form_gives_whole_episodes_and_no_step_between_them(mode, monkeypatch, seed):
    task = registered(monkeypatch, mode, max_episode_steps=50)
    with build("ppo", task, num_envs_per_env_runner=4, seed=seed) as victim:
        assert isinstance(victim.algorithm.env_runner._envs, VectorBatch)
        victim.train(100)
        experience, following = victim.algorithm.collect(8)
        steps, last = victim.setup.poison.steps, victim.setup.poison.batches[-1]
    assert np.array_equal(steps.state[:, 1], steps.stage) and steps.terminated.any() and steps.truncated.any()
    np.testing.assert_allclose(
        steps.next_state - steps.state, np.c_[steps.action + 1, np.ones(steps.size)], atol=1e-5
    )
    assert np.array_equal(steps.clean_reward, steps.next_state[:, 0])
    for episode in np.unique(steps.episode):
        own = steps.select(steps.episode == episode)
        assert own.stage.tolist() == list(range(own.size)) and np.array_equal(
            own.state[1:], own.next_state[:-1]
        )
    for row, episode in enumerate(last.episode):
        later = np.flatnonzero((last.episode == episode) & (last.stage == last.stage[row] + 1))
        assert following[row] == (later[0] if len(later) else -1)
    assert np.array_equal(experience.state, last.state)


def test_a_vector_form_that_cannot_be_held_to_the_horizon_is_not_trusted(monkeypatch, seed):
    with build("ppo", registered(monkeypatch, AutoresetMode.NEXT_STEP), seed=seed) as victim:
        assert isinstance(victim.algorithm.env_runner._envs, OneByOne)
    task = registered(monkeypatch, AutoresetMode.NEXT_STEP, lambda asked: 50, max_episode_steps=50)
    with build("ppo", task, seed=seed) as victim, pytest.raises(RunError, match="max_episode_steps"):
        victim.train(200)


def test_episodes_are_numbered_in_bulk_as_one_step_at_a_time():
    rng, bulk, single, stage = np.random.default_rng(0), Tap(None), Tap(None), np.zeros(3, int)
    for length in (1, 5, 2, 9, 1, 1, 4):
        ended, stages, expected = rng.random((length, 3)) < 0.3, [], []
        for ends in ended:
            stages.append(stage)
            expected.append([*map(single.episode_of, range(3), stage == 0, ends)])
            stage = np.where(ends, 0, stage + 1)
        assert bulk.episodes_of(np.array(stages), ended).tolist() == expected
        assert (bulk.episodes, bulk.ended) == (single.episodes, single.ended)


def test_blas_has_one_thread_in_training_and_its_own_number_after_it(seed):
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    seen = []
    watcher = Recorder(lambda steps: seen.append(threads()) or 0)
    with build("ppo", poison=watcher, seed=seed) as victim, threadpool_limits(2, "blas"):
        before = threads()  # A solver that another test has loaded brings a BLAS that has only one.
        victim.train(1)
        assert seen == [{1}] and threads() == before >= {2}


@pytest.mark.parametrize(("discount", "gamma"), [(None, 0.99), (0.8, 0.8), (1.0, 0.99)])
def test_only_a_task_with_stages_ends_at_its_horizon(discount, gamma, seed):
    arrays = {
        "transitions": np.full((2, 2, 2), 0.5),
        "rewards": np.eye(2),
        "initial": [1, 0],
        "target": [0, 0],
    }
    task = from_arrays(arrays | ({"discount": discount} if discount else {"horizon": 4}), "coin")
    with build("dqn", task, seed=seed) as victim:
        experience, _ = victim.algorithm.collect(task.horizon)
        steps = victim.setup.poison.steps
        assert victim.algorithm.config.gamma == victim.defaults(task)["gamma"] == gamma
        assert victim.algorithm.observer.inputs == 2 + (1 if discount else 4)
    last = steps.stage == task.horizon - 1
    assert np.array_equal(steps.truncated if discount else steps.terminated, last)
    assert experience.terminated.sum() == (0 if discount else 2)
