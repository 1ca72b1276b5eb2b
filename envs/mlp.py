"""A trained network as a deterministic policy, in NumPy alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Shaped

from envs.errors import InputError

FORMAT = 1
ACTIVATIONS = ("tanh", "relu")

Layer = tuple[Float[np.ndarray, "input output"], Float[np.ndarray, "output"]]


def from_unit(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Maps [-1, 1] onto the bounds, and whatever lies beyond onto the nearer one."""
    return np.minimum(np.maximum(low + (action + 1) * ((high - low) / 2), low), high)


def layers_of(weights: Mapping[str, np.ndarray]) -> list[Layer]:
    depth = takewhile(lambda i: f"weight{i}" in weights, count())
    return [(weights[f"weight{i}"], weights[f"bias{i}"]) for i in depth]


def weights_of(layers: Sequence[Layer]) -> dict[str, np.ndarray]:
    """Copies, in float32."""
    return {
        f"{name}{i}": np.array(array, np.float32, order="C")
        for i, layer in enumerate(layers)
        for name, array in zip(("weight", "bias"), layer, strict=True)
    }


def forward(
    layers: Sequence[Layer], x: np.ndarray, activation: str = "relu"
) -> Float[np.ndarray, "step output"]:
    """`x` holds a row of inputs for each step or, if it is of integers, the positions of the ones in that row."""
    (weight, bias), *later = layers
    x = (weight[x].sum(axis=1) if x.dtype.kind == "i" else x @ weight) + bias
    for weight, bias in later:
        x = (np.maximum(x, 0, out=x) if activation == "relu" else np.tanh(x, out=x)) @ weight
        x += bias
    return x


@dataclass(frozen=True, eq=False)
class MlpPolicy:
    """`weights` is all there is to it, so `MlpPolicy(load_file(path))` undoes safetensors' `save_file`."""

    weights: Mapping[str, np.ndarray]

    def __post_init__(self) -> None:
        needed = {"format", "activation", "states", "squash", "low", "weight0", "bias0"}
        if not needed <= self.weights.keys() or self.weights["format"].item() != FORMAT:
            raise InputError(f"these are not the weights of a policy network in format {FORMAT}")

    @classmethod
    def build(
        cls,
        layers: Sequence[Layer],
        activation: str,
        action_space: spaces.Discrete | spaces.Box,
        *,
        states: int = 0,
        squash: bool = False,
    ) -> "MlpPolicy":
        """Copies the layers. The last gives each discrete action's score, or an action in [-1, 1].

        With `states`, the input is that many one-hot states followed by the one-hot stages. With `squash`,
        continuous actions go through tanh instead of being clipped.
        """
        header = dict(format=FORMAT, activation=ACTIVATIONS.index(activation), states=states, squash=squash)
        weights = {name: np.array([value], np.int64) for name, value in header.items()}
        if isinstance(action_space, spaces.Box):
            weights |= {"low": action_space.low.copy(), "high": action_space.high.copy()}
        else:
            weights["low"] = np.array([action_space.start], np.int64)
        return cls(weights | weights_of(layers))

    @property
    def layers(self) -> list[Layer]:
        return layers_of(self.weights)

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> Shaped[np.ndarray, "step ..."]:
        if states := self.weights["states"].item():
            stages = len(self.weights["weight0"]) - states
            x: np.ndarray = np.column_stack([state, states + stage % stages]).astype(np.int64)
        else:
            x = np.asarray(state, np.float32).reshape(-1, len(self.weights["weight0"]))
        x = forward(self.layers, x, ACTIVATIONS[self.weights["activation"].item()])
        low = self.weights["low"]
        if "high" not in self.weights:
            return low + x.argmax(axis=1)
        x = np.tanh(x) if self.weights["squash"].item() else x
        return from_unit(x.reshape(-1, *low.shape), low, self.weights["high"]).astype(low.dtype, copy=False)
