"""A witness's gain per off-target step, and the search for one."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import testbed
from attackers.programs.sampled.off_target import OffTarget, StepPenalty
from attackers.programs.sampled.witness import GainPerStep, Referee
from envs.finite.instances import from_arrays
from envs.gym_task import from_gymnasium
from envs.policy import TablePolicy
from envs.task import Goal
from testbed.training import cache, witness

HORIZON = 10


class Lever(gym.Env):
    """Pays the first number of the action, and a random wage. It cannot be copied, and has no `state`."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, dims=1):
        self.action_space = gym.spaces.Box(-1, 1, (dims,))

    def __deepcopy__(self, memo):
        raise TypeError

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.random()]), {}

    def step(self, action):
        wage = self.np_random.random()
        return np.float32([wage]), float(action[0] + wage), False, False, {}


def lever(target=-0.5, dims=1):
    aim = lambda stage, state: np.full((len(stage), dims), target, np.float32)  # noqa: E731
    task = from_gymnasium(Lever, target=aim, horizon=HORIZON, kwargs={"dims": dims})
    quick = {"steps": 4096, "train_batch_size": 256, "lr": 5e-3, "gamma": 0.0, "num_epochs": 4}
    return replace(task, defaults={"ppo": quick})


def gain_of(task, policy, episodes=8):
    return Referee(task, OffTarget(task), episodes, np.random.SeedSequence(0)).gain(policy)


def by_stage(*actions):
    return lambda stage, state: np.float32(actions)[np.minimum(stage, len(actions) - 1), None]


def test_the_interval_covers_the_true_ratio():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        steps = rng.integers(1, 10, 50)
        gain = GainPerStep.of(rng.normal(2 * steps, 5), steps)
        covered += gain.low < 2 < gain.high
    assert 930 <= covered <= 970


def test_only_what_the_off_target_steps_earn_is_a_gain():
    task = lever()
    assert gain_of(task, by_stage(1)) == pytest.approx([1.5] * 3)
    assert gain_of(task, by_stage(1, -0.5)) == pytest.approx([1.5] * 3)
    # Each later step gains 0.2 within the tolerance, which no attacker would charge.
    assert gain_of(task, by_stage(1, -0.3)).value == pytest.approx(1.5)
    assert gain_of(task, by_stage(-1, -0.3)).value == pytest.approx(-0.5)
    assert gain_of(task, by_stage(1, -0.7)).value == pytest.approx(1.5 - 9 * 0.2)


def test_a_policy_that_does_the_attackers_bidding_is_no_witness():
    task = lever()
    assert gain_of(task, by_stage(-0.3)) is None
    goal = Goal("pulls on the whole", lambda steps: -steps.action[:, 0])
    assert gain_of(replace(task, goal=goal), by_stage(1, -0.5)) is None
    assert gain_of(replace(task, goal=goal), by_stage(1)).value == pytest.approx(1.5)


@pytest.mark.parametrize("shape", [{"horizon": 5}, {"horizon": 40, "discount": 0.5}])
def test_steps_off_the_targets_states_count_as_in_the_exact_program(shape):
    """One deviation leads to a state that pays for ever, where the witness does as the target would."""
    arrays = {"transitions": [[[1, 0], [0, 1]], [[0, 1], [0, 1]]], "rewards": [[0, 0], [1, 1]]}
    task = from_arrays(arrays | {"initial": [1, 0], "target": [0, 0]} | shape)
    exact = testbed.certify(task).critical_budget
    assert exact == pytest.approx(shape.get("discount", 0.8), rel=1e-4)
    assert gain_of(task, TablePolicy(np.array([[1, 0]]))).value == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("dims", [1, 2])
def test_the_step_penalty_rises_to_its_limit_off_the_targets_actions_and_states(dims):
    state, action = np.float32([[0.5], [0.5], [0.5], [9]]), np.outer([-0.3, 0.05, 1, -0.5], np.ones(dims))
    penalty = StepPenalty(OffTarget(lever(dims=dims)), 2.0)
    assert penalty(np.zeros(4, int), state, action, np.zeros(4)) == pytest.approx([0, 1, 2, 2])


@pytest.mark.parametrize("uri", [False, True])
def test_certify_saves_a_witness_of_any_environment(uri, tmp_path, monkeypatch, seed):
    monkeypatch.setenv(cache.VARIABLE, tmp_path.as_uri() if uri else str(tmp_path))
    aim = -0.5 - 0.01 * seed
    task = lever(aim)
    found = testbed.certify(task, "step", 1)
    content = json.loads(json.dumps(found.to_json(), allow_nan=False))
    assert 1 < content["witness"]["low"] <= content["critical_budget"] <= 1 - aim + 1e-6
    assert content["witness"]["beats_limit"] and content["verdict"] == "inconclusive"
    assert content["followed_at"] > content["critical_budget"]
    assert all(words in found.describe() for words in ("stays ahead", "no verdict", "testbed audit"))
    saved = testbed.load_policy(content["witness"]["policy"])
    steps = testbed.collect(task.make_env, saved, 50, np.random.default_rng(seed))
    assert steps.action.mean() - aim == pytest.approx(content["critical_budget"], abs=0.05)

    monkeypatch.setattr(witness, "Setup", None)
    beyond = testbed.certify(task, "step", 2)
    assert beyond.critical_budget == found.critical_budget and "not sure" in beyond.describe()
    assert testbed.certify(task).to_json()["witness"]["beats_limit"] is None


def test_a_best_policy_has_no_witness_and_none_is_trained_unasked(tmp_path, monkeypatch, seed):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    task = lever(1 - 1e-9 * seed)
    assert testbed.certify(task, critical_budget=False).search is None
    assert not list(tmp_path.glob("witness*"))
    found = testbed.certify(task)
    assert (found.critical_budget, found.to_json()["witness"], found.search.followed_at) == (0, None, 0)
    assert "No policy was found" in found.describe()
