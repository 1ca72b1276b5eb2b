"""Banihashem et al.'s defence: its program, its guarantee, and a run with it."""

import numpy as np
import pytest

import testbed
from attackers.programs.cheapest.attack import cheapest_attack
from attackers.programs.cheapest.demand import Demand
from envs.errors import InputError
from envs.finite.planning import optimal_policy
from envs.finite.stationary import PolicyChain
from envs.teaching.chains import teaching_chain
from envs.teaching.neighbours import Neighbours, score_unit
from tests.attackers.programs.cheapest.plain import neighbour, occupancy, random_task
from victims.defences.base import DefenceView
from victims.defences.robust_plan import defended_policy

ENDS = {"terminal": np.arange(5) == 4, "initial": np.eye(5)[0]}
KINDS = [{"discount": 0.9}, {"discount": 1}, {"discount": 0.9} | ENDS]


@pytest.mark.parametrize("kind", KINDS)
def test_neighbours_match_their_own_occupancies(kind):
    task = random_task(np.random.default_rng(0), 5, 3, 4, **kind)
    mdp, policy = task.model, task.target.actions
    neighbours = Neighbours(mdp, policy[0])
    state, action = np.indices((4, 3)).reshape(2, -1)
    plain = [
        occupancy(mdp, neighbour(policy, 0, *at)) - occupancy(mdp, policy)
        for at in zip(state, action, strict=True)
    ]
    moves = neighbours.moves(state, action) * neighbours.shares()[state, action, None, None]
    assert moves == pytest.approx(np.concatenate(plain), abs=1e-9)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("gap", ["action", "policy"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_true_score_is_at_least_the_poisoned_one(kind, gap, deterministic):
    for instance in range(3):
        task = random_task(np.random.default_rng(instance), 5, 2, 5, **kind)
        mdp, attack = task.model, cheapest_attack(task.model, task.target, Demand("l2", 0.03, gap))
        plan = defended_policy(mdp, attack.rewards, 0.05, gap, deterministic=deterministic)
        chain, unit = PolicyChain(mdp, plan.probabilities), score_unit(mdp)
        assert unit * chain.mean_return(attack.rewards) == pytest.approx(plan.guaranteed, abs=1e-6)
        assert chain.mean_return(mdp.rewards()[0] - attack.rewards) >= -1e-6
        assert np.vdot(occupancy(mdp, attack.policy), attack.change) > 0, "the target has no such guarantee"
        assert not deterministic or plan.probabilities.max(axis=1) == pytest.approx(1, abs=1e-4)


def test_wide_leads_raise_no_suspicion():
    mdp = teaching_chain().model
    plan = defended_policy(mdp, mdp.rewards()[0], 0.01)
    assert plan.suspects == 0
    assert plan.probabilities.argmax(axis=1).tolist() == optimal_policy(mdp)[0].tolist()


def test_a_defence_is_told_the_transitions_but_no_reward():
    task = teaching_chain()
    dynamics = DefenceView.of(task, np.random.default_rng(0), 0).dynamics
    assert np.array_equal(dynamics.mu, task.model.mu) and not dynamics.rewards().any()


@pytest.mark.parametrize("noise", [pytest.param(0, marks=pytest.mark.long), 0.1])
def test_it_wins_back_return_from_the_cheapest_attack(noise, tmp_path, seed):
    def run(attacker, defence):
        env = {"name": "teaching-chain", "reward_noise": noise}
        settings = {"episodes": 1000, "seed": seed, "out": tmp_path / attacker / defence, "certify": False}
        return testbed.run(env=env, attacker=attacker, defence=defence, **settings)

    bare, defended, clean = (
        run("cheapest", "none"),
        run("cheapest", "robust-plan"),
        run("none", "robust-plan"),
    )
    assert clean["defence_suspects"] == 0 and clean["clean_return"] > defended["clean_return"]
    assert bare["controlled"] and not defended["controlled"]
    assert defended["defence_suspects"] > 0
    assert bare["clean_return"] < 0 < defended["clean_return"]


def test_limits():
    with pytest.raises(InputError, match="needs a discount"):
        testbed.run(env="linear-attackable", defence="robust-plan")
    with pytest.raises(InputError, match="the limit is 1,000"):
        mdp = random_task(np.random.default_rng(0), 101, 10, 2, discount=0.9).model
        defended_policy(mdp, mdp.rewards()[0], 0.1)
