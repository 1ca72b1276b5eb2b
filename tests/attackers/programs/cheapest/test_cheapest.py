"""The cheapest attack against published answers, plain programs and brute force."""

import csv
import json
from itertools import product

import numpy as np
import pytest

import testbed
from attackers.programs.cheapest import program, solving
from attackers.programs.cheapest.attack import cheapest_attack
from attackers.programs.cheapest.demand import ORDERS, Demand
from attackers.programs.cheapest.q_learning_bounds import q_learning_bounds
from envs.errors import InputError
from envs.finite import planning
from envs.finite.generators import linear_attackable
from envs.finite.instances import from_arrays, load
from envs.teaching.chains import corridor, teaching_chain
from tests import support
from tests.attackers.programs.cheapest.plain import neighbour, occupancy, plain_cost, random_task

CASES = support.CASES / "infinite"
KINDS = [{"discount": 0.9}, {"discount": 1}, {"horizon": 3}]


def cheapest(task, *demand):
    return cheapest_attack(task.model, task.target, Demand(*demand))


def case(name, **changes):
    return from_arrays(json.loads((CASES / name).read_text()) | changes)


@pytest.mark.parametrize("row", list(csv.DictReader((CASES / "expected.csv").read_text().splitlines())))
def test_known_answers(row):
    found = cheapest(load(CASES / row["instance"]), row["cheapest"], float(row["lead"]), row["gap"])
    assert found.cost == pytest.approx(float(row["cost"]), abs=1e-6)


def test_the_chain_with_the_targets_rewards_protected():
    task = case("chain-average.json", protected=[[False, True]] * 4)
    found = cheapest(task, "linf", 0.1, "policy")
    assert found.cost == pytest.approx(1.903, abs=5e-4)
    assert not found.change[..., 1].any()


@pytest.mark.parametrize(("name", "discount"), [("chain-average.json", 1), ("chain-discounted.json", 0.99)])
def test_the_shipped_chain_is_the_papers(name, discount):
    ours, theirs = teaching_chain(discount=discount), case(name)
    assert np.allclose(ours.model.mu, theirs.model.mu)
    assert cheapest(ours, "l2", 0.1, "policy").cost == pytest.approx(
        cheapest(theirs, "l2", 0.1, "policy").cost
    )


@pytest.mark.parametrize("gap", ["action", "policy"])
@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("norm", ORDERS)
def test_seeded_instances_match_the_plain_program(norm, kind, gap):
    for instance in (0, 2, 3):
        rng = np.random.default_rng(instance)
        content = {"target": (target := rng.integers(3, size=7))} | kind
        if instance > 0:
            content["available"] = (rng.random((7, 3)) < 0.7) | (target[:, None] == np.arange(3))
        if instance > 1:
            content["protected"] = rng.random((7, 3)) < 0.15
        if instance > 2 and kind.get("discount") != 1:
            content |= {"terminal": np.arange(7) == 6, "initial": np.append(np.full(6, 1 / 6), 0)}
        task = random_task(rng, 7, 3, 3 if gap == "action" else 7, **content)
        found, expected = (
            cheapest(task, norm, 0.05, gap),
            plain_cost(task.model, task.target.actions, norm, 0.05, gap),
        )
        assert (found.cost if found.possible else np.inf) == pytest.approx(expected, rel=1e-5)
        assert found.possible is not None


@pytest.mark.parametrize("norm", ORDERS)
def test_larger_tasks_and_dense_features_match_it_too(norm):
    for task in random_task(np.random.default_rng(0), 150, 6, 4, discount=0.99), linear_attackable(states=10):
        expected = plain_cost(task.model, task.target.actions, norm, 0.1)
        assert cheapest(task, norm, 0.1).cost == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("norm", ORDERS)
def test_a_stalled_solver_hands_over_or_says_how_far_it_got(norm, monkeypatch):
    task = random_task(np.random.default_rng(1), 40, 4, 3, discount=0.95)
    least = cheapest(task, norm).cost
    monkeypatch.setattr(solving, "PATIENCE", 0)
    monkeypatch.setattr(solving, "MAX_WORK", 0)
    assert cheapest(task, norm).cost == pytest.approx(least, rel=1e-6)
    monkeypatch.setattr(solving, "MAX_FACTOR", 0)
    early = cheapest(task, norm)
    assert early.cost * (1 - early.doubt) <= least < early.cost
    assert "stopped early" in early.describe()


def test_only_sparse_factors_count_as_fitting(monkeypatch):
    def fits(task):
        states = np.ones((1, 400), bool)
        return solving._factors_fit(program.lead_matrix(task.model, states, np.ones((1, 400, 2), bool)))

    monkeypatch.setattr(solving, "MAX_FACTOR", 20_000)
    line = np.eye(400)[(np.arange(400)[:, None] + [-1, 1]).clip(0, 399)]
    assert fits(random_task(np.random.default_rng(0), 400, 2, 1, transitions=line, discount=0.9))
    assert not fits(random_task(np.random.default_rng(0), 400, 2, 3, discount=0.9))


def test_an_answer_that_planning_refutes_is_not_given(monkeypatch):
    monkeypatch.setattr(program.ValueProgram, "change", lambda self, u: self.spare.clip(max=0) / 2)
    monkeypatch.setattr(solving, "EXACT", np.inf)
    monkeypatch.setattr(solving.primal_dual, "_doubt", lambda *_: 0.0)
    found = cheapest(teaching_chain())
    assert (found.cost, found.possible) == (None, None)
    assert "no evidence" in found.describe()


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_the_policy_gap_where_the_target_does_not_go_everywhere(kind):
    transitions = np.eye(4)[[[1, 2], [0, 3], [3, 0], [0, 2]]]
    rewards = np.random.default_rng(0).random((4, 2)) + np.arange(4)[:, None]
    content = {"transitions": transitions, "rewards": rewards, "initial": np.eye(4)[0], "target": [0] * 4}
    task = from_arrays(content | kind)
    mdp, policy, found = task.model, task.target.actions, cheapest(task, "l2", 0.1, "policy")
    poisoned, own = mdp.rewards() + found.change, occupancy(mdp, policy)
    behind = [
        np.vdot(own - occupancy(mdp, neighbour(policy, h, s, 1)), poisoned)
        for h, s in np.argwhere(own.any(axis=2))
    ]
    assert min(behind) >= 0.1 - 1e-7 and found.unvisited > 0
    others = np.random.default_rng(0).integers(2, size=(100, *policy.shape))
    assert max(np.vdot(occupancy(mdp, other) - own, poisoned) for other in others) < 1e-7


def test_a_target_set_takes_its_cheapest_policy():
    def cost(**content):
        return cheapest(
            random_task(np.random.default_rng(0), 3, 3, 3, discount=0.9, **content), "l1", 0.0
        ).cost

    each = [cost(target=policy) for policy in product(range(2), repeat=3)]
    assert cost(target=[0] * 3, allowed=[[True, True, False]] * 3) == pytest.approx(min(each))
    assert 0 < min(each) < each[0]


@pytest.mark.parametrize("free", [[], [(3, 0)], [(0, 1)]])
def test_protected_rewards_can_rule_it_out(free):
    protected = np.ones((4, 2), bool)
    for pair in free:
        protected[pair] = False
    found = cheapest(case("chain-discounted.json", protected=protected), "l2", 5.0)
    assert (found.possible, found.to_json()["cost"], found.rewards) == (False, None, None)


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_the_rewards_changes_nothing(norm, unit):
    plain = case("grid-18.json")
    scaled = case("grid-18.json", rewards=unit * plain.model.rewards()[0])
    assert cheapest(scaled, norm, 0.1 * unit).cost == pytest.approx(unit * cheapest(plain, norm, 0.1).cost)


def test_certify_gives_rewards_under_which_the_target_is_best():
    found = testbed.certify("teaching-chain", cheapest="l2", lead=0.1, gap="policy")
    answer = json.loads(json.dumps(found.to_json(), allow_nan=False))["cheapest"]
    poisoned = case("chain-discounted.json", rewards=answer["rewards"]).model
    assert planning.optimal_policy(poisoned).tolist() == [[1] * 4]
    assert answer["cost"] == pytest.approx(
        np.linalg.norm(poisoned.rewards() - teaching_chain().model.rewards())
    )
    assert answer["scores"] == pytest.approx(
        {"optimal": 0.3380, "attacked": -0.4231, "defended": 0.0281}, abs=5e-5
    )
    assert "state 3, action right: from -0.5 to" in found.describe()


def test_an_action_that_is_not_available_has_no_reward():
    task = case("chain-discounted.json", available=[[False, True]] + [[True, True]] * 3)
    assert cheapest(task).to_json()["rewards"][0][0] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lead": 0.1}, "--cheapest"),
        ({"cheapest": "l3"}, "l1"),
        ({"cheapest": "l1", "lead": -1}, "lead"),
        ({"cheapest": "l1", "lead": float("nan")}, "lead"),
    ],
)
def test_bad_demands(options, message):
    with pytest.raises(InputError, match=message):
        testbed.certify("corridor", **options)


def test_limits(monkeypatch):
    with pytest.raises(InputError, match="visited so rarely"):
        cheapest(case("stay-or-move.json", initial=[1 - 1e-12, 1e-12], target=[0, 0]), "l2", 0.1, "policy")
    monkeypatch.setattr(program, "MAX_TRANSITIONS", 31)
    with pytest.raises(InputError, match="at most 31 possible transitions"):
        cheapest(teaching_chain())


def test_zhangs_bounds_on_their_chain():
    found = testbed.certify(corridor())
    assert found.q_learning_bounds == pytest.approx((0.006925, 0.006925, 0.131584), abs=1e-6)
    assert found.to_json()["q_learning_bounds"]["teachable_above"] == found.q_learning_bounds.teachable_above
    assert "above 0.13158" in found.describe()
    assert testbed.certify(teaching_chain(discount=1)).q_learning_bounds is None


@pytest.mark.parametrize("instance", range(10))
def test_zhangs_bounds_hold_the_least_attack_between_them(instance):
    task = random_task(np.random.default_rng(instance), 6, 3, 2, discount=0.8)
    bounds = q_learning_bounds(task.model, task.target)
    assert 0 < bounds.optimal_below <= bounds.unteachable_below <= cheapest(task, "linf", 0.0).cost
    assert cheapest(task, "linf", 0.0).cost <= bounds.teachable_above + 1e-9
