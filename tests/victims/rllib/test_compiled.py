"""The compiled kernels against NumPy and torch."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from victims.rllib.kernels.adam import Adam, descend
from victims.rllib.kernels.mlp import Mlp, backward, forward, weight_count

SIZES = st.sampled_from([1, 2, 7, 8, 9, 31, 63, 64, 65, 128, 150])


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def whole(compact, ones, inputs):
    """The inputs for which these rows stand."""
    x = np.eye(inputs, dtype=np.float32)[compact[:, :ones].astype(int)].sum(axis=1)
    x[:, inputs - compact.shape[1] + ones :] += compact[:, ones:]
    return x


@settings(max_examples=150)
@given(
    sizes=st.lists(SIZES, min_size=3, max_size=5),
    rows=st.sampled_from([1, 5, 64, 130]),
    relu=st.booleans(),
    ones=st.sampled_from([0, 0, 1, 3]),
)
@example(sizes=[4, 256, 256, 1], rows=256, relu=True, ones=0)
@example(sizes=[2, 150, 130, 3], rows=129, relu=True, ones=0)
@example(sizes=[17, 70, 150, 12], rows=130, relu=True, ones=2)
@example(sizes=[3, 128, 9, 128, 2], rows=128, relu=True, ones=0)
def test_network_and_its_gradients_equal_autograd(sizes, rows, relu, ones):
    rng, count = np.random.default_rng(sizes), weight_count(sizes)
    mlp = Mlp(sizes, relu, normal(rng, count) / 5, np.full(count, np.nan, np.float32), ones)
    for _, bias in mlp.layers(mlp.weights):
        bias *= 10 ** rng.integers(2, size=len(bias))  # Some units are then always on, and some always off.
    last, delta = min(3, sizes[0]), normal(rng, rows, sizes[-1])
    positions = np.float32(rng.integers(sizes[0], size=(rows, ones)))
    compact = np.hstack([positions, normal(rng, rows, last if ones else sizes[0])])
    inputs = whole(compact, ones, sizes[0])
    leaves = [
        torch.tensor(a, dtype=float, requires_grad=True) for layer in mlp.layers(mlp.weights) for a in layer
    ]
    x = y = torch.tensor(inputs, dtype=float, requires_grad=True)
    for i in range(0, len(leaves), 2):
        y = (y if i == 0 else y.relu() if relu else y.tanh()) @ leaves[i] + leaves[i + 1]
    y.backward(torch.tensor(delta, dtype=float))

    def close(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * max(1, theirs.abs().max().item()))

    def differentiate(at_inputs):
        forward(mlp.network(rows), compact, np.empty_like(delta))
        backward(mlp.network(rows), compact, delta, at_inputs)
        return at_inputs

    close(mlp(compact), y.detach())
    close(differentiate(np.empty((rows, last), np.float32)), x.grad[:, -last:])
    assert np.isnan(mlp.gradient).all()
    differentiate(compact[:0])
    close(mlp.gradient, torch.cat([leaf.grad.ravel() for leaf in leaves]))
    assert np.array_equal(pickle.loads(pickle.dumps(mlp))(compact), mlp(compact))


def test_tanh_is_exact_to_rounding_over_the_whole_line():
    mlp = Mlp([1, 1, 1], False, np.float32([1, 0, 1, 0]), np.zeros(4, np.float32))
    x = np.float32([*np.linspace(-12, 12, 10_001), -1e30, 1e30, 1e-20])[:, None]
    np.testing.assert_allclose(mlp(x), np.tanh(x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize(("sizes", "rows"), [([3, 5, 1], 2), ([3, 64, 64, 1], 2), ([3, 128, 128, 1], 128)])
def test_nan_passes_through_the_activations(sizes, rows, relu):
    weights = np.ones(weight_count(sizes), np.float32)
    weights[0] = np.nan
    assert np.isnan(Mlp(sizes, relu, weights, weights.copy())(np.ones((rows, 3), np.float32))).all()


def test_arrays_that_do_not_fit_are_refused():
    mlp = Mlp([2, 3, 1], True, np.ones(13, np.float32), np.ones(13, np.float32))
    with pytest.raises(ValueError, match="do not fit"):
        mlp(np.ones((4, 5), np.float32))


@pytest.mark.parametrize("max_norm", [None, 3.0])
def test_adam_equals_torch(max_norm):
    rng = np.random.default_rng(0)
    adam = Adam.of(100, 1e-3, max_norm)
    weights, gradient = adam.table[:2, :100]
    weights[:] = normal(rng, 100)
    theirs = torch.tensor(weights, requires_grad=True)
    optimizer = torch.optim.Adam([theirs], lr=0.01, eps=1e-3)
    for step in range(30):
        gradient[:] = normal(rng, 100) / (1 + step % 7)
        theirs.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([theirs], max_norm or np.inf)
        optimizer.step()
        descend(adam, 0.01)
    np.testing.assert_allclose(weights, theirs.detach(), atol=2e-6)
