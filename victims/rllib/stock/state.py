"""What a victim reads from an algorithm with RLlib's own components: its figures, and all that it has learned."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.debug import update_global_seed_if_necessary
from ray.rllib.utils.metrics import LEARNER_RESULTS

FIGURES = (
    "policy_loss",
    "pi_loss",
    "vf_loss",
    "entropy",
    "mean_kl_loss",
    "qf_loss",
    "qf_twin_loss",
    "alpha_value",
)
_LEFT_OUT = ("curr_log_alpha", "curr_kl_coeffs_per_module")
"""Learner tensors that RLlib's checkpoints lose: SAC's temperature and the KL coefficient."""


def figures_of(result: Mapping[str, Any]) -> dict[str, float]:
    """The losses and so on in the result of `Algorithm.train`."""
    learned = result.get(LEARNER_RESULTS, {}).get(DEFAULT_MODULE_ID, {})
    return {name: float(learned[name]) for name in FIGURES if name in learned}


def snapshot_of(algorithm: Any) -> dict[str, Any]:
    """Everything but the environments. RLlib's own checkpoints leave out too much."""
    buffer = algorithm.local_replay_buffer
    return {
        "algorithm": algorithm.get_state(),
        "learner": _each_learner(algorithm, _left_out)[0],
        "replay": None if buffer is None else (buffer.get_state(), buffer.rng),
    }


def resume_from(algorithm: Any, snapshot: dict[str, Any], steps: int) -> None:
    snapshot = deepcopy(snapshot)
    algorithm.set_state(snapshot["algorithm"])
    tensors, target_updates = snapshot["learner"]
    _each_learner(algorithm, partial(_put_back, tensors, target_updates, steps))
    if snapshot["replay"]:
        stored, algorithm.local_replay_buffer.rng = snapshot["replay"]
        algorithm.local_replay_buffer.set_state(stored)
    algorithm.env_runner_group.foreach_env_runner(partial(_move_seed, steps))
    algorithm.env_runner_group.sync_env_runner_states(
        config=algorithm.config,
        env_steps_sampled=steps,
        env_to_module=algorithm.env_to_module_connector,
        module_to_env=algorithm.module_to_env_connector,
    )


def _each_learner(algorithm: Any, function: Any) -> list[Any]:
    return [result.get() for result in algorithm.learner_group.foreach_learner(function)]


def _left_out(learner: Any) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    tensors = {
        name: getattr(learner, name)[DEFAULT_MODULE_ID].detach().cpu().numpy()
        for name in _LEFT_OUT
        if hasattr(learner, name)
    }
    return tensors, dict(getattr(learner, "last_update_ts_by_mid", {}))


def _put_back(
    tensors: dict[str, np.ndarray], target_updates: dict[str, int], steps: int, learner: Any
) -> None:
    for name, value in tensors.items():
        getattr(learner, name)[DEFAULT_MODULE_ID].data.copy_(torch.tensor(value))
    if target_updates:
        learner.last_update_ts_by_mid.update(target_updates)
    if hasattr(learner, "entropy_coeff_schedulers_per_module"):
        learner.entropy_coeff_schedulers_per_module[DEFAULT_MODULE_ID].update(steps)


def _move_seed(steps: int, runner: Any) -> None:
    """So that a resumed run does not replay the environments' and a remote runner's first draws."""
    runner._seed += steps
    if runner.worker_index:
        update_global_seed_if_necessary("torch", runner._seed)
