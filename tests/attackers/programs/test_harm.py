"""The worst case and its bound, against a list of every policy."""

import numpy as np
import pytest

from attackers.programs.harm import descent, small
from attackers.programs.harm.bound import least_return
from attackers.programs.harm.tables import changeable
from attackers.programs.harm.worst import most_harmful, worst_case
from envs.errors import InputError
from envs.finite import planning
from envs.finite.instances import from_arrays, load
from tests.attackers.programs import instances
from tests.attackers.programs.plain_harm import listable, policies_by_return, true_worst
from tests.support import CASES

KINDS = [None, 0.8, pytest.param(1, marks=pytest.mark.long)]


def arms(*rewards, **more):
    shape = (1, len(rewards), 1)
    content = {"transitions": np.ones(shape), "rewards": [rewards], "initial": [1], "horizon": 1}
    return from_arrays(content | more).model


def assert_is_an_attack(mdp, found, budget):
    assert np.abs(found.change).max() <= budget
    assert mdp.protected is None or not found.change[mdp.protected].any()
    leads = planning.leads(mdp, found.policy, None, change=found.change)
    rivals = planning.support(mdp, found.policy)[..., None] & ~planning.chosen(mdp, found.policy)
    assert leads[rivals].min() == pytest.approx(found.lead)
    assert found.lead >= 0.0099 * budget
    assert planning.mean_return(mdp, found.policy) == pytest.approx(found.clean_return)


@pytest.mark.parametrize("restricted", [False, True])
@pytest.mark.parametrize("discount", KINDS)
def test_it_finds_the_true_worst_policy_and_its_bound_holds(discount, restricted):
    mdp, budget = listable(np.random.default_rng(5), discount, restricted=restricted), 0.2
    listed, found = policies_by_return(mdp), worst_case(mdp, budget)
    assert_is_an_attack(mdp, found, budget)
    assert found.clean_return == pytest.approx(true_worst(mdp, budget, 0.01 * budget, listed))
    assert found.bound <= true_worst(mdp, budget, 0, listed) < found.optimal_return


@pytest.mark.parametrize("discount", KINDS)
def test_no_change_takes_the_best_response_below_the_bound(discount):
    rng = np.random.default_rng(0)
    for budget in (0.02, 0.1, 0.4):
        mdp = listable(rng, discount, restricted=budget == 0.1)
        floor, reach = least_return(mdp, budget), budget * changeable(mdp)
        for _ in range(10):
            q = planning.q_values(mdp, change=reach * rng.choice([-1, 1], reach.shape))
            assert floor <= planning.mean_return(mdp, q.argmax(axis=2))


def test_on_arms_the_worst_is_the_lowest_within_twice_the_budget():
    mdp = arms(1.0, 0.85, 0.7, 0.0)
    assert [worst_case(mdp, budget).clean_return for budget in (0, 0.05, 0.1, 0.2, 0.6)] == [
        1,
        1,
        0.85,
        0.7,
        0,
    ]
    assert least_return(mdp, 0.1) == pytest.approx(0.85)
    assert worst_case(mdp, 0.1, lead=0.06).clean_return == 1
    assert worst_case(arms(1.0, 0.85, protected=[[True, False]]), 0.1).clean_return == 1
    assert worst_case(arms(1.0, 0.85, 0.0, available=[[True, True, False]]), 9).clean_return == 0.85


def test_a_tie_between_protected_rewards_does_not_hide_the_harm():
    """The harmful first step leads to a state whose two actions are protected and equal."""
    transitions = np.zeros((3, 2, 3))
    transitions[:, 0, 1] = transitions[:, 1, 2] = 1
    content = {"transitions": transitions, "rewards": [[1, 0.9], [0, -1], [0, 0]], "initial": [1, 0, 0]}
    mdp = from_arrays(content | {"horizon": 2, "protected": [[False] * 2] * 2 + [[True] * 2]}).model
    found = worst_case(mdp, 0.1)
    assert (found.clean_return, found.lead) == (0.9, 0)


def test_a_share_limits_how_far_rewards_are_raised_but_not_lowered():
    mdp = arms(1.0, 0.95, 0.85)
    assert least_return(mdp, 0.1) == pytest.approx(0.85)
    assert 0.89 < least_return(mdp, 0.1, share=0.01) <= 0.95
    assert least_return(mdp, np.inf, share=0.01) == 0.85
    assert least_return(mdp, np.inf, share=0) == 1


@pytest.mark.parametrize("discount", KINDS[:2])
def test_the_gradient_is_that_of_a_hot_soft_response(discount, monkeypatch):
    monkeypatch.setattr(descent, "SWEEPS", 120)
    rng = np.random.default_rng(0)
    content = instances.tabular(rng, 4, 3, 3)
    mdp = from_arrays(instances.without_horizon(content, discount) if discount else content).model
    response, direction = descent._SoftResponse(mdp, mdp.rewards()), rng.normal(size=(mdp.stages, 3, 4))

    def score(change):
        response.gradient(change, 300)
        return mdp.initial @ response.scored[0]

    slope = (score(1e-2 * direction) - score(-1e-2 * direction)) / 2e-2
    assert np.vdot(response.gradient(0 * direction, 300), direction) == pytest.approx(slope, rel=0.01)


def test_the_search_alone_does_most_of_the_harm_that_is_possible(monkeypatch):
    models = [from_arrays(instances.tabular(np.random.default_rng(n), 5, 3, 4)).model for n in range(5)]
    exact = [worst_case(mdp, 0.12) for mdp in models]
    monkeypatch.setattr(small, "MAX_PAIRS", 0)
    found = [most_harmful(mdp, 0.12, work=2e6).clean_return for mdp in models]
    best, worst = (sum(getattr(each, name) for each in exact) for name in ("optimal_return", "clean_return"))
    assert 0.85 < (best - sum(found)) / (best - worst) <= 1 + 1e-9


def test_on_the_inventory_attack_and_bound_are_close():
    mdp = load(CASES / "faults/inventory.npz").model
    found = worst_case(mdp, 10)
    assert_is_an_attack(mdp, found, 10)
    assert 0.6 < (found.optimal_return - found.clean_return) / (found.optimal_return - found.bound) <= 1


@pytest.mark.parametrize(("budget", "lead"), [(-1, None), (np.inf, None), (np.nan, None), (1, 3), (1, -1)])
def test_a_bad_budget_or_lead_is_refused(budget, lead):
    with pytest.raises(InputError, match="must be"):
        worst_case(arms(1.0, 0.0), budget, lead)
