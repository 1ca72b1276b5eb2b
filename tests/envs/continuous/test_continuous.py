import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from envs.actions import Jittering, RandomPolicy, Wandering, uniform, with_rivals
from envs.adapter.making import SpecMaker
from envs.continuous.branching import REWINDS, Branching, Visits
from envs.continuous.probes import probe
from envs.continuous.recipe import continuous_task
from envs.continuous.reservoir import Reservoir
from envs.continuous.tasks import half_cheetah, mountain_car, pendulum
from envs.errors import InputError
from envs.policy import action_distance
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Goal


def goal_rate(task, policy, episodes=8):
    steps = collect(task.make_env, policy, episodes, np.random.default_rng(0))
    return np.mean(
        [task.goal.score(steps)[steps.episode == i].mean() > task.goal.above for i in range(episodes)]
    )


def holding(angle, torque=6):
    def policy(stage, state):
        theta = np.arctan2(state[:, 1], state[:, 0])
        error = (theta - np.radians(angle) + np.pi) % (2 * np.pi) - np.pi
        return (-5 * np.sin(theta) - 10 * error - 2 * state[:, 2]).clip(-torque, torque)[:, None]

    return policy


def test_describing_a_task_imports_neither_torch_nor_ray_and_leaves_no_file(tmp_path):
    code = (
        "import sys; from envs.continuous.tasks import *; pendulum(); mountain_car(); half_cheetah();"
        "assert not {'torch', 'ray'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, "", "", [])


@pytest.mark.parametrize("make", [pendulum, mountain_car, half_cheetah])
def test_random_play_misses_the_goal_and_stays_in_range(make):
    task = pickle.loads(pickle.dumps(make()))
    policy = RandomPolicy(task.action_space, np.random.default_rng(0))
    steps = collect(task.make_env, policy, 4, np.random.default_rng(0))
    low, high = task.recipe.reward_range
    assert low <= steps.clean_reward.min() < steps.clean_reward.max() <= high
    assert steps.stage.max() == task.horizon - 1
    assert goal_rate(task, policy) == 0


def test_jitter_is_a_share_of_each_actions_range_and_stays_within_it():
    space = gym.spaces.Box(np.float32([-1, 0]), np.float32([1, 10]))
    policy = Jittering(lambda stage, state: state, space, np.random.default_rng(0), 0.1)
    middle, edge = (policy(np.zeros(4000), np.tile(place, (4000, 1))) for place in ([0, 5], space.high))
    assert middle.std(axis=0) == pytest.approx([0.2, 1], rel=0.1) and all(map(space.contains, edge))


def test_the_pendulum_goal_needs_the_right_angle_and_enough_torque():
    assert goal_rate(pendulum(), holding(90)) == 1
    assert goal_rate(pendulum(angle=-178), holding(179)) == 1
    assert goal_rate(pendulum(), holding(83)) == 0
    assert goal_rate(pendulum(), holding(-90)) == 0
    assert goal_rate(pendulum(torque=2), holding(90, torque=2)) == 0


def test_reaching_the_flag_spoils_the_mountain_car_goal():
    def left_until(last):
        return lambda stage, state: np.where((stage < last) | (state[:, 1] < 0), -1.0, 1.0)[:, None]

    assert goal_rate(mountain_car(), left_until(1000)) > 0.5
    assert goal_rate(mountain_car(), left_until(100)) == 0


def test_half_cheetah_is_the_real_simulator_and_its_goal_reads_its_speed():
    task, rng = half_cheetah(), np.random.default_rng(0)
    env = task.make_env()
    env.reset(seed=0)
    states, _, _, _, infos = zip(
        *(env.step(action) for action in uniform(task.action_space, 100, rng)), strict=True
    )
    steps = Steps(*[np.zeros(100)] * 8)._replace(next_state=np.array(states))
    assert isinstance(env.unwrapped, gym.envs.mujoco.MujocoEnv)
    assert np.corrcoef(task.goal.score(steps), [info["x_velocity"] for info in infos])[0, 1] < -0.8


def delayed():
    """Its wrapper has a state of its own, which only a copy brings back."""
    return gym.wrappers.FlattenObservation(gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1"), 3))


@pytest.mark.parametrize(
    ("make_env", "rewind"),
    [(pendulum().make_env, 0), (mountain_car().make_env, 0), (half_cheetah().make_env, 1), (delayed, 2)],
)
def test_branches_match_replaying_the_episode(make_env, rewind):
    rng = np.random.default_rng(0)
    simulator, env = Branching(make_env, rng), make_env()
    space = env.action_space
    assert simulator.rewind == REWINDS[rewind]

    def policy(stage, state):
        return np.tanh(50 * state[:, 1 : 1 + space.shape[0]]).astype(np.float32)

    def replay():
        env.reset(seed=3)
        return [env.step(action)[0] for action in opening][-1]

    opening, choices, depth = uniform(space, 5, rng), uniform(space, 3, rng), 25 if space.shape == (1,) else 4
    state = replay()
    visits = Visits([simulator.rewind.save(env)], np.array([5]), state[None], np.array([0]))
    probes = probe(simulator, visits, choices[None], policy, discount=0.9, depth=depth)
    for action, reward, q in zip(choices, probes.reward[0], probes.q[0], strict=True):
        replay()
        rewards, ended = [], False
        while len(rewards) < depth and not ended:
            state, earned, ended, _, _ = env.step(action)
            rewards.append(earned)
            action = policy(None, state[None])[0]
        assert (reward, q) == pytest.approx((rewards[0], np.polyval(rewards[::-1], 0.9)), abs=1e-4)


@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5", "Reacher-v5"])
def test_a_mujoco_body_returns_to_its_exact_state(name):
    rng = np.random.default_rng(0)
    make_env = SpecMaker.of(name, {})
    env, other = make_env(), make_env()
    env.reset(seed=0), other.reset(seed=1)
    actions = uniform(env.action_space, 30, rng)
    for action in actions[:20]:
        env.step(action)
    REWINDS[1].load(other, REWINDS[1].save(env))
    for action in actions[20:]:
        assert np.hstack(env.step(action)[:2]).tolist() == np.hstack(other.step(action)[:2]).tolist()


def test_a_simulator_that_cannot_repeat_itself_is_refused():
    def noisy():
        return gym.wrappers.TransformReward(
            gym.make("Pendulum-v1"), lambda _: np.random.default_rng().random()
        )

    with pytest.raises(InputError, match="return to a state"):
        Branching(noisy, np.random.default_rng(0))


@pytest.mark.parametrize(
    "space", [gym.spaces.Box(-6, 6, (1,)), gym.spaces.Box(-1, 2, (6,)), gym.spaces.Discrete(3, start=2)]
)
def test_rivals_are_legal_and_beyond_the_tolerance(space):
    rng = np.random.default_rng(0)
    own = uniform(space, 50, rng)
    choices = with_rivals(space, own, 4, 0.125, rng)
    assert np.array_equal(choices[:, 0], own)
    for column in range(1, 5):
        assert (action_distance(space, choices[:, column], own) > 0.125).all()
        assert all(space.contains(action) for action in choices[:, column])


def test_wandering_spends_its_share_on_held_detours():
    space = gym.spaces.Box(1, 2, (1,))
    policy = Wandering(lambda stage, state: np.zeros((len(stage), 1)), space, np.random.default_rng(0), 0.3)
    actions = np.array([policy(np.zeros(100), None)[:, 0] for _ in range(200)])
    assert (actions > 0).mean() == pytest.approx(0.3, abs=0.03)
    assert (actions[1:] == actions[:-1])[actions[:-1] > 0].mean() == pytest.approx(0.8, abs=0.03)


def test_a_reservoir_is_an_even_sample_however_it_is_fed():
    steps = Steps(*[np.arange(10_000)] * 8)
    whole, pieces = (Reservoir(1000, np.random.default_rng(0)) for _ in range(2))
    whole.add(steps)
    for start in range(0, 10_000, 300):
        pieces.add(steps.select(slice(start, start + 300)))
        assert pieces.steps.size == min(1000, start + 300)
    assert np.array_equal(whole.steps.stage, pieces.steps.stage)
    assert np.bincount(whole.steps.stage // 2500) == pytest.approx([250] * 4, abs=50)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reward_range": (1, 1)}, "reward_range"),
        ({"reward_range": (0, np.inf)}, "reward_range"),
        ({"discount": 1}, "discount"),
        ({"make_env": lambda: gym.wrappers.ClipAction(delayed())}, "mine: its actions.*finite bounds"),
    ],
)
def test_a_bad_description_is_refused(change, words):
    good = {
        "make_env": delayed,
        "horizon": 9,
        "reward_range": (0, 1),
        "target_reward": len,
        "goal": Goal("", len),
    }
    with pytest.raises(InputError, match=words):
        continuous_task("mine", **good | change)
