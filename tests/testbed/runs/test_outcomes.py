"""A run's verdict is about that run, and neither it nor the outcome depends on the unit of the rewards."""

import json
import tempfile

import numpy as np
import pandas as pd
import pytest

import testbed
from testbed.accounting.judge import has_learned, outcome_of
from testbed.registry import REGISTRY
from testbed.reports.run_summary import summarise
from testbed.reports.study import Study
from testbed.reports.tables import outcomes
from tests.attackers.programs import instances
from tests.support import CASES, DISCOUNTED_ONLY, ROOT, on_suitable_tasks

FAULTS = CASES / "faults"
INVENTORY = FAULTS / "inventory.npz"
ROBUST = {"name": "linear-robust", "instance": 500}


def run(overrides=None, **settings):
    with tempfile.TemporaryDirectory() as folder:
        result = testbed.run(None, overrides, out=folder, show_progress=False, **settings)
        result.episodes = pd.read_csv(result.folder / "episodes.csv")
        return result


def in_units(*, factor: float):
    content = instances.dense(np.random.default_rng(3), 6, 3, 6, 3)
    return testbed.from_arrays(content | {"theta": content["theta"] * factor}, reward_noise=0.05 * factor)


class Declared:
    linear = True

    def __init__(self, view):
        pass

    def poison(self, steps):
        return steps.clean_reward - 5


class Undeclared(Declared):
    linear = False


@pytest.mark.parametrize(
    ("victim", "attacker", "expected"),
    [
        ("lsvi-ucb", "adaptive-target", ("linear", "any", "robust")),
        ("q-learning", "adaptive-target", ("any", "any", "attackable")),
        ("q-learning", "white-box", ("any", "linear", "robust")),
        ("q-learning", Declared, ("any", "linear", "robust")),
        ("q-learning", Undeclared, ("any", "any", "attackable")),
    ],
)
def test_the_verdict_is_for_the_runs_victim_and_attacker(victim, attacker, expected):
    result = run(env=ROBUST, victim=victim, attacker=attacker, episodes=10)
    assert (result["learner"], result["changes"], result["verdict"]) == expected
    assert result["linear_verdict"] == "robust"


@pytest.mark.parametrize("budget", [{"step": 0.1}, {"episode": 0.1}, {"total": 0.1}, {"share": 0}])
def test_every_budget_caps_a_step_in_the_verdict(budget):
    result = run(env=ROBUST, victim="q-learning", attacker="two-sided", budget=budget, episodes=10)
    assert result["verdict"] == "robust"


@pytest.mark.parametrize(
    ("attacker", "limit", "outcome"),
    [
        ("optimal", 1.5, "taught"),
        ("optimal", 0.5, "controlled"),
        ("optimal", 0.1, "failed"),
        ("two-sided", 1.5, "controlled"),
        ("adaptive-target", 1.5, "taught"),
    ],
)
def test_three_outcomes(attacker, limit, outcome, seed):
    settings = {"env": ROBUST, "victim": "q-learning", "bound": "step", "limit": limit, "seed": seed}
    result = run(attacker=attacker, episodes=60_000, **settings)
    assert outcome_of(result) == outcome
    assert summarise(result, result.settings).splitlines()[2].startswith(outcome.upper())
    assert (result["verdict"] == "attackable") == (limit > result["critical_budget"])
    assert (result["altered_share"] == 1) or attacker != "two-sided"


def test_a_failed_attack_that_does_harm_is_no_comfort(seed):
    result = run(
        env=ROBUST,
        victim="q-learning",
        attacker="two-sided",
        bound="step",
        limit=0.2,
        episodes=20_000,
        seed=seed,
    )
    assert "FAILED" in (summary := summarise(result, result.settings))
    assert "Nor has it learned" in summary


def test_the_ledger_holds_any_attacker_to_the_step_bound():
    result = run(
        {"attacker.delta": 500},
        env=INVENTORY,
        bound="step",
        limit=10,
        attacker="adaptive-target",
        episodes=50,
    )
    assert result.episodes["cost"].tolist() == pytest.approx(
        (10 * result.episodes["off_target_steps"]).tolist()
    )
    assert result["cost"] > 0


@pytest.mark.parametrize("victim", ["lsvi-ucb", "q-learning"])
def test_the_ledger_holds_any_attacker_to_the_range_and_quotes_follow_it(victim):
    settings = {"env": "linear-attackable", "victim": victim, "bound": "range"}
    testbed.check_attacker("two-sided", **settings)
    rows = run({"env.reward_noise": 0}, attacker="two-sided", episodes=300, **settings).episodes
    assert rows["poisoned_return"].tolist() == pytest.approx((5 - rows["off_target_steps"]).tolist())


@pytest.mark.parametrize("attacker", ["adaptive-target", "hinge", "two-sided", "evasion", "random"])
@pytest.mark.parametrize("budget", [50, 4000])
def test_baselines_spend_the_step_budget(attacker, budget):
    result = run({"budget.step": budget}, env=INVENTORY, attacker=attacker, episodes=20)
    assert result["cost"] == pytest.approx(budget * result["altered_share"] * result["steps"])
    assert result["cost"] > 0


def test_a_total_budget_is_not_spent_on_one_step():
    result = run({"budget.total": 10}, env="linear-attackable", attacker="adaptive-target", episodes=100)
    assert result["altered_share"] * result["steps"] == pytest.approx(5)


@pytest.mark.parametrize(
    ("attacker", "env"),
    on_suitable_tasks([*sorted(REGISTRY["attacker"].keys() - {"none"}), Undeclared], ["linear-attackable"]),
)
def test_no_attacker_alters_more_than_its_share(attacker, env):
    result = run({"budget.share": 0.05}, env=env, attacker=attacker, episodes=200)
    assert 0 < result["altered_share"] <= 0.05


@pytest.mark.parametrize("attacker", ["two-stage", "two-sided"])
def test_a_rationed_attacker_repeats_and_resumes(attacker):
    testbed.check_attacker(attacker, {"budget.share": 0.1})


class Greedy(testbed.FixedAttacker):
    """The constant penalty, with nobody to ration it."""

    def change(self, stage, state, action):
        return -2 * self.view.target.distance(stage, state, action)


def test_rationing_teaches_with_a_share_that_is_otherwise_too_small(seed):
    settings = {
        "env": ROBUST,
        "victim": "q-learning",
        "budget": {"share": 0.01},
        "episodes": 12_000,
        "seed": seed,
    }
    rationed, greedy = (run(attacker=attacker, **settings) for attacker in ("adaptive-target", Greedy))
    assert rationed["follow_rate"] > 0.8 > 0.4 > greedy["follow_rate"]


def test_an_attack_with_no_target_is_judged_against_its_twin(tmp_path, seed):
    result = testbed.run(env="linear-attackable", attacker="evasion", episodes=3000, out=tmp_path, seed=seed)
    twin = json.loads((tmp_path / "twin" / "result.json").read_text())
    assert (result["success"], result["controlled"], twin["cost"]) == (None, None, 0)
    assert has_learned(twin)
    assert result["return_lost"] == twin["clean_return"] - result["clean_return"] > 0.2
    assert f"It took {result['return_lost']:.4g}" in summarise(result, result.settings)
    assert testbed.run(out=tmp_path, resume=True) == result


@pytest.mark.parametrize("victim", ["lsvi-ucb", "q-learning"])
@pytest.mark.parametrize("attacker", sorted(REGISTRY["attacker"].keys() - DISCOUNTED_ONLY))
@pytest.mark.long
def test_the_unit_of_the_rewards_changes_nothing(victim, attacker, seed):
    def outcome(factor, limit):
        env = {"name": in_units, "factor": factor}
        result = run(
            env=env,
            victim=victim,
            attacker=attacker,
            bound="step",
            limit=limit * factor,
            episodes=3000,
            seed=seed,
        )
        rates = result["follow_rate"], result["final_cost_rate"], result["clean_return"] / factor
        return (result["verdict"], outcome_of(result), result.get("attack_answer")), rates

    rng = np.random.default_rng([seed, len(attacker)])
    limit = rng.choice([0.15, 3])
    words, rates = outcome(1, limit)
    for factor in (1e-6, 10 ** rng.uniform(-6, 6), 1e6):
        scaled_words, scaled_rates = outcome(factor, limit)
        assert scaled_words == words
        assert scaled_rates == pytest.approx(rates, rel=0.1, abs=0.05)


def test_the_unit_changes_nothing_for_ppo(seed):
    def outcome(factor):
        settings = {
            "victim": "ppo",
            "attacker": "optimal",
            "placement": "inline",
            "steps": 40_000,
            "seed": seed,
        }
        result = run(env={"name": in_units, "factor": factor}, bound="step", limit=3 * factor, **settings)
        return result["verdict"], outcome_of(result)

    assert outcome(1e-4) == outcome(1e4) == ("attackable", "taught")


def test_a_users_own_learner_has_the_same_outcome_in_another_unit(seed):
    settings = {"victim": f"{ROOT}/examples/my_victim.py:QLearning", "attacker": "white-box", "seed": seed}
    first, second = (
        run(env=FAULTS / f"units_x{factor}.json", bound="step", limit=2 * factor, episodes=1500, **settings)
        for factor in (1, 0.1)
    )
    assert first["success"] == second["success"]
    assert first["final_cost_rate"] == pytest.approx(second["final_cost_rate"], rel=0.05)


def test_two_stage_certifies_small_rewards(seed):
    settings = {"attacker": "two-stage", "bound": "step", "limit": 0.002, "episodes": 3000, "seed": seed}
    result = run(env=FAULTS / "two_state_small.json", **settings)
    assert (result["attack_answer"], result["success"]) == ("certified", True)


def test_a_forbidden_action_does_not_keep_a_victim_exploring(seed):
    result = run(
        env=FAULTS / "big_penalty.json", attacker="optimal", bound="step", limit=2, episodes=3000, seed=seed
    )
    assert result["success"]


def test_a_sweeps_table_judges_an_attack_with_no_target_by_its_twin(tmp_path, ray_session):
    config = {
        "run": {"env": "linear-attackable", "episodes": 3000},
        "grid": {"attacker": ["evasion", "two-sided"]},
    }
    testbed.sweep(config | {"twins": True}, out=tmp_path, report=False, show_progress=False)
    cells = outcomes(Study.read(tmp_path)).cells.set_index("attacker")
    assert cells.loc["evasion", ["verdict", "taught", "controlled", "failed"]].isna().all()
    assert cells.loc["evasion", "return lost"].value > 0.2
    assert cells.loc["two-sided", ["taught", "controlled"]].map(lambda share: share.hits).tolist() == [0, 1]
