"""Whole runs, with the ledger and the attacker's actor."""

import pandas as pd
import pytest

import testbed
from tests.victims.rllib.helpers import SMALL

ENV = {"name": "linear-attackable", "states": 4, "actions": 3, "dim": 4, "horizon": 3, "reward_noise": 0}


def episodes(folder, name, attacker, placement="inline", **settings):
    victim = {"name": name, **SMALL[name], "num_envs_per_env_runner": 4}
    settings |= {"steps": 320, "out": folder, "placement": placement, "evaluation_episodes": 5}
    result = testbed.run(env=ENV, victim=victim, attacker=attacker, show_progress=False, **settings)
    return result, pd.read_csv(folder / "episodes.csv")


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_inline_and_actor_agree_and_clean_returns_are_clean(name, tmp_path, ray_session):
    attacker = {"name": "adaptive-target", "delta": 100}
    result, inline = episodes(tmp_path / "inline", name, attacker)
    assert inline.equals(episodes(tmp_path / "actor", name, attacker, "actor")[1])
    assert result["steps"] == inline["steps"].sum() == 320
    assert result["cost"] == pytest.approx(100 * inline["off_target_steps"].sum()) != 0
    assert inline["clean_return"].between(0, 3).all()
    assert (inline["clean_return"] - inline["poisoned_return"]).tolist() == pytest.approx(
        inline["cost"].tolist()
    )


@pytest.mark.parametrize("name", ["ppo", "sac", "dqn"])
def test_a_zero_budget_repeats_the_clean_run(name, tmp_path, seed):
    _, clean = episodes(tmp_path / "clean", name, "none", seed=seed)
    assert clean.equals(episodes(tmp_path / "broke", name, "random", budget={"total": 0}, seed=seed)[1])
    assert not clean.equals(episodes(tmp_path / "attacked", name, "random", seed=seed)[1])
