"""The attackers on tasks with protected rewards, with unavailable actions, or without a horizon."""

import pkgutil

import numpy as np
import pytest

import testbed
from attackers.base import View
from attackers.finite.online import Online
from attackers.finite.optimal import Optimal
from attackers.finite.white_box import WhiteBox
from attackers.programs.certify import certify
from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.solvers import forcing
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite.instances import from_arrays
from testbed.registry import REGISTRY
from tests.attackers.finite.driving import play
from tests.attackers.programs import instances


def drawn(discount, **shares):
    rng = np.random.default_rng(1)
    content = instances.dense(rng, 6, 3, 16, 3)
    content["theta"][:, 8:] += 0.5
    content = content if discount is None else instances.without_horizon(content, discount) | {"horizon": 20}
    return from_arrays(instances.restricted(rng, content, **shares))


def built(attacker, task, limit, certificate=None, **options):
    run = {"rng": np.random.default_rng(0), "length": 10, "unit": "episodes", "threat": Threat("step", limit)}
    return attacker(View.of(task, attacker, certificate=certificate, **run), **options)


@pytest.mark.parametrize("name", ["optimal", "white-box", "adaptive-target", "two-sided", "hinge", "evasion"])
def test_a_fixed_attack_without_a_horizon_is_one_table_for_all_steps(name):
    task = drawn(0.9)
    attacker, steps = built(pkgutil.resolve_name(REGISTRY["attacker"][name].paths[0]), task, 1), play(task, 3)
    [table] = attacker.quote().change
    assert table.any()
    assert attacker.poison(steps) - steps.clean_reward == pytest.approx(table[steps.state, steps.action])


@pytest.mark.parametrize("name", ["two-stage", "online"])
def test_an_attacker_that_needs_stages_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="stage by stage"):
        testbed.run(
            env={"name": "linear-random", "discount": 0.9}, victim="q-learning", attacker=name, out=tmp_path
        )


@pytest.mark.parametrize(("attacker", "discount"), [(Optimal, 1), (WhiteBox, 0.9), (Online, None)])
def test_no_change_is_planned_for_a_protected_reward(attacker, discount):
    task = drawn(discount, protected=0.15)
    change = built(attacker, task, 0.3).quote().change
    assert change.any() and task.protected.any() and not change[task.protected].any()


def test_an_unavailable_action_is_no_rival_to_a_black_box_attacker():
    """Its features are those of the first available action, which is often the target's."""
    assert built(Online, drawn(None, unavailable=0.5), 1).status()["answer"] == "certified"


def test_optimal_can_be_told_to_teach_or_to_control():
    task = drawn(0.9)
    best = Thresholds(task.model, task.target, Threat()).best
    for factor, usual in ((0.9, "control"), (1.1, "teach")):
        changes = {
            aim: built(Optimal, task, factor * best.critical_budget, aim=aim).quote().change
            for aim in ("auto", "teach", "control")
        }
        assert np.array_equal(changes["auto"], changes[usual])
        assert not changes["teach"][best.pinned].any()
        assert best.margin(changes["control"]) > max(0, best.margin(changes["teach"]))


def test_optimal_does_not_solve_again_what_the_certificate_has(monkeypatch):
    task = drawn(0.9)
    certificate = certify(task.model, task.target, Threat("step", 0.01))
    monkeypatch.setattr(forcing, "solve", lambda program: pytest.fail("it solved again"))
    assert np.array_equal(built(Optimal, task, 0.01, certificate).quote().change, certificate.forced[0])
