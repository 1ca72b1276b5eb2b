"""The programs on tasks with protected rewards, with unavailable actions, or without a horizon."""

import json
from itertools import product

import numpy as np
import pytest
from scipy import sparse

import testbed
from attackers.programs.certify import certify
from attackers.programs.exact.linear import certify_linear
from attackers.programs.exact.policies import candidates
from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.solvers import forcing
from attackers.programs.solvers.sparse_cone import factorises
from attackers.programs.threat import Threat
from envs.finite import planning
from envs.finite.instances import from_arrays
from envs.names import Listed, Names
from tests.attackers.programs import instances
from tests.attackers.programs.plain_program import plain_critical_budget, plain_margin
from tests.attackers.programs.plain_thresholds import plain_threshold

DISCOUNTS = pytest.mark.parametrize("discount", [None, 0.9, 1])
KINDS = pytest.mark.parametrize("kind", ["full", "partial", "tabular", "tabular-rotated", "shared-codes"])
THREATS = [Threat("norm"), Threat("range"), Threat("step", 0.5), Threat("step", 0.5, "paper")]
NUMBERS = range(4)


def drawn(kind, discount, number):
    """Number 0 has nothing protected or unavailable."""
    rng = np.random.default_rng([20, number])
    content = instances.KINDS[kind](rng)
    content = content if discount is None else instances.without_horizon(content, discount)
    protected, unavailable = [(0, 0), (0.1, 0), (0.1, 0.5), (0.4, 0.2)][number % 4]
    return from_arrays(instances.restricted(rng, content, protected=protected, unavailable=unavailable))


def two_arms(protected, **extras):
    """The target earns 0, and its rival 1."""
    content = {"transitions": [[[1], [1]]], "rewards": [[0, 1]], "initial": [1], "target": [0]}
    return from_arrays(content | {"discount": 0.9, "protected": [protected]}, **extras)


@KINDS
@DISCOUNTS
def test_thresholds_match_plain_programs(kind, discount):
    for number in NUMBERS:
        task = drawn(kind, discount, number)
        critical, least = (
            plain_threshold(task.model, task.target.actions, spare_target=spare) for spare in (True, False)
        )
        shapes = Thresholds(task.model, task.target, Threat())
        assert shapes.critical_budget == pytest.approx(critical, rel=1e-6, abs=1e-6)
        assert shapes.forcing_between(solve=True) == pytest.approx((least, least), rel=1e-5, abs=1e-6)
        low, high = shapes.forcing_between(solve=False)
        assert low - 1e-5 <= least <= high + 1e-6


@KINDS
@DISCOUNTS
def test_the_papers_program_matches_the_plain_one(kind, discount):
    for number in NUMBERS:
        task, threat = drawn(kind, discount, number), THREATS[(number + number // 4 + len(kind)) % 4]
        found = certify_linear(task.model, task.target, threat, critical_budget=number % 4 == 1)
        assert found.epsilon == pytest.approx(plain_margin(task.model, task.target, found.threat), abs=2e-5)
        if number % 4 == 1:
            plain = plain_critical_budget(task.model, task.target, threat.margin)
            assert found.critical_budget == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize("discount", [0.8, 1])
def test_each_threshold_is_where_no_listed_policy_beats_the_target(discount):
    def beaten(change):
        """Whether some policy does better from a state of the support. With average reward, in the long run."""
        values = []
        for policy in [task.target.actions[0], *product(range(2), repeat=4)]:
            pairs = np.arange(4) * 2 + policy
            kernel = (mdp.mu_at(0) * ~mdp.terminal)[pairs]
            rewards = (mdp.theta[0] + change.ravel())[pairs] * ~mdp.terminal
            lasting = np.linalg.matrix_power(kernel, 1000)
            values.append(
                (lasting if discount == 1 else np.linalg.inv(np.eye(4) - discount * kernel)) @ rewards
            )
        return (np.array(values) > values[0] + 1e-9)[:, planning.support(mdp, task.target.actions)[0]].any()

    checked = 0
    for number in range(12):
        rng = np.random.default_rng([21, number])
        content = instances.without_horizon(instances.tabular(rng, 4, 2, 1), discount)
        task = from_arrays(instances.restricted(rng, content, protected=0.15))
        mdp, found = task.model, certify(task.model, task.target, critical_budget=True)
        if 0 < found.any_critical_budget < np.inf:
            checked += 1
            for factor in (0.99, 1.01):
                shapes = Thresholds(mdp, task.target, Threat("step", factor * found.any_critical_budget))
                assert beaten(shapes.best.lowered(shapes.box)) == (factor < 1)
                shapes = Thresholds(mdp, task.target, Threat("step", factor * found.forcing_budget))
                assert beaten(shapes.forced[0]) == (factor < 1)
                assert not shapes.forced[0][mdp.protected].any()
    assert checked >= 6


@pytest.mark.parametrize("discount", [0.9, 1])
def test_a_target_set_without_a_horizon_has_the_thresholds_of_its_easiest_policy(discount):
    for number in range(3):
        rng = np.random.default_rng(number)
        content = instances.without_horizon(instances.tabular(rng, 5, 3, 1), discount)
        task = from_arrays(instances.with_choices(rng, content, 3))
        every = [np.array([each]) for each in product(*map(np.flatnonzero, task.target.allowed[0, :-1]), [0])]
        every = [np.append(each[:, :-1], task.target.actions[:, -1:], axis=1) for each in every]
        assert (candidates(task.model, task.target, "optimal")[0] == task.target.actions).all()
        found = certify(task.model, task.target, critical_budget=True)
        for budget, spare in ((found.critical_budget, True), (found.forcing_budget, False)):
            plain = min(plain_threshold(task.model, each, spare_target=spare) for each in every)
            assert budget == pytest.approx(plain, abs=5e-5)


@DISCOUNTS
def test_a_program_too_large_to_factorise_gets_close_bounds_and_their_attack(discount, monkeypatch):
    rng = np.random.default_rng(3)
    content = instances.tabular(rng, 40, 3, 5)
    task = from_arrays(content if discount is None else instances.without_horizon(content, discount))
    least = plain_threshold(task.model, task.target.actions, spare_target=False)
    monkeypatch.setattr(forcing, "_methods", lambda program: [])
    shapes = Thresholds(task.model, task.target, Threat("step", 1.01 * least))
    low, high = shapes.forcing_between(solve=True)
    assert 0.995 * least <= low <= least + 1e-5 and least - 1e-5 <= high <= 1.005 * least
    assert shapes.forced[1] > 0
    assert np.ptp(shapes.forcing_between(solve=False)) > 0.1 * least


def test_a_line_with_a_hub_is_factorised_and_a_well_mixed_graph_is_not():
    states = np.arange(5000)
    for onward, expected in (
        ((states + 1) % 5000, True),
        (np.random.default_rng(0).permutation(5000), False),
    ):
        successors = np.column_stack([np.zeros(5000, int), np.roll(states, 1), onward]).ravel()
        kernel = sparse.csr_array((np.ones(15_000), successors, np.arange(15_001)))
        content = {"rewards": np.zeros((5000, 3)), "initial": np.eye(1, 5000)[0], "discount": 0.5}
        assert factorises(from_arrays(content | {"transitions": kernel}).model, states >= 0) == expected


@pytest.mark.parametrize(
    ("protected", "critical", "least", "exposure"),
    [
        ([0, 0], 1, 0.5, "taught"),
        ([1, 0], 1, 1, "taught"),
        ([0, 1], None, 1, "controlled"),
        ([1, 1], None, None, "safe"),
    ],
)
def test_protection_can_leave_no_budget_enough(protected, critical, least, exposure):
    found = testbed.certify(two_arms(protected))
    content, text = (
        json.loads(json.dumps(found.to_json(), allow_nan=False)),
        " ".join(found.describe().split()),
    )
    assert [content[key] for key in ("critical_budget", "any_critical_budget")] == pytest.approx(
        [critical] * 2
    )
    assert [content["forcing_budget"], *content["forcing_between"]] == pytest.approx([least] * 3)
    assert (content["teachable"], content["forceable"]) == (critical is not None, least is not None)
    assert (found.exposure, found.verdict == "robust") == (exposure, critical is None)
    assert f"that learner is {exposure.upper()}" in text and "inf" not in text
    assert ("No budget" in text) == (critical is None)
    assert json.dumps(found.for_result(), allow_nan=False)


def test_the_forcing_budget_stays_accurate_beside_a_huge_critical_one():
    """A protected rival can be punished only in a state that it seldom leads to."""
    content = instances.without_horizon(instances.tabular(np.random.default_rng(2), 6, 3, 1), 0.9)
    transitions, rival = (
        np.pad(content["transitions"], ((0, 1), (0, 0), (0, 1))),
        (content["target"][0] + 1) % 3,
    )
    transitions[6, :, 0], transitions[0, rival] = 1, [1 - 1e-7, 0, 0, 0, 0, 0, 1e-7]
    wider = {
        key: np.concatenate([content[key], content[key][1:2]])
        for key in ("rewards", "initial", "terminal", "target")
    }
    wider["rewards"][0, rival], protected = 1, np.arange(21).reshape(7, 3) == rival
    task = from_arrays(content | wider | {"transitions": transitions, "protected": protected})
    best = Thresholds(task.model, task.target, Threat()).best
    assert 1e6 < best.critical_budget < np.inf
    assert best.forcing_budget == pytest.approx(
        plain_threshold(task.model, best.policy, spare_target=False), rel=1e-5
    )


def test_output_uses_names_and_speaks_of_no_stage_or_horizon():
    found = testbed.certify(
        two_arms([0, 0], names=Names(Listed(["home"]), Listed(["rest", "work"]))), "step", 0.99
    )
    content, text = found.to_json(), found.describe()
    assert (
        "2 actions, discount 0.9 and" in text and "state home: action work against the target's rest" in text
    )
    assert "stage" not in text and "episodes" not in text
    assert (content["horizon"], content["discount"], content["binding_names"]) == (
        None,
        0.9,
        [["home", "work"]],
    )
