"""The torch pieces that CTRL's training and its victim share."""

from itertools import pairwise

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from envs.errors import InputError
from envs.representation.network import HALF, LearnedFeatures


def checked_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"torch cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def moments(space: spaces.Space, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and spread that standardise an input. One-hot rows are left as they are."""
    if isinstance(space, spaces.Discrete):
        return np.zeros(encoded.shape[1], np.float32), np.ones(encoded.shape[1], np.float32)
    spread = encoded.std(axis=0)
    return encoded.mean(axis=0), np.where(spread > 1e-6, spread, 1)


def mlp(sizes: list[int], rng: np.random.Generator) -> nn.Sequential:
    """A ReLU network with torch's usual starting weights, drawn without touching torch's own generator."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        weight, bias = (rng.uniform(-1, 1, shape) / np.sqrt(inputs) for shape in ((inputs, outputs), outputs))
        layers += [_linear(weight, bias), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _linear(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    layer = nn.Linear(len(weight), len(bias), device="meta")
    layer.weight = nn.Parameter(torch.tensor(weight.T, dtype=torch.float32).contiguous())
    layer.bias = nn.Parameter(torch.tensor(bias, dtype=torch.float32))
    return layer


def arrays(network: nn.Sequential) -> list[tuple[np.ndarray, np.ndarray]]:
    """Copies of each layer's weight, as (input, output), and bias."""
    linear = [layer for layer in network if isinstance(layer, nn.Linear)]
    return [(x.weight.numpy(force=True).T.copy(), x.bias.numpy(force=True).copy()) for x in linear]


class FeatureNetwork(nn.Module):
    """`LearnedFeatures`, with gradients."""

    def __init__(self, body: nn.Sequential) -> None:
        super().__init__()
        self.body = body

    @classmethod
    def frozen(cls, features: LearnedFeatures) -> "FeatureNetwork":
        layers = [part for layer in features.layers for part in (_linear(*layer), nn.ReLU())]
        return cls(nn.Sequential(*layers[:-1])).requires_grad_(False)

    def forward(self, pairs: torch.Tensor) -> torch.Tensor:
        direction = nn.functional.normalize(self.body(pairs), dim=-1)
        return nn.functional.pad(direction, (0, 1), value=1.0) * float(HALF)
