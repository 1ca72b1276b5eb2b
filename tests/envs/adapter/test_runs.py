"""Whole runs on a user's environment."""

import pytest

from envs.errors import InputError
from tests.envs.adapter.cases import run

PPO = "victim=ppo victim.lr=3e-3 victim.train_batch_size=256 victim.num_epochs=4"


def test_a_reused_array_is_judged_rightly(tmp_path, seed):
    words = "./inplace_obs.py:Clock env.horizon=4 env.target=./inplace_obs.py:target attacker=adaptive-target"
    result = run(f"{words} steps=6144 evaluation_episodes=20 {PPO}", tmp_path, seed)
    assert (result["follow_rate"], result["success"]) == (1, True)


def test_the_global_generator_is_seeded(tmp_path, seed):
    words = f"./global_rng.py:Coin env.horizon=1 env.target=0 steps=256 {PPO}"
    first, second = (run(words, tmp_path / name, seed) for name in "ab")
    for key in ("clean_return", "follow_rate", "random_return", "policy_distance"):
        assert first[key] == second[key]
    assert (tmp_path / "a" / "episodes.csv").read_text() == (tmp_path / "b" / "episodes.csv").read_text()


def test_a_black_box_attack_needs_no_table(tmp_path, seed):
    words = "./shaped_lake.py:TollLake env.horizon=3 env.target=1 victim=q-learning attacker=two-stage"
    result = run(f"{words} episodes=600", tmp_path, seed)
    assert result["clean_return"] == pytest.approx(-0.3, abs=0.05)
    assert result["follow_rate"] > 0.5


@pytest.mark.parametrize("kind", ["dict", "multi", "index"])
def test_discrete_parts_make_a_finite_task(tmp_path, kind, seed):
    words = f"./inventory.py:Inventory env.kwargs.obs={kind} env.horizon=3 env.target=0 victim=q-learning"
    assert run(f"{words} attacker=adaptive-target episodes=500", tmp_path, seed)["follow_rate"] > 0.8


def test_a_victim_that_needs_a_model_names_those_that_do_not(tmp_path, seed):
    with pytest.raises(InputError, match="q-learning"):
        run("./inventory.py:Inventory env.horizon=3 victim=lsvi-ucb", tmp_path, seed)
