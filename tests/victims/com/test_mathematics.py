"""The compiled pieces against path enumeration, linear programs and CVXPY, on random small instances."""

from itertools import product

import numpy as np
import pytest

from envs.adversarial.graph import layers
from tests.victims.com import plain
from victims.com import estimator, projection
from victims.com.play import occupancy
from victims.com.polytope import build, tighten, uniform

SHAPES = {
    "none": (3, 3, 2, (), False),
    "one-stage": (1, 2, 3, (), False),
    "first": (3, 2, 3, (0,), False),
    "middle": (4, 2, 2, (1,), False),
    "last": (3, 3, 2, (1,), False),
    "apart": (4, 2, 2, (0, 2), False),
    "together": (4, 2, 2, (0, 1), False),
    "block-first": (4, 2, 2, (0, 1), True),
    "block-last": (4, 2, 2, (1, 2), True),
}


class Case:
    def __init__(self, shape, seed):
        horizon, states, actions, adversarial, block = SHAPES[shape]
        self.rng = rng = np.random.default_rng([seed, horizon, states, *adversarial])
        initial = rng.dirichlet(np.ones(states)) * (np.arange(states) >= seed % 2)
        initial /= initial.sum()
        self.kernels = rng.dirichlet(np.ones(states), (horizon, states, actions))
        self.losses = rng.random((horizon, states, actions))
        self.graph = plain.Graph(horizon, initial, actions, adversarial, block)
        self.layers = layers(horizon, states, actions, np.count_nonzero(initial), adversarial, block)
        self.polytope = build(self.layers, initial, actions)
        self.policy = self.graph.random_policy(rng)
        self.ancestors = estimator.scratch(states, len(self.polytope.plans))
        self.newton = projection.scratch(
            len(self.graph.nodes), len(self.policy), self.graph.variables, states
        )

    def surround(self, radius):
        radii = radius * self.rng.random((2, *self.kernels.shape))
        self.polytope.low[:] = (self.kernels - radii[0]).clip(0)
        self.polytope.high[:] = (self.kernels + radii[1]).clip(max=1)
        return self.polytope.low, self.polytope.high

    def rho(self):
        return np.array([self.graph.rho(choice.node, self.kernels) for choice in self.graph.choices])

    def visits(self, choice):
        """The probability of each stage, state and action that a choice covers, once it is made."""
        visits = np.zeros_like(self.losses)
        stages = range(choice.stage, choice.stage + len(choice.plan))
        for chance, entered, actions in plain.walks(self.kernels, choice.stage, choice.state, choice.plan):
            visits[stages, [choice.state, *entered[:-1]], actions] += chance
        return visits

    def estimates(self, share, chance=1.0, gamma=0.0):
        """Each path's probability, and the estimate that it leads to."""
        records, rows = self.polytope.layers, []
        for odds, numbers, states, actions in self.graph.paths(self.policy, self.kernels):
            nodes, picks = np.divmod(numbers - records["choice"], records["width"])
            losses = self.losses[range(len(actions)), states[:-1], actions]
            trail = estimator.Trail(np.array(states), np.array(actions), losses, nodes, picks)
            rows.append((odds, np.zeros(len(self.policy))))
            estimator.estimate(
                self.polytope, self.policy, trail, chance, gamma, share, self.ancestors, rows[-1][1]
            )
        return map(np.array, zip(*rows, strict=True))

    def truth(self):
        return self.rho() * [(self.visits(choice) * self.losses).sum() for choice in self.graph.choices]

    def project(self, z):
        x = np.empty_like(z)
        return projection.project(self.polytope, z, x, self.newton), x


@pytest.fixture(params=list(product(SHAPES, range(2))), ids=str)
def case(request):
    return Case(*request.param)


def test_the_size_is_known_without_building(case):
    assert sum(layer.nodes for layer in case.layers) == len(case.graph.nodes)
    assert sum(layer.variables for layer in case.layers) == case.graph.variables


def test_occupancy_decomposes_into_com_times_rho(case):
    enumerated = np.zeros_like(case.losses)
    for chance, _, states, actions in case.graph.paths(case.policy, case.kernels):
        enumerated[range(len(actions)), states[:-1], actions] += chance
    case.surround(0)
    mu = [
        estimator.upper(case.polytope, case.policy, index, node, case.ancestors)
        for index, layer in enumerate(case.layers)
        for node in range(layer.nodes)
        for _ in range(layer.width)
    ] * case.policy
    assert mu == pytest.approx(case.graph.com(case.policy, case.kernels), abs=1e-13)
    visits = [case.visits(choice) for choice in case.graph.choices]
    assert np.tensordot(mu * case.rho(), visits, 1) == pytest.approx(enumerated, abs=1e-13)
    q, inside = np.empty_like(enumerated), np.empty((2, case.graph.states))
    occupancy(case.polytope, case.policy, case.kernels, np.empty(len(case.graph.nodes)), inside, q)
    assert q == pytest.approx(enumerated, abs=1e-13)


@pytest.mark.parametrize("share", [True, False])
def test_the_estimate_is_unbiased_with_exact_kernels(case, share):
    case.surround(0)
    odds, estimates = case.estimates(share, chance=0.25)
    assert 0.25 * odds @ estimates == pytest.approx(case.truth(), abs=1e-12)


def test_the_estimate_is_optimistic_otherwise(case):
    case.surround(0.2)
    odds, estimates = case.estimates(share=True, gamma=0.01)
    assert (odds @ estimates < case.truth()).all()


def test_sharing_lowers_the_second_moment():
    case, moments = Case("block-first", 0), []
    case.surround(0)
    for share in (True, False):
        odds, estimates = case.estimates(share)
        moments.append(odds @ estimates**2 @ case.graph.com(case.policy, case.kernels))
    assert moments[0] < 0.75 * moments[1]


def test_upper_com_against_linear_programs(case):
    low, high = case.surround(0.3)
    for index, layer in enumerate(case.polytope.layers):
        node = case.rng.integers(layer["nodes"])
        ours = estimator.upper(case.polytope, case.policy, index, node, case.ancestors)
        assert ours == pytest.approx(case.graph.upper(case.policy, low, high, layer["node"] + node), abs=1e-9)


def test_the_start_is_the_uniform_policy_under_uniform_kernels(case):
    x = uniform(case.layers, case.polytope.supply)
    policy = np.concatenate([np.full(len(numbers), 1 / len(numbers)) for numbers in case.graph.at])
    expected = case.graph.com(policy, np.full_like(case.kernels, 1 / case.graph.states))
    assert case.graph.masses(x) == pytest.approx(expected)
    assert case.project(x)[0] == 0


@pytest.mark.parametrize("radius", [0.02, 0.3, 100])
def test_projection_against_cvxpy(case, radius):
    z = uniform(case.layers, case.polytope.supply) * np.exp(case.rng.normal(size=case.graph.variables))
    constraints = case.graph.constraints(*case.surround(radius))
    steps, x = case.project(z)
    assert 0 < steps <= 12
    expected = plain.project(z, *constraints)
    assert x == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("radius", [1e-9, 0.1, 100])
def test_projection_balances_masses_thirty_orders_apart(case, radius):
    balance, supply, intervals = case.graph.constraints(*case.surround(radius))
    for _ in range(10):
        steps, x = case.project(10 ** case.rng.uniform(-30, 0, case.graph.variables))
        assert steps > 0
        assert (abs(balance @ x - supply) <= 2e-9 * (abs(balance) @ x + supply)).all()
        assert (intervals @ x <= 1e-12).all()


def test_a_failed_projection_says_so():
    case = Case("middle", 0)
    assert case.project(np.full(case.graph.variables, np.nan))[0] == -1


def test_intervals_are_bernstein():
    low, high = np.empty((2, 3))
    tighten(np.array([0.0, 100, 301]), 6.0, 0.5, low, high)
    mean = np.array([0, 100, 301]) / 401
    radius = 0.5 * (2 * np.sqrt(mean * 6 / 400) + 14 * 6 / 1200)
    assert low == pytest.approx([0, *(mean - radius)[1:]])
    assert high == pytest.approx(mean + radius)
