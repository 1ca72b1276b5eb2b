"""Keeps RLlib from starting Ray, sharing the global random generators, and warning about itself."""

import logging
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import ray
import torch

from envs.errors import RunError

_NOISE = ("on the new API stack", "RLModuleConfig")
for _name in ("rllib.algorithms.algorithm_config", "rllib.algorithms.sac.sac", "_common.deprecation"):
    logging.getLogger(f"ray.{_name}").addFilter(lambda line: not any(n in line.getMessage() for n in _NOISE))
warnings.filterwarnings("ignore", ".*Overriding environment rllib-")


@contextmanager
def never_starting_ray() -> Iterator[None]:
    """Lets an algorithm with no remote runner work where Ray is not running.

    RLlib puts its config and weights in the object store even when nobody will fetch them. That would start
    Ray with its defaults, which listen on the LAN and contact outside addresses.
    """
    if ray.is_initialized():
        yield
        return

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RunError("these settings need Ray: build the victim within testbed.launcher.ray_running()")

    with (
        patch.multiple(ray, init=refuse, put=lambda value: value),
        patch.object(ray.util, "get_node_ip_address", lambda: "127.0.0.1"),
    ):
        yield


def _swap(states: tuple[Any, ...]) -> tuple[Any, ...]:
    before = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002
    torch.set_rng_state(torch.tensor(states[2]))
    return before


class GlobalGenerators:
    """One victim's own copy of Python's, NumPy's and torch's global generators, from which RLlib draws."""

    def __init__(self, seed: int) -> None:
        self._states: tuple[Any, ...] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state().numpy(),
        )

    @contextmanager
    def installed(self) -> Iterator[None]:
        outer = _swap(self._states)
        try:
            yield
        finally:
            self._states = _swap(outer)
