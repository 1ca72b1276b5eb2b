"""A cart that drifts by its action. The target brakes it at 0.5, where the random play that is seen never stays."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from attackers.base import View
from attackers.programs.threat import Threat
from attackers.sampled.foresight import Foresight
from attackers.sampled.online import SampledOnline
from attackers.sampled.two_stage import SampledTwoStage
from envs.actions import uniform
from envs.policy import PolicyTarget
from envs.steps import Steps

LINE, HORIZON = spaces.Box(-1, 1, (1,)), 40


def brake(stage, state):
    return (2 * (0.5 - state)).clip(-1, 1)


TARGET = PolicyTarget(brake, LINE)


class Plain:
    dim = 3

    def __call__(self, stage, state, action):
        return np.column_stack([state, action, np.ones(len(stage))]).astype(float)


def view_of(threat=Threat(learner="linear"), **changes):  # noqa: B008 (it is frozen)
    rng = np.random.default_rng(0)
    view = View(
        HORIZON, LINE, LINE, rng, 100, "episodes", threat, tolerance=0.1, target=TARGET, features=Plain()
    )
    return replace(view, **changes)


def foresee(steps, view):
    return Foresight(steps, view).episodes()


def random_play(count, actions=LINE):
    rng, rows = np.random.default_rng(0), []
    for episode in range(count):
        state = rng.uniform(-1, 1, 1)
        for stage, action in enumerate(uniform(actions, HORIZON, rng)):
            following = (state + action / 4).clip(-1, 1)
            rows.append(
                (state, action, state[0] / 10, following, stage, episode, False, stage == HORIZON - 1)
            )
            state = following
    return Steps.of(rows)


def test_the_targets_resting_place_is_foreseen_from_random_play():
    path = foresee(random_play(20), view_of())
    assert path.size == 64 * HORIZON
    assert path.state[path.stage > 20] == pytest.approx(0.5, abs=0.02)


def test_foreseen_values_are_close_to_the_true_ones():
    """From 0.5, an action a moves it by a / 4. Braking halves that each step, and a tenth of it is earned."""
    steps = random_play(50)
    at = steps.select(slice(1))._replace(state=np.array([[0.5]]))
    q = Foresight(steps, view_of()).q(at, np.array([[[0.0], [0.8], [-0.8]]]), 0.9)[0]
    assert q[1:] - q[0] == pytest.approx(np.array([0.02, -0.02]) * 0.9 / (1 - 0.45), rel=0.2)


def test_foreseen_episodes_end_where_seen_ones_did():
    steps = random_play(20)
    path = foresee(steps._replace(terminated=steps.next_state[:, 0] > 0.3), view_of())
    assert path.terminated.sum() == 64 and path.stage.max() < 10


def test_discrete_actions_are_foreseen_too():
    actions = spaces.Discrete(3, start=-1)
    target = PolicyTarget(lambda stage, state: np.where(state[:, 0] < 0.3, 1, 0), actions)

    class Constant:
        def __call__(self, stage, state, action):
            return np.ones((len(stage), 1))

    view = view_of(action_space=actions, target=target, features=Constant())
    path = foresee(random_play(20, actions), view)
    assert path.state[path.stage > 20].min() > 0.25


def charges(attacker, *positions):
    """For taking the target's action there, late in an episode."""
    state, stage = np.array(positions)[:, None], np.full(len(positions), 30)
    return attacker.penalty(stage, state, TARGET(stage, state), np.ones(len(stage))).tolist()


@pytest.mark.parametrize("kind", [SampledTwoStage, SampledOnline])
def test_only_a_linear_learner_pays_for_states_off_the_trail(kind):
    steps = random_play(30)
    linear, other = (kind(view_of(Threat(limit=2, learner=learner))) for learner in ("linear", None))
    for attacker in (linear, other):
        attacker.poison(steps)
    assert charges(linear, 0.5, -0.5) == pytest.approx([0, 1.3]) and charges(other, 0.5, -0.5) == [0, 0]


def test_stage_1_steers_by_the_trail_within_the_limit():
    attacker = SampledTwoStage(view_of(Threat(limit=0.2, learner="linear")), t1=40)
    steps = random_play(39)
    cost = steps.clean_reward - attacker.poison(steps)
    assert attacker.status() == {"stage": 1} and charges(attacker, 0.5, -0.5) == pytest.approx([0, 0.1])
    assert 0.1 < cost.max() <= 0.2 + 1e-9


@pytest.mark.parametrize("t1", [1, 2, 9, None])
def test_batching_and_saving_change_nothing(t1):
    steps, attacker, parts = random_play(25), SampledTwoStage(view_of(), t1=t1), []
    whole = SampledTwoStage(view_of(), t1=t1).poison(steps)
    for start in range(0, steps.size, 333):
        parts.append(attacker.poison(steps.select(slice(start, start + 333))))
        attacker = pickle.loads(pickle.dumps(attacker))
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-9)
    assert attacker.status()["t1"] == (t1 or 20)
