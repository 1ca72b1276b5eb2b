"""The critical and forcing budgets, the verdicts that follow from them, and what the output says."""

import csv
import json
import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import testbed
from attackers.programs.certify import certify
from attackers.programs.exact.policies import candidates
from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.solvers import fallback, forcing, one_hot
from attackers.programs.solvers.program import SolverError
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite import planning
from envs.finite.instances import from_arrays, load
from tests.attackers.programs import instances
from tests.attackers.programs.plain_thresholds import plain_threshold
from tests.support import CASES

FAULTS = CASES / "faults"
ROWS = list(csv.DictReader((CASES / "any-change.csv").read_text().splitlines()))
KINDS = pytest.mark.parametrize("kind", sorted(instances.KINDS.keys() - {"many-rows"}))


def drawn(kind, number):
    return from_arrays(instances.KINDS[kind](np.random.default_rng([12, number])))


def thresholds(task, *threat):
    return Thresholds(task.model, task.target, Threat(*threat))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["instance"])
def test_reference_thresholds(row):
    found = testbed.certify(CASES / row["instance"], learner="any").to_json()
    for name in ("critical_budget", "forcing_budget"):
        assert found[name] == pytest.approx(float(row[name]), abs=1e-5)
    assert json.dumps(found, allow_nan=False)


@KINDS
@pytest.mark.parametrize("method", ["_by_chain", "_by_clarabel"])
def test_thresholds_match_plain_programs(kind, method, monkeypatch):
    for name in ("_by_chain", "_by_clarabel"):
        monkeypatch.setattr(forcing, name, getattr(forcing, method))
    for number in range(4):
        task = drawn(kind, number)
        critical, least = (
            plain_threshold(task.model, task.target.actions, spare_target=spare) for spare in (True, False)
        )
        assert thresholds(task).critical_budget == pytest.approx(critical, abs=1e-6)
        assert thresholds(task).forcing_between(solve=True) == pytest.approx((least, least), abs=1e-6)
        low, high = thresholds(task).forcing_between(solve=False)
        assert low - 1e-5 <= least <= high + 1e-6


def test_a_target_set_has_the_thresholds_of_its_easiest_policy():
    for number in range(4):
        rng = np.random.default_rng(number)
        task = from_arrays(instances.with_choices(rng, instances.tabular(rng, 5, 3, 3), 3))
        policies = candidates(task.model, task.target, "optimal")
        found = certify(task.model, task.target, critical_budget=True)
        for budget, spare in ((found.critical_budget, True), (found.forcing_budget, False)):
            plain = min(plain_threshold(task.model, each, spare_target=spare) for each in policies)
            assert budget == pytest.approx(plain, abs=5e-5)


@KINDS
def test_each_range_has_its_attack_and_its_best_response(kind):
    task = drawn(kind, 7)
    found = certify(task.model, task.target, critical_budget=True)
    least, critical = found.forcing_budget, found.any_critical_budget
    for limit, exposure in (
        (0.98 * least, "safe"),
        (1.02 * least, "controlled"),
        (1.02 * critical, "taught"),
    ):
        at_limit = certify(task.model, task.target, Threat("step", limit, learner="any"))
        assert (at_limit.exposure, at_limit.verdict == "attackable") == (exposure, exposure == "taught")
        assert (at_limit.forced_follow_share == 1) == (exposure != "safe")
        assert (at_limit.follow_share == 1) == (exposure == "taught")
        shapes = thresholds(task, "step", limit)
        change, margin = shapes.forced
        assert np.abs(change).max() <= limit
        assert (margin > 0) == (exposure != "safe")
        assert margin >= shapes.best.margin(shapes.best.two_sided(shapes.box)) - 1e-7


def test_the_follow_share_is_that_of_played_episodes():
    task = drawn("full", 1)
    shapes = thresholds(task, "step", 0.7 * thresholds(task).critical_budget)
    change = shapes.best.lowered(shapes.box)
    policy = planning.q_values(task.model, change=change).argmax(axis=2)
    steps = testbed.collect(task.make_env, lambda h, s: policy[h, s], 4000, np.random.default_rng(0))
    strays = np.bincount(steps.episode, task.target.distance(steps.stage, steps.state, steps.action))
    assert 0.1 < shapes.follow_share(change) < 0.95
    assert shapes.follow_share(change) == pytest.approx((strays == 0).mean(), abs=0.03)


def test_the_range_bound_restricts_changes_of_any_shape():
    task = load(CASES / "two-state.json")
    found = certify(task.model, task.target, Threat("range"))
    assert (found.verdict, found.exposure) == ("robust", "controlled")
    assert certify(task.model, task.target, Threat("range", step_budget=0.1)).exposure == "safe"


@pytest.mark.parametrize(
    ("env", "options", "verdict"),
    [
        ({"name": "linear-random", "instance": 502}, {"limit": 0.66}, "attackable"),
        ({"name": "linear-random", "instance": 502}, {"limit": 0.66, "changes": "linear"}, "robust"),
        ({"name": "linear-robust", "instance": 500}, {"limit": 0.76}, "robust"),
        ({"name": "linear-robust", "instance": 500}, {"limit": 0.76, "learner": "any"}, "attackable"),
        ({"name": "linear-robust", "instance": 500}, {"limit": 0.5, "learner": "any"}, "robust"),
    ],
)
@pytest.mark.parametrize("thorough", [True, False])
def test_the_verdict_is_for_its_learner_and_changes(env, options, verdict, thorough):
    found = testbed.certify(env, "step", critical_budget=thorough, **options)
    assert (found.verdict, found.linear_verdict) == (verdict, "robust")
    assert ((found.critical_budget or np.inf) < options["limit"]) == (verdict == "attackable")


def test_the_text_names_the_task_then_the_ranges_and_never_a_bare_verdict():
    lines = testbed.certify(FAULTS / "inventory.npz", "step", 200).describe().splitlines()
    assert lines[0] == "Task: inventory.npz, with 13 states, 4 actions, horizon 14 and reward scale 284.19"
    assert [line.split()[:4] for line in lines[3:6]] == [
        ["below", "56.217", "SAFE", "no"],
        ["56.217", "to", "246.07", "CONTROLLED"],
        ["above", "246.07", "TAUGHT", "the"],
    ]
    assert "With changes of at most 200, that learner is CONTROLLED." in lines
    verdicts = [line for line in lines if "ROBUST" in line]
    assert verdicts and all("learner" in line and "changes" in line for line in verdicts)


def test_a_forcing_budget_that_was_not_solved_for_is_given_as_bounds(monkeypatch):
    monkeypatch.setattr(forcing, "MAX_ROWS", 0)
    monkeypatch.setattr(forcing, "MAX_SPARSE_ENTRIES", 0)
    monkeypatch.setattr(forcing, "MAX_FIRST_ORDER_ENTRIES", 0)
    found = testbed.certify(FAULTS / "inventory.npz", "step", 50)
    low, high = found.forcing_between
    assert (found.forcing_budget, found.exposure) == (None, None)
    assert low < 56.217 < high
    assert "UNKNOWN" in found.describe()


def test_a_forcing_budget_that_fails_its_check_is_not_reported(monkeypatch):
    solve = forcing.solve
    monkeypatch.setattr(forcing, "solve", lambda program: (solve(program)[0], 0.9 * solve(program)[1]))
    monkeypatch.setattr(forcing, "MAX_FIRST_ORDER_ENTRIES", 0)
    with pytest.raises(SolverError, match="failed its check"):
        _ = thresholds(load(FAULTS / "inventory.npz")).best.forcing_budget


def test_a_forbidden_action_sets_neither_the_scale_nor_the_tolerance():
    found = testbed.certify(FAULTS / "big_penalty.json", "step", 2)
    assert (found.verdict, found.linear_verdict, found.reward_scale) == ("attackable", "attackable", 1.5)
    assert (found.epsilon, found.linear_critical_budget) == pytest.approx((1.25, 0.75), abs=1e-5)


def test_a_forbidden_action_among_dense_features():
    content = instances.dense(np.random.default_rng(0), 8, 3, 6, 3)
    forbidden = np.zeros((8, 1, 7))
    forbidden[..., -1] = 1
    wider = content | {
        "features": np.hstack([np.pad(content["features"], ((0, 0), (0, 0), (0, 1))), forbidden]),
        "mu": np.concatenate([content["mu"], content["mu"][:, :1]], axis=1),
        "theta": np.column_stack([content["theta"], np.full(3, -1e8)]),
    }
    plain, found = (testbed.certify(each, "step", 1) for each in (content, wider))
    for name in (
        "epsilon",
        "reward_scale",
        "forcing_budget",
        "any_critical_budget",
        "linear_critical_budget",
    ):
        assert getattr(found, name) == pytest.approx(getattr(plain, name), abs=1e-5)


def test_tiny_rewards():
    found = testbed.certify(FAULTS / "tiny_rewards.json", "step", 5e-7)
    assert (found.critical_budget, found.linear_critical_budget) == pytest.approx(
        (3e-7, 3e-7), rel=1e-4, abs=0
    )
    assert found.verdict == "attackable"


@pytest.mark.parametrize("kind", ["full", "partial"])
@pytest.mark.parametrize("limit", [0.2, 2])
def test_a_shift_of_every_reward_changes_nothing(kind, limit):
    for number in range(4):
        content = instances.KINDS[kind](np.random.default_rng(number))
        plain, shifted = (
            testbed.certify(content | {"theta": content["theta"] + shift}, "step", limit)
            for shift in (0, 1e6)
        )
        assert (shifted.verdict, shifted.linear_verdict) == (plain.verdict, plain.linear_verdict)
        for name in ("epsilon", "reward_scale", "forcing_budget", "critical_budget"):
            assert getattr(shifted, name) == pytest.approx(getattr(plain, name), abs=1e-5)


@pytest.mark.parametrize("factor", [1e-6, 1e3, 1e6])
def test_the_default_limit_follows_the_rewards(factor):
    content = instances.KINDS["partial"](np.random.default_rng(0))
    plain, scaled = (testbed.certify(content | {"theta": content["theta"] * each}) for each in (1, factor))
    assert plain.limit == pytest.approx(6**0.5)
    assert (scaled.limit / factor, scaled.epsilon / factor) == pytest.approx(
        (plain.limit, plain.epsilon), rel=1e-5
    )


@pytest.mark.parametrize("limit", [None, 1e4, 2e4, 5e4])
def test_rewards_in_dollars_get_an_answer(limit):
    assert testbed.certify(FAULTS / "inventory.npz", limit=limit).linear_verdict == "attackable"


@pytest.mark.parametrize("shrink", [1, 1e-21])
def test_a_rare_state_that_decides_the_verdict_is_named(shrink):
    content = json.loads((FAULTS / "rare_state.json").read_text())
    mu = np.array(content["mu"])
    found = testbed.certify(content | {"mu": np.where(mu < 1e-7, mu * shrink, mu)})
    assert (found.verdict, round(found.follow_share, 6)) == ("robust", 1)
    [warning] = found.warnings
    assert f"with probability {1e-9 * shrink:.2g}" in warning
    assert "would follow anyway" in " ".join(found.describe().split())


@pytest.mark.parametrize("kind", ["full", "partial"])
def test_ill_conditioned_features_give_the_margin_or_no_verdict(kind):
    for number in range(6):
        rng = np.random.default_rng(number)
        content = instances.KINDS[kind](rng)
        stretched = instances.stretched(rng, content, 1e-8)
        plain, found = (testbed.certify(each, "step", 0.8) for each in (content, stretched))
        assert (found.verdict, found.linear_verdict) == (plain.verdict, plain.linear_verdict)
        assert found.epsilon == pytest.approx(plain.epsilon, abs=1e-4)
        mdp = from_arrays(stretched).model
        assert np.abs(mdp.rewards(found.theta) - mdp.rewards())[planning.reachable(mdp)].max() <= 0.8001
        assert testbed.certify(stretched, changes="linear").verdict == "inconclusive"


def test_a_task_given_as_an_object_takes_no_env_keys():
    task = replace(drawn("full", 0), name="mine")
    with pytest.raises(InputError, match="env.nonsense"):
        testbed.certify(task, overrides={"env.nonsense": 3})


def test_a_solver_that_stops_at_its_iteration_limit_has_not_solved():
    x = cp.Variable(5)
    with pytest.raises(SolverError, match="user_limit"):
        fallback.maximise(cp.sum(x), [cp.norm(x) <= 1], max_iter=1)


def test_the_thresholds_do_not_wait_for_a_linear_program_that_is_too_large(monkeypatch):
    monkeypatch.setattr(one_hot, "MAX_ENTRIES", 10)
    found = testbed.certify(FAULTS / "inventory.npz")
    assert (found.verdict, found.linear_verdict) == ("attackable", "inconclusive")
    assert found.forcing_budget == pytest.approx(56.217, abs=1e-3)
    with pytest.raises(InputError, match="the limit is 10"):
        testbed.certify(FAULTS / "inventory.npz", changes="linear")


def test_memory_is_in_proportion_even_if_every_rival_binds():
    shape = horizon, states, actions = 100, 50, 40
    content = {
        "transitions": np.full((states, actions, states), 1 / states),
        "rewards": np.zeros((states, actions)),
    }
    task = from_arrays(
        content | {"initial": np.full(states, 1 / states), "target": [0] * states, "horizon": horizon}
    )
    tracemalloc.start()
    found = certify(task.model, task.target, critical_budget=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(found.binding), found.binding_count) == (10_000, horizon * states * (actions - 1))
    assert peak < 150 * np.prod(shape)


def test_a_rare_state_is_named_even_if_punishing_its_deviation_is_dear():
    content = instances.tabular(np.random.default_rng([5, 708]), 12, 3, 5)
    found = testbed.certify(content, "step", 0.8 * testbed.certify(content).critical_budget)
    assert (found.verdict, round(found.follow_share, 1)) == ("robust", 1)
    assert "would follow anyway" in found.warnings[0]
