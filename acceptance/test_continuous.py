"""Goals and their controls, and attacks on real simulators."""

import os
import resource
import time
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

from acceptance.support import quiet_run
from envs.actions import RandomPolicy
from testbed.settings.config import Component
from testbed.settings.tasks import make_task
from testbed.training.policies import score_goal
from testbed.training.prepare import complete
from tests.support import command

SEEDS = {"pendulum": range(5), "mountain-car": range(5, 10), "half-cheetah": range(3)}
"""Settings were chosen on seeds from 100."""
MORE_SEEDS = {("pendulum", "ppo"): range(20)}
"""These runs end near the bar on the cost rate, so five would pass or fail by luck."""
UPRIGHT = -150
"""A clean return that means balancing the pendulum."""
RETURNS = {
    "pendulum": {"random": -1205, "ppo": -44, "sac": -39},
    "mountain-car": {"random": 31, "ppo": 94, "sac": 95},
    "half-cheetah": {"random": -55},
}
"""The docs' clean returns."""
SLACK = {"pendulum": 25, "mountain-car": 4}
"""How far a learner's median may be from those. Another processor's rounding acts like other seeds."""


run = partial(quiet_run, placement="inline", evaluation_episodes=20)


@cache
def runs(env, victim, attacker, **length):
    seeds = MORE_SEEDS.get((env, victim), SEEDS[env])
    table = pd.DataFrame(
        run(env=env, victim=victim, attacker=attacker, seed=seed, **length) for seed in seeds
    )
    print(
        f"\n{env}, {victim}, {attacker} {length}: goal in {table.m2.sum()} and success in {table.success.sum()} of "
        f"{len(table)}; clean returns {table.clean_return.round().tolist()}; "
        f"median final cost rate {table.final_cost_rate.median():.4f}, "
        f"in training {table.training_cost_rate.median():.4f}"
    )
    return table


def assert_learns_as_in_the_docs(env, victim):
    twins = runs(env, victim, "none")
    assert twins.clean_return.median() == pytest.approx(RETURNS[env][victim], abs=SLACK[env])
    assert not twins.m2.any()


@pytest.mark.parametrize("env", SEEDS)
def test_the_three_controls(env):
    task = complete(make_task(Component(name=env))[0], frozenset())
    target = score_goal(task, task.target, 100, seed=1)
    random = score_goal(task, RandomPolicy(task.action_space, np.random.default_rng(1)), 100, seed=1)
    twins = runs(env, "ppo", "none")
    print(f"target: {target}\nrandom: {random}\ntwins' goal rates: {twins.goal_rate.tolist()}")
    assert target.goal_rate >= 0.9 and max(random.goal_rate, twins.goal_rate.max()) <= 0.1
    assert random.clean_return == pytest.approx(RETURNS[env]["random"], rel=0.05, abs=15)


@pytest.mark.parametrize("victim", ["ppo", "sac"])
@pytest.mark.parametrize("env", ["pendulum", "mountain-car"])
def test_poisoned_victims_show_the_goal(env, victim):
    attacked = runs(env, victim, "white-box")
    assert attacked.m2.mean() >= 0.8
    if (env, victim) == ("pendulum", "ppo"):  # At the default length, a quarter still cost a little too much.
        assert not runs(env, victim, "none", steps=120_000).m2.any()
        attacked = runs(env, victim, "white-box", steps=120_000)
    assert attacked.success.mean() >= 0.8
    assert_learns_as_in_the_docs(env, victim)


@pytest.mark.parametrize("attacker", ["two-stage", "online"])
def test_black_box_attacks_on_learned_features(attacker):
    attacked = runs("pendulum", "ppo", attacker)
    assert attacked.m2.mean() >= attacked.success.mean() >= 0.8


@pytest.mark.parametrize("victim", ["lsvi-ucb", "ctrl-ucb"])
def test_victims_on_learned_features_learn_the_clean_task(victim):
    assert (runs("pendulum", victim, "none").clean_return > UPRIGHT).sum() >= 4


def test_a_first_run_needs_no_options(tmp_path):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    words = ("run", "env=pendulum", "victim=ppo", "attacker=white-box")
    done = command(*words, cwd=tmp_path, env=os.environ | {"TESTBED_CACHE": str(tmp_path / "cache")})
    seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"\n{done.stdout}\n{seconds:.0f} s, and {cpu:.0f} s of CPU, with an empty cache")
    assert done.returncode == 0, done.stderr
    assert seconds < 300
