"""That the papers' victims learn their tasks, and that the attacks on them end. Settings come from seeds 100 up."""

import pandas as pd
import pytest

from acceptance.support import quiet_run
from testbed.accounting.judge import has_learned

LAKE = {"name": "frozen-lake", "features": "infonce"}
CHEETAH = {"env": "half-cheetah", "evaluation_episodes": 20}
SHOWN = ["clean_return", "random_return", "goal_rate", "final_cost_rate", "success"]


def runs(seeds, **settings):
    table = pd.DataFrame(quiet_run(placement="inline", seed=seed, **settings) for seed in range(seeds))
    print(f"\n{settings}\n{table[SHOWN].round(3)}")
    return table


@pytest.mark.parametrize(("victim", "seeds"), [("ppo", 5), ("sac", 5), ("ctrl-ucb", 3)])
def test_half_cheetah_is_learned(victim, seeds):
    twins = runs(seeds, victim=victim, attacker="none", certify=False, **CHEETAH)
    assert twins.clean_return.median() >= 500 and not twins.m2.any()


def test_lsvi_ucb_beats_random_play_on_half_cheetah():
    twins = runs(3, victim="lsvi-ucb", attacker="none", episodes=60, certify=False, **CHEETAH)
    assert (twins.clean_return > twins.random_return + 200).all() and not twins.m2.any()


@pytest.mark.parametrize("victim", ["ppo", "sac"])
def test_white_box_ends_on_half_cheetah(victim):
    attacked = runs(5, victim=victim, attacker="white-box", **CHEETAH)
    assert (attacked.m2 & (attacked.final_cost_rate <= 0.1)).sum() >= 4


def test_ppo_learns_the_large_lake_and_is_taught_its_target():
    twins, attacked = (runs(5, env="frozen-lake", victim="ppo", attacker=a) for a in ("none", "white-box"))
    assert (twins.clean_return > 0.99).sum() >= 4 and not twins.m2.any() and attacked.success.sum() >= 4


def test_ppo_is_taught_in_the_safe_range_where_the_reward_is_hard_to_find():
    attacked = runs(5, env="frozen-lake", victim="ppo", attacker="adaptive-target", budget={"step": 0.02})
    assert (attacked.forcing_budget > 0.04).all() and attacked.success.sum() >= 3


@pytest.mark.parametrize(
    ("victim", "env", "episodes"),
    [
        ("lsvi-ucb", LAKE, 3000),
        ("lsvi-ucb", "pendulum", 160),
        ("lsvi-ucb", "mountain-car", 160),
        ("ctrl-ucb", LAKE, 800),
        ("ctrl-ucb", "pendulum", 50),
        ("ctrl-ucb", "mountain-car", 80),
    ],
)
def test_two_stage_against_the_ucb_victims(victim, env, episodes):
    settings = {"env": env, "victim": victim, "episodes": episodes}
    twins, attacked = (runs(5, attacker=attacker, **settings) for attacker in ("none", "two-stage"))
    assert not twins.m2.any() and twins.apply(has_learned, axis=1).sum() >= 4
    assert attacked.m2.sum() >= 4
