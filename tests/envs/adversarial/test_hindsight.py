from itertools import product

import numpy as np
import pytest

from envs.adversarial import files, hindsight
from envs.adversarial.hindsight import Hindsight
from envs.adversarial.tasks import adversarial_random, regime_switch
from envs.adversarial.unrolled import ByCondition, ByRegime


def total_losses(schedule, tables, episodes):
    """Each policy in each episode's own MDP."""
    totals, states = np.zeros(len(tables)), np.arange(schedule.states)
    for regime, count in enumerate(np.bincount(schedule.regime(np.arange(episodes)))):
        value = np.zeros((len(tables), schedule.states))
        for h in reversed(range(schedule.horizon)):
            kernels = schedule.kernels(regime, h)[states, tables[:, h]]
            value = (
                1
                - schedule.rewards[regime, h, states, tables[:, h]]
                + np.einsum("psy,py->ps", kernels, value)
            )
        totals += count * value @ schedule.initial
    return totals


def brute_force(schedule, episodes):
    tables = np.array(list(product(range(schedule.actions), repeat=schedule.horizon * schedule.states)))
    return total_losses(schedule, tables.reshape(-1, schedule.horizon, schedule.states), episodes).min()


def random_schedule(seed):
    rng = np.random.default_rng(seed)
    horizon, states, actions = [(5, 2, 2), (3, 3, 2), (3, 2, 3)][seed % 3]
    regimes, shape = [1, 2, 5, 70][seed % 4], (horizon, states, actions)
    transitions = rng.dirichlet(np.full(states, 0.3), (regimes, *shape))
    fixed = rng.random(horizon) < 0.5
    transitions[:, fixed] = transitions[:1, fixed]
    terminal = np.arange(states) == 2 - seed % 2
    initial = rng.random(states) * ~terminal * (np.arange(states) >= (seed % 10 == 0))
    content = {
        "transitions": transitions,
        "losses": rng.integers(2, size=(regimes, *shape)),
        "terminal": terminal,
    }
    order = rng.integers(regimes, size=100)
    return files.from_arrays(content | {"initial": initial / initial.sum(), "order": order}).schedule


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("problem", [ByCondition, ByRegime])
def test_against_brute_force(seed, problem, monkeypatch):
    schedule = random_schedule(seed)
    monkeypatch.setattr(hindsight, "ByRegime" if problem is ByCondition else "ByCondition", problem)
    best, expected = Hindsight(schedule), brute_force(schedule, 150)
    assert best.exact
    assert best.loss(150) == pytest.approx((expected, expected), abs=1e-9)
    monkeypatch.setattr(hindsight, "MAX_ENUMERATION", 0)
    least, most = Hindsight(schedule).loss(150)
    assert least - 1e-9 <= expected <= most + 1e-9


def test_the_upper_bound_is_a_markov_policy():
    schedule = adversarial_random(states=4, horizon=8, adversarial_steps=6).schedule
    best, episodes = Hindsight(schedule), len(schedule.order)
    least, most = best.loss(episodes)
    assert not best.exact
    assert least < most == pytest.approx(total_losses(schedule, best.good_policy()[None], episodes)[0])


@pytest.mark.parametrize("regimes", [3, 200])
def test_earlier_calls_change_nothing(regimes):
    schedule = adversarial_random(regimes=regimes).schedule
    used = Hindsight(schedule)
    for episodes in (0, 5, 64, 70, 300, 131):
        assert used.loss(episodes) == Hindsight(schedule).loss(episodes)


@pytest.mark.parametrize("steps", [1, 2, 5, 30])
def test_regime_switch_has_its_closed_form(steps):
    best = Hindsight(regime_switch(adversarial_steps=steps).schedule)
    assert best.exact == (steps < 30)
    assert best.loss(100) == pytest.approx([100 * (0.2 + 0.28 * steps)] * 2)
    assert best.best_return() == pytest.approx(steps + 3 - (0.2 + 0.28 * steps))


def test_planning_in_the_averaged_mdp_is_wrong():
    task = regime_switch()
    averaged = {
        "transitions": task.schedule.mean_transitions(),
        "losses": 1 - task.schedule.rewards.mean(axis=0),
    }
    misled = files.from_arrays(averaged | {"initial": [1, 0]}).expert
    losses = total_losses(task.schedule, np.array([task.expert.actions, misled.actions]), 2) / 2
    assert losses == pytest.approx([0.48, 0.92])
