"""Lets compiled code train an RLModule in place."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from ray.rllib.core import DEFAULT_MODULE_ID

from victims.rllib.base import Linears
from victims.rllib.kernels.adam import Adam, blend
from victims.rllib.kernels.mlp import Mlp, aligned_zeros, weight_count
from victims.rllib.settings.options import scheduled
from victims.rllib.tuned.runner import Explorer

_LINE = 16
"""Floats in a cache line."""


class Parameters:
    """Moves networks into one flat vector. Their torch parameters and gradients become views of it."""

    def __init__(self, *networks: Linears, relu: bool, extra: torch.nn.Parameter | None = None) -> None:
        sizes = [
            [network[0][0].in_features, *(sum(part.out_features for part in layer) for layer in network)]
            for network in networks
        ]
        starts = np.cumsum([0, *(-(-weight_count(size) // _LINE) * _LINE for size in sizes)])
        total = starts[-1] + (0 if extra is None else len(extra))
        self.weights, self.gradient = aligned_zeros(total), aligned_zeros(total)
        self.extra, self.extra_gradient = self.weights[starts[-1] :], self.gradient[starts[-1] :]
        if extra is not None:
            _share(extra, self.extra, self.extra_gradient)
        self.networks: list[Mlp] = []
        for network, size, start in zip(networks, sizes, starts, strict=False):
            span = slice(start, start + weight_count(size))
            mlp = Mlp(size, relu, self.weights[span], self.gradient[span])
            self.networks.append(mlp)
            for layer, *views in zip(network, mlp.layers(mlp.weights), mlp.layers(mlp.gradient), strict=True):
                _share_layer(layer, *views)


def _share_layer(parts: Sequence[torch.nn.Linear], values: Any, gradients: Any) -> None:
    first = 0
    for part in parts:
        columns = slice(first, first := first + part.out_features)
        _share(part.weight, values[0][:, columns].T, gradients[0][:, columns].T)
        _share(part.bias, values[1][columns], gradients[1][columns])


def _share(parameter: torch.Tensor, value: np.ndarray, gradient: np.ndarray) -> None:
    value[...] = parameter.detach().numpy()
    parameter.data, parameter.grad = torch.from_numpy(value), torch.from_numpy(gradient)


class CompiledLearner:
    """Mixed into one of RLlib's torch learners. Its `build` sets `parts`, and one of `optimizers` for each."""

    config: Any
    module: Any
    parts: dict[str, Parameters]
    optimizers: dict[str, Adam]
    last_update = 0
    """The step of the latest update."""

    @property
    def torch_module(self) -> Any:
        return self.module[DEFAULT_MODULE_ID]

    @property
    def relu(self) -> bool:
        return self.config.model_config["fcnet_activation"] == "relu"

    def explorer(self, steps: Int[np.ndarray, "time"]) -> Explorer:
        """The policy for one fragment of the env runners, which will call it at each of these steps in turn."""
        raise NotImplementedError

    def current(self, schedule: float | list[list[float]]) -> float:
        """As in RLlib, a schedule moves on after each update, so the first update has its first value."""
        return float(scheduled(schedule, self.last_update))

    def descend(self, **rates: float) -> None:
        """Moves each part that is named down its gradient."""
        for name, rate in rates.items():
            self.optimizers[name].step(self.parts[name].weights, self.parts[name].gradient, rate)

    def warm_up(self) -> None:
        """Compiles or loads the kernels, so that this does not count as training."""
        mlp = Mlp([1, 1], False, aligned_zeros(2), aligned_zeros(2))
        mlp.backward(mlp(np.zeros((1, 1), np.float32)))
        Adam(2, 1.0).step(mlp.weights, mlp.gradient, 0.0)
        blend(mlp.weights, mlp.gradient, 0.0)

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """It needs none of torch's."""

    def _get_optimizer_state(self) -> dict[str, Any]:
        return {"optimizers": self.optimizers, "last_update": self.last_update}

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        vars(self).update(deepcopy(state))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def draw_categorical(policy: Mlp, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    logits = policy(inputs)
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def huber(error: np.ndarray, delta: float) -> tuple[float, np.ndarray]:
    """The mean Huber loss, and its gradient."""
    slope = np.minimum(np.maximum(error, -delta), delta)
    return float(slope @ (error - slope / 2)) / len(error), slope / len(error)
