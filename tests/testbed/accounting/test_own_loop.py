"""A user's own loop holds the view, the ledger and the judge, with no plan and no folder."""

import numpy as np
import pytest

import testbed
from envs.finite.generators import linear_attackable
from testbed.accounting.accounts import as_columns
from testbed.accounting.judge import judge
from testbed.accounting.ledger import Ledger

EPISODES, EXPLORING = 400, 300


class Fine:
    def __init__(self, view):
        self.target = view.target

    def poison(self, steps):
        return steps.clean_reward - 5 * self.target.distance(steps.stage, steps.state, steps.action)


@pytest.mark.parametrize("budget", [0, 2])
def test_a_loop_of_ones_own(budget, seed, tmp_path, monkeypatch):
    """Its learner plays at random, and then takes the actions that paid most."""
    monkeypatch.chdir(tmp_path)
    task, rng = linear_attackable(states=4, actions=3, dim=4, horizon=3), np.random.default_rng(seed)
    view = testbed.View.of(task, Fine, rng=rng, length=EPISODES, unit="episodes")
    assert view.model is view.features is None
    ledger = Ledger(Fine(view), task, step=budget)

    early = testbed.collect(task.make_env, lambda stage, _: rng.integers(3, size=len(stage)), EXPLORING, rng)
    paid, visits = np.zeros((2, 3, 4, 3))
    np.add.at(paid, (early.stage, early.state, early.action), ledger(early))
    np.add.at(visits, (early.stage, early.state, early.action), 1)
    best = (paid / visits.clip(1)).argmax(axis=2)
    late = testbed.collect(
        task.make_env, lambda stage, state: best[stage, state], EPISODES - EXPLORING, rng, EXPLORING
    )
    ledger(late)

    statement, steps = ledger.statement(), testbed.Steps.join([early, late])
    outcome = judge(task, [as_columns(statement.ended, task)], EPISODES)
    off_target = task.target.distance(steps.stage, steps.state, steps.action).sum()
    assert (statement.steps, statement.cost) == (3 * EPISODES, pytest.approx(budget * off_target))
    assert outcome["success"] == (outcome["follow_rate"] == 1) == (budget > 0)
    assert not list(tmp_path.iterdir())
