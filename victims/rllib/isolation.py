"""Keeps RLlib from starting Ray, listening on the LAN, sharing global generators, and warning about itself."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import ray
import torch
from ray._private import auto_init_hook
from ray.air._internal import torch_utils
from ray.exceptions import RayTaskError
from ray.rllib.algorithms import algorithm
from ray.rllib.connectors import connector_v2
from ray.rllib.env import env_runner_group
from ray.tune.trainable import trainable

from envs.adapter.randomness import PrivateSources
from envs.errors import RunError

_JOIN_GROUP = "ray.train.torch.config._setup_torch_process_group"
_NOISE = ("on the new API stack", "RLModuleConfig", "Install gputil")
for _name in (
    "rllib.algorithms.algorithm_config",
    "rllib.algorithms.sac.sac",
    "_common.deprecation",
    "tune.utils.util",
):
    logging.getLogger(f"ray.{_name}").addFilter(lambda line: not any(n in line.getMessage() for n in _NOISE))
warnings.filterwarnings("ignore", ".*Overriding environment rllib-")
# To see its caller's arguments, each connector would look up the source of every frame on the stack.
connector_v2.inspect = SimpleNamespace(**vars(inspect) | {"stack": partial(inspect.stack, context=0)})


class _AbsentRay(ModuleType):
    """What a few of RLlib's modules see as `ray` while no Ray is running."""

    put = staticmethod(lambda value: value)
    util = SimpleNamespace(get_node_ip_address=lambda: "127.0.0.1")

    def __getattr__(self, name: str) -> Any:
        return getattr(ray, name)


@contextmanager
def never_starting_ray() -> Iterator[None]:
    """Lets an algorithm with no remote runner work where Ray is not running. `ray` itself keeps its functions.

    RLlib puts its config and weights in the object store even when nobody will fetch them. That would start
    Ray with its defaults, which listen on the LAN and contact outside addresses.
    """
    with ExitStack() as patches:
        if not ray.is_initialized():
            patches.enter_context(patch.object(auto_init_hook, "enable_auto_connect", False))
            for module in (algorithm, env_runner_group, trainable):
                patches.enter_context(patch.object(module, "ray", _AbsentRay("ray")))
            # Told that Ray has assigned it no GPU, a learner takes the config's `local_gpu_idx`.
            patches.enter_context(patch.object(torch_utils, "get_devices", list))
        yield


@contextmanager
def learners_on_loopback(folder: Path) -> Iterator[None]:
    """On a Ray that listens on loopback alone, remote learners that start within this meet in a file in `folder`.

    torch would have them meet at a server of its own, which listens on every address.
    """

    def join_group(**options: Any) -> None:  # Runs in a learner's process, which has the real one.
        resolve_name(_JOIN_GROUP)(**options | {"init_method": (folder / "learners").as_uri()})

    on_loopback = ray.is_initialized() and ray.util.get_node_ip_address() == "127.0.0.1"
    with patch(_JOIN_GROUP, join_group) if on_loopback else nullcontext():
        yield


class GlobalGenerators:
    """One victim's own copy of Python's, NumPy's and torch's global generators, from which RLlib draws."""

    def __init__(self, seed: int) -> None:
        self._on_cpu = PrivateSources(["numpy", "random", "torch"], seed)
        self._on_gpu: np.ndarray | None = None
        """RLlib seeds it when it first uses it."""

    def _swap_on_gpu(self) -> None:
        if torch.cuda.is_initialized():
            state, self._on_gpu = self._on_gpu, torch.cuda.get_rng_state().numpy()
            if state is not None:
                torch.cuda.set_rng_state(torch.tensor(state))

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._on_cpu:
            self._swap_on_gpu()
            try:
                yield
            finally:
                self._swap_on_gpu()

    @contextmanager
    def inside_rllib(self) -> Iterator[None]:
        """For each call into a victim's algorithm."""
        try:
            with never_starting_ray(), self.installed():
                yield
        except RayTaskError as error:
            if isinstance(error.cause, RunError):
                raise error.cause from None  # From a remote runner: keep the message, drop the traceback.
            raise
