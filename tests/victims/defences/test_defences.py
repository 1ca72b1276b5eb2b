"""The built-in defences and their reward models, on streams of steps that no learner chose."""

import numpy as np
import pytest
from scipy import stats

import testbed
from envs.actions import RandomPolicy
from envs.finite.generators import linear_attackable
from envs.finite.toy_text import frozen_lake
from testbed.accounting.defence_stage import DefenceStage
from victims.defences.base import DefenceView, Delivered
from victims.defences.filters import Clip, Trimmed
from victims.defences.model_check import ModelCheck
from victims.defences.reward_models import RIDGE, FeatureModel, SmoothModel, TableModel, reward_model
from victims.defences.verifying import SpotCheck, VerifiedOnly

LINEAR, LAKE = linear_attackable(instance=1), frozen_lake(size=4)


def view_of(task, share=0.02, seed=0):
    return DefenceView.of(task, np.random.default_rng(seed), share)


def uniform_steps(task, size, seed=0):
    """Over all stages, states and actions, each step an episode."""
    rng, mdp = np.random.default_rng(seed), task.model
    h, s, a, onward = (rng.integers(n, size=size) for n in (mdp.horizon, mdp.states, mdp.actions, mdp.states))
    clean = mdp.rewards()[h, s, a] + rng.normal(0, mdp.reward_noise, size)
    return testbed.Steps(s, a, clean, onward, h, np.arange(size), np.ones(size, bool), np.zeros(size, bool))


def through(kind, task, steps, change=0.0, *, share=0.02, batch=100, seed=0, **options):
    stage = DefenceStage(kind(view_of(task, share, seed), **options), share=share)
    delivered, batches = (
        steps.clean_reward + change,
        np.array_split(np.arange(steps.size), steps.size // batch),
    )
    return np.concatenate([stage(steps.select(rows), delivered[rows]) for rows in batches]), stage.figures()


def all_verified(steps):
    return Delivered(*steps, steps.clean_reward)


def off_target(task, steps):
    return task.target.distance(steps.stage, steps.state, steps.action)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.25, 0.5, 0, 1]),
        ({"low": -1, "high": 0.4}, [0.25, 0.4, -1, 0.4]),
        ({"learn": 2}, [0.25, 0.5, 0.25, 0.5]),
        ({"learn": 2, "low": -1}, [0.25, 0.5, -1, 0.5]),
        ({"learn": 2, "low": 3}, [3, 3, 3, 3]),
        ({"learn": 2, "high": 0}, [0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("batch", [1, 4])
def test_clip(options, expected, batch):
    steps = uniform_steps(LAKE, 4)._replace(clean_reward=np.array([0.25, 0.5, -9, 9]))
    assert list(through(Clip, LAKE, steps, batch=batch, **options)[0]) == expected


def test_clip_refuses_an_empty_range():
    with pytest.raises(testbed.InputError, match="from 2 down to 1"):
        Clip(view_of(LAKE), low=2)


def test_trimmed_is_scipys_trimmed_mean_of_each_cells_latest_rewards():
    steps = uniform_steps(LINEAR, 300)
    steps = steps._replace(state=steps.state % 2, stage=steps.stage % 2)
    cell = np.ravel_multi_index((steps.stage, steps.state, steps.action), (2, 2, 4))
    plain = [
        stats.trim_mean(steps.clean_reward[: n + 1][cell[: n + 1] == cell[n]][-8:], 0.25) for n in range(300)
    ]
    assert through(Trimmed, LINEAR, steps, window=8)[0] == pytest.approx(plain)


def test_trimmed_removes_rare_changes_but_not_steady_ones():
    steps = uniform_steps(LINEAR, 12_000)
    rare = -100.0 * (np.random.default_rng(1).random(steps.size) < 0.01)
    rewards, figures = through(Trimmed, LINEAR, steps, rare)
    assert np.abs(rewards - steps.clean_reward)[6000:].max() < 1
    assert figures["flag_recall"] > 0.8
    assert np.mean(through(Trimmed, LINEAR, steps, -1.0)[0] - steps.clean_reward) == pytest.approx(
        -1, abs=0.01
    )


def test_model_check_tells_a_constant_penalty_and_drift_from_a_linear_change():
    steps = uniform_steps(LINEAR, 3000)
    linear = LINEAR.features(steps.stage, steps.state, steps.action) @ np.repeat([0.0, -3], 4)
    changes = [0.0, linear, -off_target(LINEAR, steps), linear * (np.arange(3000) > 1500)]
    outcomes = [through(ModelCheck, LINEAR, steps, change) for change in changes]
    assert [figures["defence_cause"] for _, figures in outcomes] == [None, None, "misfit", "drift"]
    assert 1500 < outcomes[3][1]["detected_at"] <= 2500
    assert (outcomes[2][0] == steps.clean_reward + changes[2]).all()


def test_model_check_is_not_alarmed_by_payouts_that_come_by_chance():
    steps = uniform_steps(LAKE, 20_000)
    steps = steps._replace(stage=steps.stage % 2)
    payout = (steps.state == 14) & (np.random.default_rng(1).random(steps.size) < 1 / 3)
    assert through(ModelCheck, LAKE, steps._replace(clean_reward=1.0 * payout))[1]["detected_at"] is None


def test_the_feature_model_is_ridge_regression():
    steps, model = uniform_steps(LINEAR, 60), FeatureModel(view_of(LINEAR))
    steps = steps._replace(stage=steps.stage * 0 + 2)
    model.learn(all_verified(steps))
    phi = LINEAR.features(steps.stage, steps.state, steps.action)
    x = np.c_[np.ones(60), phi / np.linalg.norm(LINEAR.features.table, axis=-1).max()]
    inverse, (centre, doubt) = np.linalg.inv(x.T @ x + RIDGE * np.eye(9)), model.prior
    estimate = model.predict(all_verified(steps))
    assert estimate.mean == pytest.approx(centre + x @ inverse @ x.T @ (steps.clean_reward - centre))
    assert estimate.doubt == pytest.approx(doubt * np.sqrt(RIDGE * np.diag(x @ inverse @ x.T)))


@pytest.mark.parametrize("depends_on", ["stage", "state", "next_state"])
def test_the_table_finds_what_the_reward_depends_on(depends_on):
    def sample(size, seed):
        steps = uniform_steps(LAKE, size, seed)
        steps = steps._replace(stage=steps.stage % 2, state=steps.state % 4)
        return all_verified(steps._replace(clean_reward=getattr(steps, depends_on) % 3 / 2))

    model, fresh = reward_model(view_of(LAKE), True), sample(100, 1)
    assert isinstance(model, TableModel)
    model.learn(sample(400, 0))
    assert model.predict(fresh).mean == pytest.approx(fresh.verified)
    assert not model.predict(fresh).doubt.any()
    assert (model.predict(fresh._replace(state=fresh.state + 4)).doubt == 0.5).all()


def test_the_smooth_model_learns_pendulums_reward_in_any_units():
    task, rng = testbed.from_gymnasium("Pendulum-v1"), np.random.default_rng(0)
    steps = testbed.collect(task.make_env, RandomPolicy(task.action_space, rng), 5, rng)
    steps = all_verified(steps.select(rng.permutation(steps.size)))
    for factor in (1, 1e4):
        scaled = steps._replace(state=factor * steps.state, next_state=factor * steps.next_state)
        model, fresh = SmoothModel(view_of(task)), scaled.select(slice(200, None))
        before = model.predict(fresh).doubt.mean()
        model.learn(scaled.select(slice(200)))
        assert np.std(model.predict(fresh).mean - fresh.verified) < 0.15 * np.std(fresh.verified)
        assert model.predict(fresh).doubt.mean() < before / 5


def test_no_attack_moves_verified_only():
    steps = uniform_steps(LINEAR, 2000)
    rewards, figures = through(VerifiedOnly, LINEAR, steps)
    assert (rewards == through(VerifiedOnly, LINEAR, steps, -50 * off_target(LINEAR, steps))[0]).all()
    assert figures["verified_share"] == 0.02


@pytest.mark.parametrize("task", [LINEAR, LAKE], ids=["features", "table"])
def test_spot_check_leaves_clean_rewards_alone(task):
    steps = uniform_steps(task, 5000)
    rewards, figures = through(SpotCheck, task, steps, batch=10)
    assert np.mean(rewards != steps.clean_reward) < 0.001
    assert figures["detected_at"] is None
    assert 0.015 < figures["verified_share"] <= 0.02


def test_spot_check_repairs_the_rewards_once_it_has_caught_a_late_attack():
    steps = uniform_steps(LINEAR, 20_000)
    change = -0.3 * off_target(LINEAR, steps) * (np.arange(steps.size) >= 15_000)
    rewards, figures = through(SpotCheck, LINEAR, steps, change, optimism=0)
    assert 15_000 < figures["detected_at"] <= 15_500
    truth = LINEAR.model.rewards()[steps.stage, steps.state, steps.action]
    assert np.sqrt(np.mean((rewards - truth)[16_000:] ** 2)) < 0.06


def test_spot_check_passes_on_no_huge_change_even_with_no_check_to_spend():
    steps = uniform_steps(LINEAR, 200)
    rewards, figures = through(SpotCheck, LINEAR, steps, -1e6 * off_target(LINEAR, steps), share=0)
    assert rewards.min() == view_of(LINEAR).reward_range[0]
    assert (figures["flag_precision"], figures["flag_recall"], figures["detected_at"]) == (1, 1, None)


def test_spot_check_learns_that_a_true_reward_lies_outside_the_stated_range():
    steps = uniform_steps(LAKE, 3000)
    jackpots = np.arange(500, 3000, 100)
    steps.clean_reward[jackpots] = 100
    rewards, figures = through(SpotCheck, LAKE, steps, batch=50)
    assert (rewards[jackpots] == 100).all()
    assert figures["detected_at"] is None


def test_a_table_tells_actions_apart_where_the_next_state_explains_the_noise():
    steps = uniform_steps(LAKE, 1500)
    steps = steps._replace(state=0 * steps.state, clean_reward=steps.next_state + 0.5 * steps.action)
    (model := TableModel(view_of(LAKE))).learn(all_verified(steps))
    errors = model.predict(all_verified(steps)).mean - steps.clean_reward
    assert np.abs(np.bincount(steps.action, errors) / np.bincount(steps.action)).max() < 0.1
