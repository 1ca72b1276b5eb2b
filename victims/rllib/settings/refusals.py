"""RLlib's config takes any name and value, and its new API stack ignores many. These checks do not."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from difflib import get_close_matches
from fnmatch import fnmatch
from typing import Any

from pydantic import FiniteFloat
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models.utils import get_activation_fn

from envs.errors import InputError, unknown
from envs.mlp import ACTIVATIONS
from envs.options import Count
from victims.rllib.settings.options import CODE, validated

REFUSED = {
    "the run's env and seed settle it": "env env_config observation_space action_space seed",
    "actions are always clipped and rescaled to the task's bounds": "normalize_actions clip_actions",
    "the testbed evaluates the victim": "*evaluat* *eval_runner* off_policy_* ope_*",
    "the testbed places the victim": "placement_strategy *_for_main_process",
    "there is one learner, in the victim's process (see victim.device)": (
        "num_learners num_gpus num_?pus_per_learner custom_resources_per_learner *aggregator*"
    ),
    "offline data would bypass the attacker": (
        "input_* output* offline_* prelearner_* materialize_* *_batches_kwargs dataset_* postprocess_inputs "
        "ignore_final_observation actions_in_input_normalized shuffle_buffer_size"
    ),
    "a victim is one agent": "policies* policy_map* policy_states_* count_steps_by observation_fn",
    "the victim needs a local env runner": "create_local_env_runner",
    "the testbed's checkpoints always hold everything": (
        "store_buffer_in_checkpoints checkpoint_* export_native_model_files"
    ),
    "only RLlib's new API stack on torch is used": "enable_* framework_str tf_* local_tf_* eager_*",
    "networks are set by victim.model_config": "model q_model_config policy_model_config hiddens",
    "give the schedule as the setting's own value": "*_schedule",
    "RLlib's new API stack ignores it (lambda_=1 turns GAE off)": "use_gae",
    "RLlib's new API stack ignores it": (
        "noisy sigma0 exploration_config optimizer optimization adam_epsilon observation_filter preprocessor_pref "
        "extra_python_* torch_compile_worker* render_env action_mask_key compress_observations remote_* "
        "sample_collector sampler_* *_worker_filter_stats sync_filters_* fake_sampler keep_per_episode_* "
        "before_learn_on_batch categorical_distribution_temperature replay_sequence_length *env_runner_state_server*"
    ),
}
"""Patterns of settings, under the reason why they are refused."""

_KINDS: dict[Any, Any] = {bool: bool, int: int, float: FiniteFloat, "n_step": Count | tuple[Count, Count]}


def checked(config: Any, declared: Collection[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, where those not `declared` have the type of RLlib's default."""
    # RLlib marks a deprecated setting with -1.
    public = {name for name, value in vars(config).items() if not name.startswith("_") and value != -1}
    known, settings = public - {"algo_class"} | {*declared}, dict(settings)
    for name, value in settings.items():
        if name not in known:
            hint = "".join(f"Did you mean {closest!r}? " for closest in get_close_matches(name, known, n=1))
            raise InputError(
                f"unknown victim option {name!r}. {hint}It takes RLlib's {type(config).__name__} keys."
            )
        for reason, patterns in REFUSED.items():
            if any(fnmatch(name, pattern) for pattern in patterns.split()):
                raise InputError(f"victim.{name} cannot be set: {reason}")
        if value is not None and any(fnmatch(name, pattern) for pattern in CODE):
            kind: Any = type[RLlibCallback] if name == "callbacks_class" else Callable
            validated(kind | list[kind], value, f"victim.{name}")
        elif name not in declared:
            kind = _KINDS.get(name, _KINDS.get(type(getattr(config, name)), Any))
            settings[name] = validated(kind, value, f"victim.{name}")
    _check_network(settings["model_config"])
    if "replay_buffer_config" in settings:
        _check_buffer(settings["replay_buffer_config"])
        for name in {"num_epochs", "minibatch_size", "shuffle_batch_per_epoch"} & settings.keys():
            raise InputError(
                f"victim.{name} cannot be set: only ppo makes epochs (see victim.updates_per_step)"
            )
    return settings


@contextmanager
def refused_by_rllib() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AssertionError, AttributeError) as error:
        reason = str(error).split("\nTo suppress")[0]
        raise InputError(f"RLlib refuses the victim's settings: {reason}") from None


def _check_network(network: Mapping[str, Any]) -> None:
    defaults = asdict(DefaultModelConfig())
    for name, value in network.items():
        if name not in defaults:
            raise unknown("key of victim.model_config", name, defaults)
        if name.startswith(("use_lstm", "lstm_", "conv_", "max_seq_len")) and value != defaults[name]:
            raise InputError(f"victim.model_config.{name} cannot be set: a policy here takes one flat state")
        if name.endswith("_activation"):
            try:
                get_activation_fn(value, "torch")
            except (ValueError, AttributeError, TypeError):
                raise unknown("activation", value, (*ACTIVATIONS, "elu", "silu")) from None


def _check_buffer(buffer: Mapping[str, Any]) -> None:
    keys = ("type", "capacity", *(("alpha", "beta") if "Prioritized" in buffer["type"] else ()))
    for name in buffer.keys() - set(keys):
        raise unknown(f"victim.replay_buffer_config key for {buffer['type']}", name, keys)
