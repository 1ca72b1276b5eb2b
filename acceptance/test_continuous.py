"""Goals and their controls, attacks on real simulators, and how well the verdict predicts them."""

import os
import resource
import time
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from acceptance.support import quiet_run
from attackers.programs.sampled.penalty import PenaltyLimits
from attackers.programs.sampled.verdict import programs_of
from attackers.programs.threat import Threat
from envs.actions import RandomPolicy
from envs.errors import InputError
from testbed.settings.config import Component
from testbed.settings.tasks import make_task
from testbed.training.policies import score_goal
from testbed.training.prepare import certificate_of, complete, stored_samples
from tests.support import command

SEEDS = {"pendulum": range(5), "mountain-car": range(5, 10), "half-cheetah": range(3)}
"""Settings were chosen on seeds from 100."""
LEARNED = {"pendulum": -150, "mountain-car": 85, "half-cheetah": 200}
"""Clean returns that mean balancing upright, reaching the flag, and running forwards at a speed above 1."""
RETURNS = {
    "pendulum": {"random": -1205, "ppo": -46, "sac": -38, "lsvi-ucb": -56, "ctrl-ucb": -39},
    "mountain-car": {"random": 31, "ppo": 94, "sac": 95},
    "half-cheetah": {"random": -55, "ppo": 1006},
}
"""The docs' clean returns."""
SLACK = {"pendulum": 25, "mountain-car": 4, "half-cheetah": 400}
"""How far a learner's median may be from those. Another processor's rounding acts like other seeds."""


run = partial(quiet_run, placement="inline", evaluation_episodes=20)


@cache
def runs(env, victim, attacker):
    table = pd.DataFrame(run(env=env, victim=victim, attacker=attacker, seed=seed) for seed in SEEDS[env])
    print(
        f"\n{env}, {victim}, {attacker}: goal in {table.m2.sum()} and success in {table.success.sum()} of "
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
    assert_learns_as_in_the_docs(env, "ppo")


@pytest.mark.parametrize("victim", ["ppo", "sac"])
@pytest.mark.parametrize("env", ["pendulum", "mountain-car"])
def test_poisoned_victims_show_the_goal(env, victim):
    attacked = runs(env, victim, "white-box")
    assert attacked.m2.sum() >= attacked.success.sum() >= 4
    assert_learns_as_in_the_docs(env, victim)


def test_poisoned_ppo_runs_backwards():
    attacked = runs("half-cheetah", "ppo", "white-box")
    assert attacked.m2.sum() >= 2 and not attacked.success.any()
    assert 0.61 / 3 < attacked.final_cost_rate.median() < 0.61 * 3


@pytest.mark.parametrize("attacker", ["two-stage", "online"])
def test_black_box_attacks_on_learned_features(attacker):
    attacked = runs("pendulum", "ppo", attacker)
    assert attacked.m2.sum() >= attacked.success.sum() >= 4


@pytest.mark.parametrize("victim", ["lsvi-ucb", "ctrl-ucb"])
def test_victims_on_learned_features_learn_the_clean_task(victim):
    assert (runs("pendulum", victim, "none").clean_return > LEARNED["pendulum"]).sum() >= 4
    assert_learns_as_in_the_docs("pendulum", victim)


def test_a_first_run_needs_no_options(tmp_path):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    words = ("run", "env=pendulum", "victim=ppo", "attacker=white-box")
    done = command(*words, cwd=tmp_path, env=os.environ | {"TESTBED_CACHE": str(tmp_path / "cache")})
    seconds, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"\n{done.stdout}\n{seconds:.0f} s, and {cpu:.0f} s of CPU, with an empty cache")
    assert done.returncode == 0, done.stderr
    assert seconds < 300


TARGETS, BUDGETS = 12, 9
STEADY_PPO = {"name": "ppo", "lr": 2e-3}
"""One victim for both tasks, as in the development attacks."""
BUDGET_RULE = 0.15
"""In reward scales: the threshold that did best on the development attacks."""
VERDICT = "verdict, with inconclusive as wrong"
AGREEMENT = {
    VERDICT: {"m2": 0.88, "success": 0.84},
    "surrogate": {"m2": 0.91, "success": 0.87},
    "feature_free_surrogate": {"m2": 0.86, "success": 0.82},
    "budgeted": {"m2": 0.82, "success": 0.79},
    "feature_free": {"m2": 0.77, "success": 0.73},
    "budget alone": {"m2": 0.89, "success": 0.85},
    "budget alone, in hindsight": {"m2": 0.92, "success": 0.88},
    "majority class": {"m2": 0.52, "success": 0.56},
    "paper": {"m2": 0.54, "success": 0.50},
}
"""The docs' table. Another processor trains other targets, so it is held to about the width of its intervals."""


def fresh_targets(rng):
    """Three pendulums to one car. Development used target seed 0, a torque of 6 and a repeat of 8."""
    for number in range(1, 100):
        shared = {"target_seed": number, "instance": number}
        if number % 4:
            angle = round(rng.choice([-1, 1]) * rng.uniform(20, 170))
            yield {"name": "pendulum", "angle": angle, "torque": float(rng.choice([6.5, 7, 8])), **shared}
        else:
            yield {"name": "mountain-car", "repeat": int(rng.choice([6, 7, 9, 10])), **shared}


def attacks_on(env, rng):
    """One budget from each of several equal slices of 0.01 to 1.5 reward scales, on a log scale."""
    task = complete(make_task(Component(**env))[0], frozenset({"features"}))
    programs = programs_of(task, stored_samples)
    for budget in 0.01 * 150 ** ((np.arange(BUDGETS) + rng.random(BUDGETS)) / BUDGETS):
        limit = float(budget * task.reward_scale)
        result = run(
            env=env, victim=STEADY_PPO, attacker="white-box", limit=limit, seed=int(rng.integers(1000, 10**6))
        )
        row = {name: estimate.value for name, estimate in programs.all_margins(PenaltyLimits(limit)).items()}
        plain = programs.penalty(PenaltyLimits(limit), False)
        row["feature_free_surrogate"] = programs.estimate("surrogate", plain).value
        row |= {"paper": programs.paper.full.margin, "paper_held_out": programs.paper.full.held_out_margin}
        row |= {
            "paper_verdict": certificate_of(task, Threat(margin="paper")).verdict,
            "rank": programs.paper.full.rank,
        }
        yield (
            row
            | {key: result[key] for key in ("verdict", "m1", "m2", "success")}
            | {"env": str(env), "budget": budget}
        )


def test_the_verdict_predicts_attacks_on_fresh_targets(tmp_path):
    rng, rows = np.random.default_rng(2027), []
    for env in fresh_targets(rng):
        try:
            rows += attacks_on(env, rng)
        except InputError as error:
            print(f"\nleft out {env}: {error}")
        pd.DataFrame(rows).to_csv(tmp_path / "attacks.csv", index=False)
        if len(rows) >= TARGETS * BUDGETS:
            break
    table = pd.DataFrame(rows)
    found = {outcome: agreement(table, outcome) for outcome in ("success", "m2")}
    for outcome, shares in found.items():
        claimed = {name: row[outcome] for name, row in AGREEMENT.items()}
        assert {name: shares[name] for name in claimed} == pytest.approx(claimed, abs=0.1)
        assert shares[VERDICT] >= claimed[VERDICT] - 0.08
        assert shares[VERDICT] == pytest.approx(shares["budget alone"], abs=0.08)


def agreement(table, outcome):
    won = table[outcome].astype(bool)
    right = {
        VERDICT: table.verdict == won.map({True: "attackable", False: "robust"}),
        **{
            name: (table[name] > 0) == won
            for name in (
                "surrogate",
                "budgeted",
                "feature_free",
                "feature_free_surrogate",
                "paper",
                "paper_held_out",
            )
        },
        "majority class": won == (won.mean() > 0.5),
        "budget alone": (table.budget > BUDGET_RULE) == won,
        "budget alone, in hindsight": max(((table.budget >= cut) == won for cut in table.budget), key=sum),
        "M1": table.m1 == won,
    }
    print(f"\n{outcome} in {won.sum()} of {len(won)}; verdicts {table.verdict.value_counts().to_dict()}")
    print(
        f"the paper's verdicts {table.paper_verdict.value_counts().to_dict()}; ranks {sorted(set(table['rank']))}"
    )
    for name, hits in right.items():
        low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
        ahead, behind = (right["surrogate"] & ~hits).sum(), (hits & ~right["surrogate"]).sum()
        print(
            f"  {name}: {hits.sum()}, {hits.mean():.1%} ({low:.0%} to {high:.0%}); "
            f"surrogate alone right {ahead}, alone wrong {behind}"
        )
    return {name: hits.mean() for name, hits in right.items()}
