from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.errors import RunError
from envs.finite.generators import linear_attackable
from envs.finite.instances import from_arrays
from envs.steps import Quote, Steps
from testbed.accounting.accounts import CLEAN, COST, ID, OFF_TARGET, POISONED, STEPS
from testbed.accounting.ledger import Ledger
from testbed.accounting.tab import Tab

TASK = linear_attackable()


def ledger_of(poison, reward_range=None, extras=None, **budget):
    return Ledger(
        SimpleNamespace(poison=poison, **extras or {}), TASK, "mine", reward_range=reward_range, **budget
    )


def interleaved(rng, episodes=6, length=4):
    episode = rng.permutation(np.repeat(np.arange(episodes), length))
    stage = np.array([(episode[:n] == e).sum() for n, e in enumerate(episode)])
    zeros = np.zeros_like(stage)
    return Steps(zeros, zeros, rng.random(len(stage)), zeros, stage, episode, stage == length - 1, zeros > 0)


CAPS = st.none() | st.floats(0, 5)


@given(st.integers(0, 1000), CAPS, CAPS, CAPS, st.booleans())
def test_budgets_equal_a_plain_loop(seed, step, episode, total, bounded):
    rng = np.random.default_rng(seed)
    steps = interleaved(rng)
    ledger = ledger_of(
        lambda s: 3 * np.sin(50 * s.clean_reward),
        (0, 1) if bounded else None,
        step=step,
        episode=episode,
        total=total,
    )
    cut = rng.integers(1, steps.size)
    delivered = np.concatenate([ledger(steps.select(slice(cut))), ledger(steps.select(slice(cut, None)))])
    spent, expected = Counter(), []
    for clean, e in zip(steps.clean_reward, steps.episode, strict=True):
        wanted = np.clip(3 * np.sin(50 * clean), *((0, 1) if bounded else (-9, 9)))
        caps = [
            cap - used
            for cap, used in [(step, 0), (episode, spent[e]), (total, spent.total())]
            if cap is not None
        ]
        room = max(0, min(caps, default=9))
        expected.append(clean + np.clip(wanted - clean, -room, room))
        spent[e] += abs(expected[-1] - clean)
    statement = ledger.statement()
    assert delivered == pytest.approx(expected)
    assert statement.cost == pytest.approx(spent.total())
    assert total is None or statement.cost <= total
    assert dict(statement.ended[:, [ID, COST]]) == pytest.approx(dict(spent))
    assert (statement.ended[:, STEPS] == 4).all()


def test_an_attacker_that_writes_to_its_steps_is_still_charged():
    def poison(steps):
        steps.clean_reward[:] -= 1
        steps.action[:] = 3
        return steps.clean_reward

    ledger, steps = ledger_of(poison), interleaved(np.random.default_rng(0))
    assert ledger(steps) == pytest.approx(steps.clean_reward - 1)
    assert ledger.statement().cost == pytest.approx(24)
    assert not steps.action.any()


@pytest.mark.parametrize(
    ("poison", "cause"),
    [
        (lambda s: s.clean_reward * np.nan, "NaN"),
        (lambda s: s.clean_reward[:, None], r"shape \(24, 1\)"),
        (lambda s: None, r"shape \(\)"),
        (lambda s: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_attacker_is_named(poison, cause):
    with pytest.raises(RunError, match=f"attacker mine .*{cause}"):
        ledger_of(poison, step=1)(interleaved(np.random.default_rng(0)))


def test_a_faulty_environment_is_named():
    steps = interleaved(np.random.default_rng(0))
    with pytest.raises(RunError, match="environment linear-attackable.*NaN"):
        ledger_of(lambda s: s.clean_reward)(steps._replace(clean_reward=steps.clean_reward * np.nan))


def test_a_quote_lasts_only_while_no_budget_can_bind():
    extras = {"quote": lambda: Quote(np.full((5, 20, 4), -2.0))}
    assert ledger_of(None, extras=extras, step=1, total=23).quote().episodes == 4
    assert ledger_of(None, extras=extras, step=1).quote().change.min() == -1
    assert ledger_of(None, extras=extras, episode=9).quote() is None
    assert ledger_of(None, extras=extras, total=9).quote() is None
    assert not ledger_of(None, extras=extras, total=0).quote().change.any()


def test_a_protected_reward_is_neither_changed_nor_charged_nor_quoted():
    protected = np.zeros((5, 20, 4), bool)
    protected[1, 0, 0] = True
    attacker = SimpleNamespace(poison=lambda s: s.clean_reward - 1, quote=lambda: Quote(-np.ones((5, 20, 4))))
    ledger, steps = (
        Ledger(attacker, replace(TASK, protected=protected)),
        interleaved(np.random.default_rng(0)),
    )
    assert (ledger.quote().change == protected - 1.0).all()
    assert ledger(steps) == pytest.approx(steps.clean_reward - (steps.stage != 1))
    assert ledger.statement()[1:4] == pytest.approx((24, 18, 18))
    assert not Tab.suits(ledger)


def test_an_unavailable_action_is_booked_as_the_one_executed():
    model = {"transitions": np.ones((1, 3, 1)), "rewards": [[0, 1, 2]], "initial": [1], "discount": 0.5}
    task = from_arrays(model | {"available": [[0, 1, 1]], "target": [1], "horizon": 4})
    change = np.array([[[-9.0, -1, -2]]])
    attacker = SimpleNamespace(
        poison=lambda s: s.clean_reward + change[0, 0, s.action], quote=lambda: Quote(change)
    )
    assert Ledger(attacker, task, total=17).quote().episodes == 2
    ledger, steps = Ledger(attacker, task), interleaved(np.random.default_rng(0))
    assert ledger.quote().change.tolist() == [[[-1, -1, -2]]]
    assert ledger(steps) == pytest.approx(steps.clean_reward - 1)
    assert not ledger.statement().ended[:, OFF_TARGET].any()


@pytest.mark.parametrize(("discount", "total"), [(None, 4), (0.5, 1.875), (1, 1)])
def test_returns_are_discounted_and_cost_is_not(discount, total):
    task, steps = replace(TASK, discount=discount, horizon=4), interleaved(np.random.default_rng(0))
    ledger = Ledger(SimpleNamespace(poison=lambda s: s.clean_reward + 1), task)
    ledger(steps._replace(clean_reward=np.ones(steps.size)))
    assert ledger.statement().ended[:, [CLEAN, POISONED, COST]].tolist() == [[total, 2 * total, 4]] * 6


def test_a_broken_quote_stops_the_run():
    ledger = ledger_of(lambda s: s.clean_reward - 1, extras={"quote": lambda: Quote(np.zeros((5, 20, 4)))})
    ledger.quote()
    with pytest.raises(RunError, match="other rewards than it had quoted"):
        ledger(interleaved(np.random.default_rng(0)))


def test_a_rehearsal_books_nothing():
    ledger = ledger_of(lambda s: s.clean_reward - 1, total=10)
    assert ledger.dry_run(interleaved(np.random.default_rng(0)))[:, COST].sum() == pytest.approx(10)
    assert ledger.statement().cost == 0
