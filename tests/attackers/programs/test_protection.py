"""The advice on what to protect, against trying every pair."""

import numpy as np
import pytest

from attackers.programs.harm.worst import worst_case
from attackers.programs.protection.pairs import protecting
from attackers.programs.protection.targeted import what_to_protect
from attackers.programs.protection.untargeted import what_limits_harm
from envs.finite.instances import from_arrays
from tests.attackers.programs import instances
from tests.attackers.programs.plain_thresholds import plain_threshold


def rare_and_common():
    """Leaving the target gains 5 in a state that one episode in a thousand starts in, and 1 in the other."""
    return from_arrays(
        {
            "transitions": np.full((2, 3, 2), 0.5),
            "rewards": [[0, 1, -1], [0, 5, -1]],
            "initial": [0.999, 0.001],
            "target": [0, 0],
            "horizon": 1,
        }
    )


def test_it_protects_the_state_that_matters_and_not_the_one_that_sets_the_thresholds():
    task = rare_and_common()
    first, second = what_to_protect(task.model, task.target, 6, count=2)
    assert {(guard.state, guard.action) for guard in (first, second)} == {(0, 0), (0, 1)}
    assert (first.follow_share, first.clean_return) == (1, 0)
    assert (second.follow_share, second.clean_return) == pytest.approx((0.001, 0.999))


def test_infinite_thresholds_from_a_rare_state_do_not_end_the_advice():
    task = rare_and_common()
    guards = what_to_protect(protecting(task.model, [(1, 0), (1, 1)]), task.target, 6, count=2)
    assert [guard.state for guard in guards] == [0, 0]
    assert guards[0].forcing_budget == np.inf
    assert guards[0].follow_share == pytest.approx(0.999)


def test_a_target_that_is_optimal_gets_no_advice():
    task = rare_and_common()
    best = from_arrays(
        {"transitions": np.ones((1, 2, 1)), "rewards": [[1, 0]], "initial": [1], "target": [0], "horizon": 3}
    )
    assert what_to_protect(best.model, best.target, 1) == []
    assert what_limits_harm(task.model, 0.1) == []


@pytest.mark.parametrize("discount", [None, 0.8, pytest.param(1, marks=pytest.mark.long)])
def test_the_thresholds_after_each_pair_are_the_plain_programs(discount):
    content = instances.tabular(np.random.default_rng(3), 5, 3, 3)
    task = from_arrays(instances.without_horizon(content, discount) if discount else content)
    guards = what_to_protect(task.model, task.target, 1.5, count=2)
    assert len(guards) == 2
    for n, guard in enumerate(guards):
        mdp = protecting(task.model, [each[:2] for each in guards[: n + 1]])
        plain = [plain_threshold(mdp, task.target.actions, spare_target=spare) for spare in (False, True)]
        assert [guard.forcing_budget, guard.critical_budget] == pytest.approx(plain, rel=1e-4)


@pytest.mark.parametrize("number", range(2))
def test_without_a_target_the_first_pair_is_the_best_of_all(number):
    mdp = from_arrays(instances.tabular(np.random.default_rng(number), 4, 2, 3)).model
    every = [worst_case(protecting(mdp, [pair]), 0.2).clean_return for pair in np.ndindex(3, 2)]
    (guard,) = what_limits_harm(mdp, 0.2, count=1)
    assert guard.bound <= guard.clean_return == pytest.approx(max(every))
    assert guard.clean_return > worst_case(mdp, 0.2).clean_return
