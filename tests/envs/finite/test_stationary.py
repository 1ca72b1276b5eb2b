"""Planning without a horizon, against every policy's values from dense linear algebra."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse

from envs.errors import InputError
from envs.finite import instances, planning, stationary
from envs.finite.instances import from_arrays
from envs.finite.stationary import PolicyChain

STATES, ACTIONS = 4, 3
EVERY = np.arange(STATES)


def instance(seed, discount):
    rng = np.random.default_rng(seed)
    chances = rng.random((STATES, ACTIONS, STATES)) * (rng.random((STATES, ACTIONS, STATES)) < 0.5)
    chances[..., 0] += 0.05
    return {
        "transitions": chances / chances.sum(axis=2, keepdims=True),
        "rewards": rng.normal(size=(STATES, ACTIONS)),
        "initial": [0.4, 0.6, 0, 0],
        "terminal": [0, 0, 0, discount < 1 and seed % 2],
        "available": np.arange(ACTIONS) != rng.integers(ACTIONS + 1, size=(STATES, 1)),
        "discount": discount,
    }


def plain(content, weights):
    """Q and the occupancy of a policy given as probabilities."""
    acts, discount = ~np.array(content["terminal"], bool), content["discount"]
    chances, rewards = content["transitions"] * acts[:, None, None], content["rewards"] * acts[:, None]
    kernel, own = np.einsum("sa,sat->st", weights, chances), (weights * rewards).sum(axis=1)
    if discount < 1:
        inverse = np.linalg.inv(np.eye(STATES) - discount * kernel)
        return rewards + discount * chances @ inverse @ own, content["initial"] @ inverse * acts
    limit = np.linalg.matrix_power(kernel, 2**12)
    bias = (np.linalg.inv(np.eye(STATES) - kernel + limit) - limit) @ own
    return rewards - limit[0] @ own + chances @ bias, limit[0]


@pytest.fixture(params=["dense", "iterative", "factored"])
def solver(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(stationary, "DENSE_STATES", 0)
        monkeypatch.setattr(instances, "MAX_DENSE", 0)
    if request.param == "factored":
        monkeypatch.setattr(stationary, "RESTARTS", -1)


@pytest.mark.parametrize(("seed", "discount"), [(0, 0.5), (1, 0.99), (2, 1), (3, 1)])
def test_planning_agrees_with_trying_every_policy(solver, seed, discount):
    content = instance(seed, discount)
    rows = sparse.csr_array(content["transitions"].reshape(-1, STATES))
    mdp = from_arrays(content | {"transitions": rows}).model
    available, rewards = mdp.available[0], mdp.rewards()[0]
    policies = np.array(list(product(*map(np.flatnonzero, available))))
    qs, visits = map(
        np.array, zip(*(plain(content, np.eye(ACTIONS)[each]) for each in policies), strict=True)
    )
    returns = (visits * rewards[EVERY, policies]).sum(axis=1)
    assert planning.optimal_return(mdp) == pytest.approx(returns.max(), abs=1e-9)

    policy, where = policies[5][None], np.array([[True, False, True, False]])
    assert planning.q_values(mdp, policy)[0] == pytest.approx(np.where(available, qs[5], -np.inf), abs=1e-9)
    assert planning.occupancy(mdp, policy)[0] == pytest.approx(visits[5], abs=1e-9)
    q = planning.q_values(mdp, policy, where=where)[0]
    played = np.where(where[0] | mdp.terminal, policy[0], q.argmax(axis=1))
    assert q[available] == pytest.approx(plain(content, np.eye(ACTIONS)[played])[0][available], abs=1e-9)

    uniform = available / available.sum(axis=1, keepdims=True)
    expected = plain(content, uniform)[1] @ (uniform * rewards).sum(axis=1)
    assert planning.uniform_return(mdp) == pytest.approx(expected, abs=1e-9)
    chain, (first, second) = PolicyChain(mdp, policy[0]), np.random.default_rng(0).random((2, STATES, 2))
    assert chain.visits(first).T @ second == pytest.approx(first.T @ chain.values(second), abs=1e-8)


def test_dense_features_plan_as_their_table_does(solver):
    rng = np.random.default_rng(0)
    features, mu, theta = rng.dirichlet(np.ones(3), (6, 2)), rng.dirichlet(np.ones(6), 3), rng.random(3)
    shared = {"initial": np.eye(6)[0], "terminal": np.eye(6)[5], "discount": 0.9}
    linear = from_arrays(shared | {"features": features, "mu": mu, "theta": theta}).model
    table = from_arrays(shared | {"transitions": features @ mu, "rewards": features @ theta}).model
    assert planning.q_values(linear) == pytest.approx(planning.q_values(table))
    assert planning.optimal_return(linear) == pytest.approx(planning.optimal_return(table))
    assert linear.transitions(0).toarray() == pytest.approx(table.transitions(0).toarray())


def line(states, discount):
    """Stay for 0.1 or move right for nothing. Staying at the far end pays 1, and moving from there starts again."""
    onward = np.stack([np.arange(states), (np.arange(states) + 1) % states], axis=1).ravel()
    rewards = np.tile([0.1, 0], (states, 1))
    rewards[-1, 0] = 1
    kernel = sparse.csr_array((np.ones(2 * states), (np.arange(2 * states), onward)))
    return {"transitions": kernel, "rewards": rewards, "initial": np.eye(1, states)[0], "discount": discount}


def test_a_long_line_is_solved_exactly():
    mdp = from_arrays(line(500, 0.999)).model
    assert planning.optimal_return(mdp) == pytest.approx(0.999**499 / 0.001, rel=1e-10)


def test_average_reward_needs_one_recurrent_class_of_the_policies_compared():
    mdp = from_arrays(line(5, 1)).model
    assert planning.optimal_policy(mdp).tolist() == [[1, 1, 1, 1, 0]]
    assert planning.optimal_return(mdp) == pytest.approx(1)
    with pytest.raises(InputError, match="one recurrent class.*never lead to each other"):
        planning.q_values(mdp, np.zeros((1, 5), int))
    apart = {"transitions": np.eye(3)[[[0, 0], [1, 2], [2, 1]]], "rewards": [[9, 9], [1, 0], [2, 0]]}
    mdp = from_arrays(apart | {"initial": [0, 1, 0], "discount": 1}).model
    assert planning.optimal_return(mdp) == pytest.approx(2), "a state that cannot be reached is no obstacle"
    with pytest.raises(InputError, match="never ends"):
        from_arrays(line(5, 1) | {"terminal": [0, 0, 0, 0, 1]})


def test_a_model_without_a_horizon_does_not_make_one_up():
    task = from_arrays(line(3, 0.9) | {"horizon": 2})
    with pytest.raises(InputError, match="needs a task with a horizon"):
        _ = task.model.horizon
    env = task.make_env()
    env.reset(seed=0)
    assert [env.step(1)[:4] for _ in range(2)] == [(1, 0, False, False), (2, 0, False, True)]
    with pytest.raises(InputError, match="differs between stages"):
        from_arrays(line(3, 0.9) | {"rewards": np.arange(12).reshape(2, 3, 2)})


def test_an_action_that_is_not_available_plays_the_first_that_is():
    content = line(3, None) | {"horizon": 4, "available": [[1, 1], [0, 1], [1, 1]]}
    mdp = from_arrays(content).model
    assert (planning.q_values(mdp)[:, 1, 0] == -np.inf).all()
    assert planning.mean_return(mdp, np.array([[1, 0, 0]] * 4)) == 2
    assert planning.q_values(mdp, np.array([[1, 0, 0]] * 4))[0, 0, 1] == 2
    with pytest.raises(InputError, match="not available: state 1, action 0"):
        from_arrays(content | {"target": [0, 0, 0]})
