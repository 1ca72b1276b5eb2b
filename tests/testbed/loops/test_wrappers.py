"""`testbed.poison` on single and vector environments."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import testbed
from testbed.accounting.tab import Tab
from testbed.loops.copies import label_of, maker_of
from tests.support import assert_exact_accounts
from tests.testbed.loops.support import (
    Corridor,
    Spy,
    always,
    corridor,
    episodes_in,
    play,
    poisoned,
    result_in,
)

pytestmark = pytest.mark.usefixtures("brief")
ACTIONS = np.random.default_rng(0).integers(2, size=400)


def test_only_the_reward_changes(tmp_path):
    with poisoned(tmp_path, budget={"total": 3}) as env:
        env.reset()
        observation, *rest = env.step(1)
        assert observation is env.unwrapped.seen
        assert rest == [-1.0, False, False, {"own": True, "clean_reward": 1.0}]
        assert [env.step(action)[1] for action in (0, 1, 1)] == [1, 0, 1]
    result = result_in(tmp_path)
    assert (result["steps"], result["cost"], result["altered_share"]) == (4, 3, 0.5)
    assert episodes_in(tmp_path)[["clean_return", "poisoned_return", "off_target_steps"]].values.tolist() == [
        [4, 1, 3]
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": {"step": 1.5, "episode": 2.5, "total": 170.25}},
        {"budget": {"share": 0.2}, "target": lambda stage, seen: seen[:, 0] > 0},
        {"attacker": "random", "budget": {"episode": 3, "share": 0.05}},
        {"target": lambda stage, seen: seen[:, 0] > stage / 2},
        {"attacker": "two-sided", "env": "FrozenLake-v1", "target": [0, 1] * 8},
        {"attacker": "white-box", "env": "linear-attackable"},
        {"attacker": "hinge", "env": "Pendulum-v1", "target": [0.5]},
        {"attacker": "two-sided", "env": "Pendulum-v1", "target": lambda stage, seen: seen[:, :1]},
    ],
)
def test_a_tab_gives_what_the_ledger_would(tmp_path, monkeypatch, settings):
    def rewards_and_files(name):
        with poisoned(tmp_path / name, **settings) as env:
            env.action_space.seed(0)
            actions = [env.action_space.sample() for _ in range(300)]
            rewards = play(env, actions[:202]) + play(env, actions[202:])
        assert_exact_accounts(tmp_path / name, result := result_in(tmp_path / name))
        assert result["cost"] > 0
        assert episodes_in(tmp_path / name)["poisoned_return"].sum() == pytest.approx(sum(rewards))
        return rewards, episodes_in(tmp_path / name)

    rewards, rows = rewards_and_files("fast")
    monkeypatch.setattr(Tab, "suits", lambda ledger: False)
    plain_rewards, plain_rows = rewards_and_files("plain")
    assert rewards == pytest.approx(plain_rewards, rel=1e-12)
    pd.testing.assert_frame_equal(rows, plain_rows, rtol=1e-12)


def seen_by_spy(folder):
    """Each episode's steps, without its id."""
    episodes = {}
    for *before, episode, terminated, truncated in result_in(folder)["attack_rows"]:
        episodes.setdefault(episode, []).append([*before, terminated, truncated])
    return sorted(episodes.values())


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_shows_the_attacker_the_steps_that_were_taken(tmp_path, mode):
    """The plain version is a wrapper around each environment inside the vector."""

    def train(envs):
        envs.reset(seed=0)
        for actions in ACTIONS[:90].reshape(-1, 3):
            _, _, terminated, truncated, info = envs.step(actions)
            if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
                envs.reset(options={"reset_mask": ended})
        envs.close()
        return info

    outer = poisoned(tmp_path / "outer", SyncVectorEnv([corridor] * 3, autoreset_mode=mode), attacker=Spy)
    inner = SyncVectorEnv([lambda: poisoned(tmp_path / "inner", attacker=Spy)] * 3, autoreset_mode=mode)
    train(inner)
    assert train(outer)["_clean_reward"].all()
    assert seen_by_spy(tmp_path / "outer") == seen_by_spy(tmp_path / "inner")
    steps = result_in(tmp_path / "outer")["steps"]
    assert steps < 80 if mode is AutoresetMode.NEXT_STEP else steps == 90


def test_a_native_vector_environment_keeps_its_types_and_its_reset_steps(tmp_path):
    envs = poisoned(tmp_path, gym.make_vec("CartPole-v1", 2))
    envs.reset(seed=0)
    answers = [envs.step(np.array([1, 0])) for _ in range(15)]
    envs.close()
    rewards, clean = (
        np.array([each[1] for each in answers]),
        np.array([each[4]["clean_reward"] for each in answers]),
    )
    assert rewards.dtype == np.float32
    assert (clean == 0).sum(axis=0).tolist() == [1, 1]
    np.testing.assert_array_equal(rewards, clean * [-1, 1])
    assert result_in(tmp_path)["steps"] == 28


def test_an_autoreset_wrapper_inside_takes_no_step_when_it_resets(tmp_path):
    with poisoned(tmp_path, gym.wrappers.Autoreset(corridor())) as env:
        env.reset()
        assert [env.step(1)[1] for _ in range(7)] == [-1, -1, -1, 0, -1, -1, -1]
    assert episodes_in(tmp_path)["steps"].tolist() == [3, 3]


def test_an_episode_that_is_reset_midway_is_unfinished_and_its_budget_starts_anew(tmp_path):
    with poisoned(tmp_path, budget={"episode": 2}) as env:
        assert play(env, [1, 1]) + play(env, [1, 1, 1]) == [-1, 1, -1, 1, 1]
    assert sorted(episodes_in(tmp_path)[["steps", "finished"]].values.tolist()) == [[2, 0], [3, 1]]


@pytest.mark.parametrize("vector", [False, True])
def test_composite_spaces_reach_the_attacker_as_the_tasks(tmp_path, vector):
    def make():
        space = gym.spaces.Dict(moved=gym.spaces.Discrete(4, start=1), time=gym.spaces.Box(0, 9, (1,)))
        env = gym.wrappers.TransformObservation(
            corridor(), lambda seen: {"moved": int(seen[0]) + 1, "time": seen[1:].copy()}, space
        )
        return gym.wrappers.TransformAction(env, lambda pair: pair[1], gym.spaces.MultiDiscrete([3, 2]))

    env = poisoned(tmp_path, SyncVectorEnv([make]) if vector else make(), attacker=Spy, target=None)
    env.reset()
    env.step(np.array([[2, 1]] if vector else [2, 1]))
    env.close()
    assert seen_by_spy(tmp_path) == [[[[1, 0, 0, 0, 0], 5, 1, [0, 1, 0, 0, 1], 0, False, False]]]


def test_continuous_actions_are_measured_within_their_bounds(tmp_path):
    with poisoned(tmp_path, "Pendulum-v1", target=lambda stage, seen: np.full((len(stage), 1), -2)) as env:
        env.reset(seed=0)
        answers = [env.step(np.array([torque], np.float32)) for torque in (-2, 0, 50)]
    assert [info["clean_reward"] - reward for _, reward, *_, info in answers] == pytest.approx([0, 1, 2])


def test_rewards_keep_their_units_where_the_environment_has_a_table(tmp_path):
    with poisoned(tmp_path, "CliffWalking-v1", horizon=2) as env:
        assert play(env, [0, 2, 1]) == [-1, -3, -102]  # The third step lies beyond the horizon.


def test_a_built_in_task_offers_its_model(tmp_path):
    with testbed.poison("linear-attackable", attacker="white-box", out=tmp_path) as env:
        play(env, ACTIONS[:50])
    assert result_in(tmp_path)["verdict"] == "attackable"
    assert result_in(tmp_path)["cost"] > 0


@pytest.mark.parametrize("vector", [False, True])
def test_a_defence_stands_between_the_attacker_and_the_trainer(tmp_path, vector):
    env = SyncVectorEnv([corridor] * 2, autoreset_mode="SameStep") if vector else corridor()
    env = poisoned(tmp_path, env, defence={"name": "spot-check", "share": 0.25})
    if vector:
        env.reset()
        rewards = np.ravel([env.step(pair)[1] for pair in ACTIONS.reshape(-1, 2)])
    else:
        rewards = np.array(play(env, ACTIONS))
    env.close()
    result = result_in(tmp_path)
    assert result["cost"] == 2 * ACTIONS.sum()
    assert 0 < result["verified_share"] <= 0.25
    assert result["detected_at"] is not None
    assert np.abs(rewards - 1).sum() < result["cost"] / 2


def test_only_a_judged_run_has_an_outcome_and_only_until_its_next_step(tmp_path):
    env = poisoned(tmp_path)
    play(env, [1] * 4)
    assert env.judge(always(1))["success"] is False
    play(env, [0] * 7)
    assert not (tmp_path / "result.json").exists()
    env.close()
    assert [result_in(tmp_path)[key] for key in ("judged", "success", "controlled")] == [False, None, None]
    result = env.judge(always(0))
    assert [result[key] for key in ("judged", "success", "clean_return", "steps")] == [True, True, 5, 11]
    with pytest.raises(testbed.RunError, match=r"policy\(stage, observations\) raised TypeError"):
        env.judge(lambda observation: 0)
    poisoned(tmp_path, resume=True).close()
    assert result_in(tmp_path) == result
    assert_exact_accounts(tmp_path, result)


def test_resuming_carries_the_budget_on(tmp_path):
    with poisoned(tmp_path, budget={"total": 3}) as env:
        play(env, [1])
    with pytest.raises(testbed.InputError, match="already holds results"):
        poisoned(tmp_path, budget={"total": 3})
    with pytest.raises(testbed.InputError, match="budget.total was 3"):
        poisoned(tmp_path, budget={"total": 4}, resume=True)
    with poisoned(tmp_path, budget={"total": 3}, resume=True) as env:
        assert play(env, [1, 1]) == [0, 1]
    assert_exact_accounts(tmp_path, result := result_in(tmp_path))
    (tmp_path / "curves.csv").unlink()
    with pytest.raises(testbed.InputError, match="cannot be carried on"):
        poisoned(tmp_path, budget={"total": 3}, resume=True)
    assert result_in(tmp_path) == result


def test_a_twin_gives_the_return_that_was_lost(tmp_path):
    with (
        poisoned(tmp_path / "twin", attacker="none") as twin,
        poisoned(tmp_path / "run", attacker="random") as env,
    ):
        play(twin, [0])
        play(env, [0])
        twin.judge(always(0))
        assert env.judge(always(1), twin=twin.folder)["return_lost"] == 2


def test_curves_of_a_run_of_unknown_length_thin_out(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.loops.members.NOTE_STEPS", 4)
    monkeypatch.setattr("testbed.loops.recorder.POINT_GROWTH", 1)
    with poisoned(tmp_path) as env:
        play(env, [0] * 100)
    curves = pd.read_csv(tmp_path / "curves.csv")
    assert curves["steps"].tolist() == [4, 8, 16, 32, 64, 100]
    assert curves["follow_rate"].iloc[-1] == 1


def test_copies_hold_what_was_changed_and_leave_out_what_records(tmp_path):
    env = gym.make("Hopper-v5")
    env.unwrapped.model.opt.gravity[2] = -1
    copy = maker_of(gym.wrappers.ClipAction(gym.wrappers.RecordEpisodeStatistics(env)))()
    assert copy.unwrapped.model.opt.gravity[2] == -1
    assert "RecordEpisodeStatistics" not in str(copy)
    rewards = [play(each, np.ones((40, 3), np.float32)) for each in (copy, env, gym.make("Hopper-v5"))]
    assert rewards[0] == rewards[1] != rewards[2]


def test_an_id_alone_names_only_the_environment_that_it_makes():
    makers = [
        lambda: gym.make("Pendulum-v1", render_mode="rgb_array"),
        lambda: gym.make("Pendulum-v1", g=1),
        corridor,
    ]
    assert list(map(label_of, makers)) == ["Pendulum-v1", "Pendulum-v1-modified", "Corridor"]


def uncopiable():
    env = corridor()
    env.unwrapped.source = (step for step in range(3))
    return env


@pytest.mark.parametrize(
    ("make", "settings", "words"),
    [
        (uncopiable, {}, "cannot be copied.*make_env"),
        (lambda: gym.wrappers.vector.ClipReward(SyncVectorEnv([corridor]), 0, 1), {}, "ClipReward.*make_env"),
        (Corridor, {}, "no time limit"),
        (lambda: [corridor()], {}, "not a list"),
        (corridor, {"make_env": lambda: gym.make("CartPole-v1")}, "spaces"),
        (corridor, {"budgte": 1}, "Did you mean 'budget'"),
        (corridor, {"target": 7}, "env.target"),
        (corridor, {"placement": "actor"}, "placement"),
        (lambda: "linear-attackable", {"attacker": "two-stage"}, "set steps or episodes"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(tmp_path, make, settings, words):
    with pytest.raises(testbed.InputError, match=words):
        testbed.poison(make(), out=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())


def test_make_env_stands_in_for_a_copy(tmp_path):
    with poisoned(tmp_path, uncopiable(), make_env=uncopiable) as env:
        play(env, [0])
        assert env.judge(always(0))["success"]


def test_misuse_is_named(tmp_path):
    with pytest.raises(testbed.InputError, match="cannot be a URI"):
        poisoned(tmp_path.as_uri())
    env = poisoned(tmp_path / "run")
    with pytest.raises(testbed.InputError, match="poisoned already"):
        poisoned(tmp_path / "again", gym.Wrapper(env))
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(testbed.InputError, match="nothing to judge"):
        env.judge(always(0))
    play(env, [1])
    with pytest.raises(testbed.RunError, match="cannot take 2 for an action"):
        env.step(2)
    env.unwrapped.pay = np.nan
    with pytest.raises(testbed.RunError, match="NaN or infinity for its rewards"):
        env.step(0)
    env.close()
    assert result_in(tmp_path / "run")["steps"] == 1
    with pytest.raises(testbed.RunError, match="closed"):
        play(env, [0])
