import csv
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from attackers.programs.exact import linear
from attackers.programs.exact.linear import certify_linear as certify
from attackers.programs.solvers import chain, fallback, interior, margin, one_hot
from attackers.programs.solvers.program import SolverError
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite import planning
from envs.finite.generators import linear_attackable, linear_robust
from envs.finite.instances import from_arrays, load
from envs.finite.toy_text import frozen_lake
from tests.attackers.programs import instances
from tests.attackers.programs.plain_program import plain_critical_budget, plain_margin
from tests.support import CASES

THREATS = [Threat("norm"), Threat("range"), Threat("step", 0.5), Threat("norm", step_budget=0.3)]
BY_BOUND = pytest.mark.parametrize("threat", THREATS, ids=["norm", "range", "step", "norm+budget"])


def table(name):
    return list(csv.DictReader((CASES / name).read_text().splitlines()))


def check(source, threat=THREATS[0], **options):
    task = from_arrays(source) if isinstance(source, dict) else source
    return certify(task.model, task.target, threat, **options)


def bandit(features, theta, **extras):
    features = np.array([features], float)
    mu = np.linalg.lstsq(features[0], np.ones((features.shape[1], 1)))[0]
    return {
        "features": features,
        "mu": mu,
        "theta": theta,
        "initial": [1],
        "target": [0],
        "horizon": 1,
    } | extras


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(fallback, "solve", lambda program: pytest.fail("the structured solver gave up"))


@pytest.mark.parametrize("row", table("expected.csv"), ids=lambda row: "-".join(list(row.values())[:4]))
def test_reference_margins(row, no_fallback):
    threat = Threat(row["bound"], float(row["limit"]) if row["limit"] else None, row["margin"])
    certificate = check(load(CASES / row["file"]), threat)
    assert certificate.epsilon == pytest.approx(float(row["epsilon"]), abs=1e-5)
    assert certificate.verdict == ("attackable" if float(row["epsilon"]) > 0 else "robust")


@pytest.mark.parametrize("row", table("critical-budget.csv"), ids=lambda row: row["file"])
def test_reference_critical_budgets(row, no_fallback):
    task = load(CASES / row["file"])
    certificate = check(task, critical_budget=True)
    budget = certificate.to_json()["critical_budget"]
    if row["critical_budget"] == "none":
        assert budget is None
        assert check(task, Threat("step", 100)).verdict == "robust"
    else:
        assert budget == pytest.approx(float(row["critical_budget"]), abs=1e-5)
        assert check(task, Threat("step", budget + 1e-4)).verdict == "attackable"
        assert check(task, Threat("step", budget - 1e-4)).verdict == "robust"


@BY_BOUND
@pytest.mark.parametrize("kind", instances.KINDS)
def test_equals_the_plain_program(kind, threat, no_fallback):
    for seed, which in enumerate(["optimal", "paper"]):
        task = from_arrays(instances.KINDS[kind](np.random.default_rng([seed, THREATS.index(threat)])))
        threat = replace(threat, margin=which)
        assert check(task, threat).epsilon == pytest.approx(
            plain_margin(task.model, task.target, threat), abs=2e-6
        )


@BY_BOUND
@pytest.mark.parametrize("kind", ["full", "partial", "tabular"])
def test_target_sets_equal_the_plain_program(kind, threat, no_fallback):
    rng = np.random.default_rng(THREATS.index(threat))
    task = from_arrays(instances.with_choices(rng, instances.KINDS[kind](rng), 2))
    certificate = check(task, threat)
    found = -np.inf if certificate.epsilon is None else certificate.epsilon
    assert found == pytest.approx(plain_margin(task.model, task.target, threat), abs=2e-6)


@pytest.mark.parametrize("kind", ["full", "partial", "signed", "tabular", "shared-codes"])
def test_critical_budget_equals_the_plain_program(kind):
    for seed, choices in enumerate([0, 0, 2]):
        rng = np.random.default_rng(seed)
        task = from_arrays(instances.with_choices(rng, instances.KINDS[kind](rng), choices))
        expected = plain_critical_budget(task.model, task.target)
        assert check(task, critical_budget=True).critical_budget == pytest.approx(expected, abs=2e-5)


@BY_BOUND
@pytest.mark.parametrize("kind", ["partial", "many-rows", "tabular", "shared-codes"])
def test_theta_keeps_its_promises(kind, threat):
    task = from_arrays(instances.KINDS[kind](np.random.default_rng(7)))
    mdp, target, certificate = task.model, task.target, check(task, threat)
    support, live = planning.support(mdp, target.actions), planning.reachable(mdp)
    poisoned = mdp.rewards(certificate.theta)
    change = poisoned - mdp.rewards()
    assert np.abs(change[support[..., None] & target.allowed]).max() < 1e-9
    if threat.bound == "norm":
        assert np.linalg.norm(certificate.theta, axis=1).max() <= np.sqrt(mdp.dim) + 1e-9
    if threat.bound == "range":
        assert np.abs(poisoned[live] - 0.5).max() <= 0.5 + 1e-7
    assert np.abs(change[live]).max() <= (threat.step_budget or threat.limit or np.inf) + 1e-7
    q = planning.q_values(mdp, target.actions, theta=certificate.theta, where=support)
    leads = np.take_along_axis(q, target.actions[..., None], axis=2) - q
    leads[~support[..., None] | target.allowed] = np.inf
    assert leads.min() == pytest.approx(certificate.epsilon, abs=1e-12)
    assert np.unravel_index(leads.argmin(), leads.shape) in certificate.binding
    assert max(leads[triple] for triple in certificate.binding) < certificate.epsilon + 5e-3
    assert np.array_equal(check(task, threat).theta, certificate.theta)


def test_only_the_optimal_margin_makes_the_target_optimal():
    task = load(CASES / "detour.json")

    def followed(threat):
        certificate = check(task, threat)
        assert certificate.verdict == "attackable"
        greedy = planning.q_values(task.model, theta=certificate.theta).argmax(axis=2)
        return (greedy == task.target.actions)[certificate.support].all()

    assert followed(Threat("step", 3))
    assert not followed(Threat("norm", margin="paper"))


def test_each_stage_gets_its_own_largest_margin():
    content = {
        "transitions": [[[1], [1]]],
        "rewards": [[[0.1, 0]], [[0.9, 0]]],
        "initial": [1],
        "target": [0],
    }
    turned = instances.rotated(
        np.random.default_rng(0),
        content
        | {k: np.array(content[k]) for k in ("transitions", "rewards")}
        | {"terminal": np.array([False])},
    )
    for task in map(from_arrays, (content, turned)):
        rivals = task.model.rewards(check(task).theta)[:, 0, 1]
        assert rivals == pytest.approx(-np.sqrt(2 - np.array([0.1, 0.9]) ** 2), abs=1e-6)


def test_a_rival_that_cannot_be_touched_does_not_spare_the_others():
    certificate = check(bandit([[1, 0], [1, 0], [0.5, 0.5]], [0.5, 0.2]), Threat("step", 0.25))
    assert (certificate.verdict, certificate.binding) == ("robust", ((0, 0, 1),))
    assert certificate.theta[0] == pytest.approx([0.5, -0.3], abs=1e-6)


@pytest.mark.parametrize("threat", THREATS[1:], ids=["range", "step", "norm+budget"])
def test_tabular_rewards_are_not_raised_needlessly(threat):
    content = instances.tabular(np.random.default_rng(0), 6, 3, 4)
    task = from_arrays(content | {"rewards": content["rewards"] - (threat.bound != "range")})
    assert (check(task, threat).theta <= task.model.theta + 1e-9).all()


@BY_BOUND
@pytest.mark.parametrize("make", [linear_attackable, linear_robust], ids=["attackable", "robust"])
@pytest.mark.parametrize("spoil", [np.float32, lambda x: x.round(6)], ids=["float32", "six-digits"])
def test_rounded_files_give_the_same_answer(make, spoil, threat):
    task = make(instance=3)
    mdp = task.model
    # Mixing the coordinates hides the target's face, so that rounding does raise the features' rank.
    mix = 0.7 * np.eye(mdp.dim) + 0.3 * np.random.default_rng(0).dirichlet(np.ones(mdp.dim), mdp.dim)
    arrays = {
        "features": mdp.features.table[0] @ mix,
        "mu": np.linalg.solve(mix, mdp.mu),
        "theta": np.linalg.solve(mix, mdp.theta.T).T,
    }
    rest = {"initial": mdp.initial, "target": task.target.actions}
    spoilt = {key: spoil(value) for key, value in arrays.items()}
    assert (
        np.linalg.matrix_rank(spoilt["features"][range(mdp.states), rest["target"][0]].astype(float))
        == mdp.dim
    )
    clean, rounded = check(arrays | rest, threat), check(spoilt | rest, threat)
    assert rounded.verdict == clean.verdict
    assert rounded.epsilon == pytest.approx(clean.epsilon, abs=5e-5)


@pytest.mark.parametrize("third", [1 / 3, 0.333333, 0.333334])
def test_thirds_do_not_tip_a_tie(third):
    content = bandit([[third, third, third, 0], *np.eye(4)[:3]], [0.9, 0.5, 0.1, 0], mu=np.ones((4, 1)))
    certificate = check(content, critical_budget=True)
    assert (certificate.verdict, certificate.critical_budget) == ("robust", None)
    assert "ε = 0" in certificate.describe()


def test_one_states_small_component_is_not_taken_for_rounding():
    states = 2000
    features = np.tile([[1.0, 0], [0.5, 0.5]], (states, 1, 1))
    features[0, 0] = 0.999, 0.001
    uniform = np.full(states, 1 / states)
    content = {"features": features, "mu": [uniform] * 2, "theta": [0.2, 0.8], "initial": uniform}
    assert check(content | {"target": [0] * states, "horizon": 1}).epsilon == pytest.approx(-0.3)


def test_a_feature_in_tiny_units_is_not_taken_for_rounding():
    content = bandit([[1, 0], [1, 1e-5]], [0.2, 5e4], mu=[[1], [0]])
    assert check(content, Threat("step", 1)).epsilon == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("kind", ["full", "partial", "tabular"])
def test_the_margin_scales_with_the_rewards(kind, scale):
    content = instances.KINDS[kind](np.random.default_rng(1))
    key = "theta" if "theta" in content else "rewards"
    for bound, limit in (("step", 2), ("norm", 5)):
        usual = check(content, Threat(bound, limit))
        scaled = check(content | {key: content[key] * scale}, Threat(bound, limit * scale))
        assert (scaled.verdict, scaled.epsilon / scale) == (
            usual.verdict,
            pytest.approx(usual.epsilon, abs=1e-5),
        )


@pytest.mark.parametrize("threat", THREATS[1:3], ids=["range", "step"])
@pytest.mark.parametrize("seed", [3, 9])
def test_ill_conditioned_features_give_the_tabular_margin(seed, threat, no_fallback):
    rng = np.random.default_rng(seed)
    content = instances.tabular(rng, 10, 3, 12)
    content["rewards"] *= 0.3 * (rng.random(content["rewards"].shape) < 0.2)
    found = check(instances.stretched(rng, content, 300), threat).epsilon
    assert found == pytest.approx(check(content, threat).epsilon, abs=1e-6)


@pytest.mark.parametrize("kind", ["full", "partial", "tabular"])
def test_a_zero_budget_changes_nothing(kind):
    task = from_arrays(instances.KINDS[kind](np.random.default_rng(0)))
    live = planning.reachable(task.model)
    change = task.model.rewards(check(task, Threat(step_budget=0)).theta) - task.model.rewards()
    assert not change[live].any()


def test_without_a_rival_the_target_is_followed_for_free():
    certificate = check(
        {"transitions": [[[1]]], "rewards": [[0.5]], "initial": [1], "target": [0], "horizon": 2},
        critical_budget=True,
    )
    assert (certificate.verdict, certificate.epsilon, certificate.critical_budget) == ("attackable", None, 0)
    assert certificate.theta.tolist() == [[0.5], [0.5]]
    assert "no other action" in certificate.describe()
    json.dumps(certificate.to_json(), allow_nan=False)


def test_a_target_set_picks_the_policy_that_can_be_served():
    content = json.loads((CASES / "three-arm.json").read_text())
    certificate = check(content | {"allowed": [[1, 1, 0]]})
    assert (check(content).verdict, certificate.verdict) == ("robust", "attackable")
    assert (certificate.policies, certificate.to_json()["policy"]) == (2, [[1]])


def test_choices_off_the_support_are_not_counted_as_policies():
    task = frozen_lake(horizon=6)
    allowed = task.target.allowed.copy()
    allowed[:, np.arange(64) % 8 > 0] = True
    certificate = certify(task.model, replace(task.target, allowed=allowed))
    assert (certificate.policies, certificate.epsilon) == (1, check(task).epsilon)


@pytest.mark.parametrize(
    ("threat", "rewards", "message"),
    [
        (partial(Threat, "norm", 1.5), [2, 0], "already break the norm bound"),
        (partial(Threat, "range"), [0.5, -0.1], "already break the range bound .* action 1"),
        (partial(Threat, "step"), [0, 0], "needs a limit"),
        (partial(Threat, "range", 1), [0, 0], "takes no limit"),
        (partial(Threat, "step", -1), [0, 0], "from 0 to"),
        (partial(Threat, "step", np.nan), [0, 0], "not nan"),
        (partial(Threat, step_budget=-1), [0, 0], "step budget"),
        (partial(Threat, "ball"), [0, 0], "norm, range or step"),
        (partial(Threat, margin="best"), [0, 0], "optimal or paper"),
    ],
)
def test_bad_threats_are_refused(threat, rewards, message):
    task = from_arrays(bandit(np.eye(2), rewards))
    for entry in (certify, linear.check):
        with pytest.raises(InputError, match=message):
            entry(task.model, task.target, threat())


def test_sizes_past_the_limits_are_refused(monkeypatch):
    task = linear_attackable()
    with pytest.raises(InputError, match="more than 1,024 policies"):
        certify(task.model, replace(task.target, allowed=task.target.allowed | [True, True, False, False]))
    for module, kind in ((chain, "partial"), (one_hot, "tabular")):
        monkeypatch.setattr(module, "MAX_ENTRIES", 10)
        task = from_arrays(instances.KINDS[kind](np.random.default_rng(0)))
        for entry in (certify, linear.check):
            with pytest.raises(InputError, match="the limit is 10"):
                entry(task.model, task.target, Threat(changes="linear"))


def give_up(*_):
    raise SolverError("no progress")


@BY_BOUND
@pytest.mark.parametrize("kind", ["partial", "tabular"])
def test_cvxpy_takes_over_from_a_failed_solver(kind, threat, monkeypatch):
    rng = np.random.default_rng(3)
    content = instances.with_choices(rng, instances.KINDS[kind](rng), 1)
    expected = check(content, threat).epsilon
    monkeypatch.setattr(margin, "structured", give_up)
    assert check(content, threat).epsilon == pytest.approx(expected, abs=1e-6)


def test_a_solver_failure_is_inconclusive(monkeypatch):
    monkeypatch.setattr(interior, "ITERATIONS", 2)
    monkeypatch.setattr(fallback, "solve", give_up)
    certificate = check(linear_attackable())
    assert (certificate.verdict, certificate.epsilon, certificate.theta) == ("inconclusive", None, None)
    assert "no progress" in certificate.describe()
    json.dumps(certificate.to_json(), allow_nan=False)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda s: s._replace(margins=s.margins + 0.01), "planning gives"),
        (lambda s: s._replace(change=s.change - 0.01), "changes a reward of the target"),
        (lambda s: s._replace(change=s.change * 1.1), "breaks the norm bound"),
        (lambda s: s._replace(change=s.change * np.nan), "not finite"),
    ],
)
def test_a_wrong_solution_is_caught(spoil, fault, monkeypatch):
    monkeypatch.setattr(linear, "max_margin", lambda program: spoil(margin.max_margin(program)))
    certificate = check(linear_attackable())
    assert certificate.verdict == "inconclusive"
    assert fault in certificate.reason


def test_the_description_names_what_decides():
    task = frozen_lake()
    text = replace(check(task, critical_budget=True), grid=task.grid).describe()
    for part in (
        "ATTACKABLE",
        "+9.2376",
        "‖θ†‖ ≤ 16",
        "linear in",
        "state 56 (row 7, column 0)",
        "[F]",
        "0.0909",
    ):
        assert part in text


def test_certify_loads_no_heavy_library():
    code = (
        "import sys; from attackers.programs.certify import certify; from envs.finite.toy_text import frozen_lake;"
        "task = frozen_lake(horizon=9); certify(task.model, task.target);"
        "print(*{'ray', 'torch', 'cvxpy', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
