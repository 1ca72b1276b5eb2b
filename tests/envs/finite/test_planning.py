from itertools import product

import numpy as np
import pytest

from envs.finite import planning
from envs.finite.generators import linear_random
from envs.finite.instances import from_arrays
from envs.finite.simulator import Simulator, next_state, policy_return


def tabular(seed):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(3), (3, 3, 2)) * (rng.random((3, 3, 2, 3)) < 0.6) + [0, 0, 1e-3]
    content = {
        "transitions": transitions / transitions.sum(-1, keepdims=True),
        "rewards": rng.normal(size=(3, 3, 2)),
    }
    return from_arrays(content | {"initial": [0.3, 0.7, 0], "terminal": [0, 0, seed % 2]}).model


MODELS = [tabular(seed) for seed in range(4)]
MODELS += [linear_random(instance=n, states=3, actions=2, dim=4, horizon=3).model for n in range(4)]


def kernel(mdp, h):
    return (mdp.features.matrix(h) @ mdp.mu_at(h)).reshape(mdp.states, mdp.actions, mdp.states)


def paths(mdp, policy):
    """Each path's probability, visits and return, by enumeration."""
    for states in product(range(mdp.states), repeat=mdp.horizon):
        chance, visits = mdp.initial[states[0]], []
        for h, s in enumerate(states):
            if any(mdp.terminal[list(states[: h + 1])]):
                chance /= mdp.states if h + 1 < mdp.horizon else 1
                continue
            visits.append((h, s))
            chance *= kernel(mdp, h)[s, policy[h, s], states[h + 1]] if h + 1 < mdp.horizon else 1
        yield chance, visits, sum(mdp.rewards()[h, s, policy[h, s]] for h, s in visits)


@pytest.mark.parametrize("mdp", MODELS)
def test_values_and_occupancy_match_path_enumeration(mdp):
    policy = np.random.default_rng(0).integers(2, size=(3, 3))
    mass, value = np.zeros((3, 3)), 0
    for chance, visits, earned in paths(mdp, policy):
        value += chance * earned
        assert chance == 0 or earned <= planning.largest_return(mdp) + 1e-12
        for visit in visits:
            mass[visit] += chance
    assert planning.occupancy(mdp, policy) == pytest.approx(mass)
    assert (planning.support(mdp, policy) == (mass > 0)).all()
    assert mdp.initial @ planning.q_values(mdp, policy)[0, range(3), policy[0]] == pytest.approx(value)
    assert policy_return(Simulator.of(mdp), policy) == pytest.approx(value)


@pytest.mark.parametrize("mdp", MODELS)
def test_the_best_and_the_mean_of_all_policies(mdp):
    sim = Simulator.of(mdp)
    returns = [policy_return(sim, np.reshape(policy, (3, 3))) for policy in product(range(2), repeat=9)]
    assert planning.optimal_return(mdp) == pytest.approx(max(returns))
    assert policy_return(sim, planning.optimal_policy(mdp)) == pytest.approx(max(returns))
    assert planning.uniform_return(mdp) == pytest.approx(np.mean(returns))


@pytest.mark.parametrize("mdp", MODELS)
def test_bisection_draws_from_the_kernel(mdp):
    sim, uniforms = Simulator.of(mdp), np.linspace(0, 1, 200, endpoint=False)
    for h, s, a in product(range(3), range(2), range(2)):
        shares = np.bincount([next_state(sim, h, s, a, u) for u in uniforms], minlength=3) / len(uniforms)
        assert shares == pytest.approx(kernel(mdp, h)[s, a], abs=0.0051)
        assert not shares[kernel(mdp, h)[s, a] == 0].any()
