"""Lets compiled code train an RLModule in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from ray.rllib.core import DEFAULT_MODULE_ID

from victims.rllib.base import Linears
from victims.rllib.kernels.adam import Adam, whole_lines
from victims.rllib.kernels.mlp import Mlp, weight_count
from victims.rllib.settings.options import scheduled
from victims.rllib.tuned.experience import Batch
from victims.rllib.tuned.runner import Explorer


class Parameters:
    """Moves networks into one flat vector, with its optimiser. Their torch parameters and gradients become views."""

    def __init__(
        self, config: Any, *networks: Linears, epsilon: float = 1e-8, extra: torch.nn.Parameter | None = None
    ) -> None:
        sizes = [
            [network[0][0].in_features, *(sum(part.out_features for part in layer) for layer in network)]
            for network in networks
        ]
        starts = np.cumsum([0, *(whole_lines(weight_count(size)) for size in sizes)])
        total = starts[-1] + (0 if extra is None else len(extra))
        self.adam = Adam.of(total, epsilon, config.grad_clip)
        self.weights, self.gradient = self.adam.table[:2, :total]
        self.extra, self.extra_gradient = self.weights[starts[-1] :], self.gradient[starts[-1] :]
        if extra is not None:
            _share(extra, self.extra, self.extra_gradient)
        relu = config.model_config["fcnet_activation"] == "relu"
        self.networks: list[Mlp] = []
        for network, size, start in zip(networks, sizes, starts, strict=False):
            span = slice(start, start + weight_count(size))
            mlp = Mlp(
                size,
                relu,
                self.weights[span],
                self.gradient[span],
                config.env_config["task_spec"].observer.ones,
            )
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
    """Mixed into one of RLlib's torch learners. Its `build` sets `policy`, and `parts` to all that it trains."""

    config: Any
    module: Any
    parts: list[Parameters]
    policy: Mlp
    last_update = 0
    """The step of the latest update."""
    saved: tuple[str, ...] = ("last_update",)

    @property
    def torch_module(self) -> Any:
        return self.module[DEFAULT_MODULE_ID]

    def explorer(self, steps: Int[np.ndarray, "time"]) -> Explorer:
        """The policy for one fragment of the env runners, which will call it at each of these steps in turn."""
        raise NotImplementedError

    def current(self, schedule: float | list[list[float]]) -> float:
        """As in RLlib, a schedule moves on after each update, so the first update has its first value."""
        return float(scheduled(schedule, self.last_update))

    def warm_up(self, blank: Batch) -> None:
        """Compiles or loads the kernels, so that this does not count as training."""
        raise NotImplementedError

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """It needs none of torch's."""

    def _get_optimizer_state(self) -> dict[str, Any]:
        """With the weights, since SAC's temperature is not among the module's."""
        optimizers = [(part.adam.table, part.adam.taken) for part in self.parts]
        return {"optimizers": optimizers} | {name: getattr(self, name) for name in self.saved}

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self.parts, state["optimizers"], strict=True):
            part.adam.table[:], part.adam.taken[:] = saved
        vars(self).update({name: state[name] for name in self.saved})
