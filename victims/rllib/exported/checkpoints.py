"""Reading a policy from RLlib's checkpoints, which are pickles and so must be trusted."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from pyarrow.fs import LocalFileSystem
from ray.rllib import core
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from ray.rllib.core.rl_module import MultiRLModule, RLModule
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES

from envs.adapter.layout import MISFITS, Layout, is_numeric
from envs.errors import InputError
from victims.rllib.exported.module_policy import CONNECTORS, MODULE, ModulePolicy
from victims.rllib.isolation import never_starting_ray

_MODULES = Path(core.COMPONENT_LEARNER_GROUP, core.COMPONENT_LEARNER, core.COMPONENT_RL_MODULE)
_PIPELINES = (core.COMPONENT_ENV_TO_MODULE_CONNECTOR, core.COMPONENT_MODULE_TO_ENV_CONNECTOR)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        with never_starting_ray(), torch.random.fork_rng(devices=[]):  # Building a module draws its weights.
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"RLlib cannot load {folder}: {type(error).__name__}: {error}") from None


def _load(kind: Any, folder: Path) -> Any:
    return kind.from_checkpoint(folder, filesystem=LocalFileSystem())


def read_saved(folder: Path) -> ModulePolicy:
    """Undoes `ModulePolicy.save_module`."""
    with _reading(folder):
        return ModulePolicy(
            _load(RLModule, folder / MODULE), *pickle.loads((folder / CONNECTORS).read_bytes())
        )


def read_checkpoint(folder: Path) -> ModulePolicy:
    """An algorithm's, with its connectors; or a module's, with the default ones. No algorithm is built."""
    with _reading(folder):
        of_algorithm = (folder / _MODULES).is_dir()
        module = _load(RLModule, folder / _MODULES if of_algorithm else folder)
        if isinstance(module, MultiRLModule):
            if len(names := sorted(module.keys())) > 1:
                raise InputError(
                    f"{folder} holds several modules ({', '.join(names)}). Name the folder of one"
                )
            module = module[names[0]]
        if of_algorithm:
            home = runner if (runner := folder / core.COMPONENT_ENV_RUNNER).is_dir() else folder
            inward, outward = (_load(ConnectorPipelineV2, home / name) for name in _PIPELINES)
        else:
            config = AlgorithmConfig()
            given = {INPUT_ENV_SINGLE_SPACES: (module.observation_space, module.action_space)}
            inward = config.build_env_to_module_connector(spaces=given)
            outward = config.build_module_to_env_connector(spaces=given)
        observe = partial(_one_by_one, inward.input_observation_space)
        return ModulePolicy(module, inward, outward, observe, partial(_batched, inward.input_action_space))


def _one_by_one(space: Space, stage: np.ndarray, observations: Any) -> Iterator[Any]:
    if is_numeric(space):
        try:
            layout = Layout(space)
            observations = layout.values_of(layout.rows_of(observations, (len(stage),)))
        except MISFITS as error:
            raise InputError(
                f"the checkpoint's policy takes a batch of {space}, but was given {error}"
            ) from None
    return iterate(batch_space(space, len(stage)), observations)


def _batched(space: Space, actions: Any) -> Any:
    return concatenate(space, list(actions), create_empty_array(space, len(actions)))
