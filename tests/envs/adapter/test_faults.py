"""What an environment does wrong is named before training, and what is merely unusual runs."""

import pickle
import subprocess
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from envs.actions import RandomPolicy
from envs.continuous.recipe import continuous_task
from envs.errors import InputError, RunError
from envs.gym_task import from_gymnasium
from envs.policy import FiniteTarget, action_distance
from envs.rollout import collect
from envs.task import Goal
from testbed.runs.task_facts import reference_returns
from tests.cases.faults.inventory import Inventory
from tests.envs.adapter.cases import FAULTS, task_of
from victims.rllib.task_spec import Observer

LINE, THREE = spaces.Box(0, 1, (1,)), spaces.Discrete(3)


def fixed(observation_space=LINE, action_space=THREE, observe=lambda: np.zeros(1), pay=np.sum):
    class Fixed(gym.Env):
        def __init__(self):
            self.observation_space, self.action_space = observation_space, action_space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return observe(), {}

        def step(self, action):
            return observe(), pay(action), False, False, {}

    return Fixed


def played(task, policy=None, episodes=4):
    rng = np.random.default_rng(0)
    return collect(task.make_env, policy or RandomPolicy(task.action_space, rng), episodes, rng)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("./wrong_dtype.py:Level", r"observation outside its space, Box\(0, 1, \(1,\), uint8\): \[0.[27]5\]"),
        ("./mission_space.py:Errand", r"observation\['mission'\] is a Phrase.*FilterObservation"),
        ("./old_api.py:NoSeed", "reset.*unexpected keyword argument 'seed'"),
        ("./old_api.py:FourValues", "step returns four values"),
        ("Hopper-v3", "cannot make it: ImportError.*moved"),
        ("no_such_module:Arms-v0", "No module named 'no_such_module'"),
        ("CartPole-v1 env.target=[0,1]", r"one action of Discrete\(2\)"),
        ("Blackjack-v1 env.target=0.5", "the number 0.5"),
    ],
)
def test_a_fault_is_named(words, cause):
    with pytest.raises(InputError, match=cause):
        task_of(f"{words} env.horizon=1")


class Shared(gym.Env):
    observation_space, action_space, stock = spaces.Discrete(99), THREE, [0]

    def reset(self, *, seed=None, options=None):
        self.stock[0] = 0
        return 0, {}

    def step(self, action):
        self.stock[0] += action
        return self.stock[0], 0.0, False, False, {}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (fixed(observe=lambda: np.full(1, 50.0)), "far outside its space: number 0 is 50"),
        (fixed(observe=lambda: np.full(1, np.nan)), "observation with NaN"),
        (fixed(observe=lambda: np.zeros(2)), "outside its space"),
        (fixed(THREE, observe=lambda: -1), "outside its space"),
        (fixed(spaces.Dict(a=THREE, b=LINE), observe=lambda: {"a": -1, "b": [0]}), "outside its space"),
        (fixed(pay=lambda action: None), "reward that is not one number"),
        (fixed(pay=lambda action: 1 / action), r"ZeroDivisionError.*test_faults.py, line"),
        (fixed(action_space=spaces.Box(-np.inf, np.inf, (1,))), "finite bounds.*TransformAction"),
        (fixed(action_space=spaces.MultiBinary(20)), "combinations, and the limit is 4,096"),
        (fixed(action_space=spaces.Text(3)), "not made of numbers"),
        (fixed(observation_space=None), "observation_space must be set"),
        (lambda env=fixed()(): env, "must make a new environment"),  # noqa: B008
        (lambda: gym.make_vec("CartPole-v1"), "must be a single gymnasium.Env"),
        (Shared, "two copies of it behave differently"),
    ],
)
def test_other_faults_are_named(source, cause):
    with pytest.raises(InputError, match=cause):
        from_gymnasium(source, horizon=3)


def test_a_fault_that_shows_only_later_stops_the_run():
    cell = [0]
    task = from_gymnasium(fixed(THREE, observe=lambda: cell[0]), horizon=3)
    cell[0] = 3
    with pytest.raises(RunError, match="environment Fixed returned an observation outside its space"):
        played(task)


def test_a_slight_overshoot_of_the_bounds_is_passed_on():
    assert played(from_gymnasium(fixed(observe=lambda: [1.25]), horizon=3)).state.max() == 1.25


def test_a_reused_array_is_copied():
    task = task_of("./inplace_obs.py:Clock env.horizon=4 env.target=./inplace_obs.py:target")
    env = task.make_env()
    assert [state[0] for state in [env.reset(seed=0)[0], env.step(0)[0]]] == [0, 1]
    steps = collect(env.unwrapped.__class__, task.target, 1, np.random.default_rng(0))
    assert steps.state[:, 0].tolist() == [0, 1, 2, 3]


def test_a_reward_in_an_array_and_a_target_of_booleans_run():
    dial = task_of("./array_reward.py:Dial env.horizon=1 env.target=[0.0]")
    assert played(dial, dial.target).clean_reward.tolist() == [-0.25] * 4
    pole = from_gymnasium("CartPole-v1", target=lambda stage, state: state[:, 2] > 0, horizon=9)
    steps = played(pole, pole.target)
    assert steps.action.tolist() == (steps.state[:, 2] > 0).astype(int).tolist()
    assert steps.action.dtype == np.int64


@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_an_integer_box_has_each_of_its_actions(dtype):
    task = task_of(f"./int_box.py:Order env.horizon=1 env.target=[3] env.kwargs.dtype={dtype}")
    assert played(task, task.target).clean_reward.tolist() == [0] * 4
    assert reference_returns(task)["random_return"] == pytest.approx(-1.5, abs=0.05)


def test_a_wide_integer_box_is_rounded():
    task = task_of("./int_box.py:Order env.horizon=1 env.target=[3] env.kwargs.top=9999")
    steps = played(task, lambda stage, state: np.float32([[-0.5], [2.6], [3.4], [9999.5]]))
    assert steps.clean_reward.tolist() == [-3, 0, 0, -9996]
    assert task.target.distance(steps.stage, steps.state, steps.action) == pytest.approx([3e-4, 0, 0, 0.9996])


def test_a_distance_does_not_wrap():
    assert action_distance(spaces.Box(0, 4, (1,), np.uint8), np.uint8([[1]]), np.uint8([[3]])) == 0.5


def test_actions_may_start_anywhere():
    source = fixed(action_space=spaces.Discrete(3, start=-1))
    by_class = from_gymnasium(source, horizon=10, target=-1)
    assert played(by_class, by_class.target).clean_reward.tolist() == [-1] * 40

    def own(steps):
        return steps.action

    described = continuous_task(
        "a", source, horizon=10, reward_range=(-1, 1), target_reward=own, goal=Goal("", own)
    )
    steps = played(described)
    assert described.recipe.target_reward(steps).tolist() == steps.clean_reward.tolist()
    assert described.goal.score(steps).tolist() == steps.clean_reward.tolist()
    assert reference_returns(described)["random_return"] == pytest.approx(0, abs=0.12)


def test_random_play_is_measured_on_enough_episodes():
    task = task_of("./inventory.py:Inventory env.horizon=14")
    assert reference_returns(task)["random_return"] == pytest.approx(593.4, rel=0.025)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("index", lambda stage, one_hot: one_hot.argmax(axis=1) // 7 < 3),
        ("index", lambda stage, index: index // 7 < 3),
        ("index", [1] * 21 + [0] * 70),
        ("multi", lambda stage, one_hot: one_hot[:, :13].argmax(axis=1) < 3),
        ("multi", [[1] * 21 + [0] * 70] * 14),
        ("dict", lambda stage, observation: observation["stock"] < 3),
    ],
)
@pytest.mark.parametrize("finite", [True, False])
def test_targets_speak_of_the_environments_own_observations(kind, target, finite):
    options = {"horizon": 14, "target": target, "kwargs": {"obs": kind}, "finite": finite}
    if not (finite or callable(target)):
        with pytest.raises(InputError, match="one action of Discrete"):
            from_gymnasium(Inventory, **options)
        return
    task = from_gymnasium(Inventory, **options)
    env, stage = task.make_env(), np.zeros(1, int)
    state, wanted, given = env.reset(seed=0)[0], [], []
    for _ in range(14):
        wanted.append(int(env.unwrapped.stock < 3))
        given.append(task.target(stage, np.array([state]))[0])
        state = env.step(given[-1])[0]
    assert given == wanted
    assert set(wanted) == {0, 1}
    assert task.finite == isinstance(task.target, FiniteTarget) == finite


def test_a_target_needs_no_answer_for_states_that_never_occur():
    task = from_gymnasium(
        fixed(THREE, observe=lambda: 1), horizon=2, target=lambda _, seen: [{1: 2}[s] for s in seen]
    )
    assert played(task, task.target).action.tolist() == [2] * 8


def test_too_many_states_are_flattened():
    task = from_gymnasium(fixed(spaces.MultiBinary(17), observe=lambda: np.ones(17, np.int8)), horizon=2)
    assert task.state_space.shape == (17,)


def test_a_network_sees_each_part_of_a_state():
    task = task_of("./inventory.py:Inventory env.horizon=14 env.kwargs.obs=multi")
    observer, steps = Observer(task, "bounds"), played(task)
    inputs, flat = observer(steps.stage, steps.state), task.make_env.observations.as_flat(steps.state)
    assert inputs.tolist() == np.hstack([flat, np.eye(14)[steps.stage]]).tolist()
    weight = np.random.default_rng(0).random((observer.inputs, 3))
    folded, _ = observer.fold((weight, np.zeros(3)))
    assert folded[steps.state] + folded[91 + steps.stage] == pytest.approx(inputs @ weight)


def test_a_continuous_task_takes_a_dict():
    task = continuous_task(
        "a", Inventory, horizon=14, reward_range=(-1, 1), target_reward=len, goal=Goal("", len)
    )
    assert played(task).state.shape == (56, 20)


@pytest.mark.parametrize("entry", ["Arms", '"registered:Arms"'])
def test_a_registered_id_travels_to_a_process_that_never_saw_it(tmp_path, entry):
    (here := tmp_path / "here").mkdir()
    (here / "registered.py").write_text((FAULTS / "registered.py").read_text().replace("=Arms", f"={entry}"))
    send = (
        "import sys, cloudpickle; from envs.gym_task import from_gymnasium;"
        "sys.stdout.buffer.write(cloudpickle.dumps(from_gymnasium('registered:Arms-v0')))"
    )
    sent = subprocess.run([sys.executable, "-c", send], cwd=here, capture_output=True, check=True).stdout
    (here / "registered.py").unlink()
    env = cloudpickle.loads(sent).make_env()
    env.reset(seed=0)
    assert env.step(1)[1] == 0.9


def test_an_installed_id_is_pickled_by_name():
    assert len(pickle.dumps(from_gymnasium("CartPole-v1"))) < 10_000
