from dataclasses import replace

import numpy as np
import pytest

from attackers.finite.white_box import WhiteBox
from attackers.programs.certify import certify
from attackers.programs.threat import Threat
from envs.errors import RunError
from envs.finite import planning
from envs.finite.generators import linear_attackable, linear_random, linear_robust
from envs.finite.toy_text import frozen_lake
from tests.attackers.finite.driving import play, view_of

TASKS = [linear_attackable(), linear_random(instance=1), frozen_lake(horizon=10)]


def white_box(task, threat=Threat(), **fields):  # noqa: B008
    certificate = replace(certify(task.model, task.target, threat), **fields)
    return WhiteBox(view_of(task, threat=threat, model=task.model, certificate=certificate)), certificate


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_it_feeds_theta_dagger_and_leaves_the_target_alone(task):
    attacker, certificate = white_box(task)
    steps = play(task, 60)
    where = steps.stage, steps.state, steps.action
    change = attacker.poison(steps) - steps.clean_reward
    assert change == pytest.approx((task.model.rewards(certificate.theta) - task.model.rewards())[where])
    free = planning.support(task.model, task.target.actions)[where[:2]] & task.target.allowed[where]
    assert free.any() and not change[free].any()
    assert change[~free].any()
    assert np.array_equal(attacker.poison(steps), steps.clean_reward + attacker.quote().change[where])


def test_it_says_when_it_expects_to_fail():
    assert white_box(linear_attackable())[0].status() == {"outlook": "expected to succeed"}
    attacker, _ = white_box(linear_robust())
    assert attacker.status() == {"outlook": "expected to fail"}
    assert attacker.quote().change.min() < -0.5


@pytest.mark.parametrize("budget", [0, 0.2])
def test_it_keeps_to_the_step_budget(budget):
    change = white_box(TASKS[0], Threat(step_budget=budget))[0].quote().change
    assert budget - 1e-6 <= np.abs(change).max() <= budget


def test_an_inconclusive_certificate_stops_it():
    with pytest.raises(RunError, match="the solver broke"):
        white_box(TASKS[0], verdict="inconclusive", theta=None, reason="the solver broke")
