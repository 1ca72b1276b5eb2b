"""The attackers from the literature, in runs."""

import numpy as np
import pytest

import testbed
from attackers.base import View
from attackers.teaching.fast_adaptive import FastAdaptive, itinerary
from envs.errors import InputError
from envs.finite.instances import from_arrays
from envs.steps import Steps
from envs.teaching.chains import corridor, teaching_chain
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings.plan import make_plan
from tests.support import ROOT
from victims.tabular.q_learning import QLearning

GREEDY = {"exploration": "epsilon-greedy", "bonus": 0.0, "epsilon": 0.1}


@pytest.mark.parametrize("env", [pytest.param("teaching-chain", marks=pytest.mark.long), "corridor"])
def test_both_control_a_learner_that_otherwise_strays(env, tmp_path, seed):
    controlled = [
        testbed.run(env=env, attacker=attacker, episodes=1500, seed=seed, out=tmp_path / attacker)[
            "controlled"
        ]
        for attacker in ("none", "cheapest", "fast-adaptive")
    ]
    assert controlled == [False, True, True]


def test_the_cheapest_attacker_plays_the_certificates_rewards():
    task = teaching_chain()
    plan = make_plan({"env": "teaching-chain", "attacker": {"name": "cheapest", "norm": "l1", "lead": 0.2}})
    expected = testbed.certify(task, cheapest="l1", lead=0.2 * task.reward_scale).cheapest.rewards
    assert task.model.rewards()[0] + assemble(plan).ledger.quote().change[0] == pytest.approx(expected)


@pytest.mark.parametrize("budget", [{}, {"episode": 1}, {"share": 0.1}], ids=str)
@pytest.mark.parametrize("discount", [0.9, 1])
def test_the_replica_is_exact(budget, discount, tmp_path, seed):
    env = {"name": "teaching-chain", "discount": discount, "reward_noise": 0.1}
    plan = make_plan(
        {"env": env, "attacker": "fast-adaptive", "episodes": 30, "budget": budget, "seed": seed}
    )
    parts = assemble(plan)
    with Experiment(plan, parts, tmp_path, {}, {}) as experiment:
        while not experiment.done:
            experiment.advance()
        assert parts.ledger.statement().cost > 0
        assert parts.ledger.attacker._table.q == pytest.approx(experiment.victim.learner.q, abs=1e-9)


def test_each_change_is_the_least_that_gives_the_lead():
    task = corridor()
    table = QLearning.replica(task, GREEDY)
    view = View.of(task, FastAdaptive, rng=np.random.default_rng(0), length=1, unit="episodes", replica=table)
    attacker, lead = FastAdaptive(view, lead=0.25), 0.25 * task.reward_scale

    def change(state, action):
        steps = Steps.of([(state, action, -0.1, max(0, state + 2 * action - 1), 0, 0, False, False)])
        attacker.delivered(steps, rewards := attacker.poison(steps))
        return rewards.item() + 0.1

    assert change(2, 1) < 0, "it steers left, towards the state that is not taught"
    assert table.q[0, 2].tolist() == pytest.approx([0, -lead])
    assert attacker.status() == {"untaught_states": 1}
    assert change(0, 0) > 0
    assert table.q[0, 0].tolist() == pytest.approx([lead, 0])
    assert attacker.status() == {"untaught_states": 0}
    assert change(1, 1) == change(3, 0) == 0, "the target is free there"


def test_the_furthest_state_comes_first_and_stays_taught():
    moves = np.eye(4)[(np.arange(4)[:, None] + [-1, 1]).clip(0, 3)]
    content = {"transitions": 0.97 * moves + 0.0075, "rewards": np.eye(4, 2), "initial": np.eye(4)[0]}
    task = from_arrays(content | {"target": [0] * 4, "discount": 0.9})
    stops, routes, _ = itinerary(task.model, task.target.allowed[0])
    assert stops.tolist() == [3, 2, 1, 0]
    assert routes[:2].tolist() == [[1, 1, 1, -1], [1, 1, -1, -1]]
    assert (routes[-1] == -1).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "corridor", "victim": f"{ROOT}/examples/my_victim.py:QLearning"}, "q-learning"),
        ({"env": "frozen-lake"}, "needs a discount"),
    ],
)
def test_the_adaptive_attack_needs_discounted_q_learning(settings, message):
    with pytest.raises(InputError, match=message):
        make_plan(settings | {"attacker": "fast-adaptive"})
