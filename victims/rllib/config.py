"""From a victim's options to an RLlib config. A setting is honoured or refused, and never ignored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from fnmatch import fnmatch
from math import nextafter
from typing import Any

import torch
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models.utils import get_activation_fn

from envs.errors import InputError, unknown
from envs.mlp import ACTIVATIONS
from victims.rllib.base import Family
from victims.rllib.options import Group, Table, validated
from victims.rllib.stock import RecordingEnv, StockEnvRunner
from victims.rllib.tuned.runner import FlatEnvRunner
from victims.rllib.world import World

REFUSED = {
    "the run's env and seed settle it": "env env_config observation_space action_space seed",
    "actions are always clipped and rescaled to the task's bounds": "normalize_actions clip_actions",
    "the testbed evaluates": "evaluation_* custom_evaluation_function off_policy_estimation_methods",
    "every step must come from the task and pass the attacker": "input_* offline_*",
    "a victim is one agent": "policies* policy_map* count_steps_by",
    "there is one learner, in the victim's process (see victim.device)": (
        "num_learners num_cpus_per_learner num_gpus_per_learner num_gpus num_aggregator_actors_per_learner"
    ),
    "the victim needs a local env runner": "create_local_env_runner",
    "the replay buffer is always saved": "store_buffer_in_checkpoints",
    "only RLlib's new API stack on torch is used": "enable_* framework_str tf_* local_tf_* eager_*",
    "RLlib's new API stack ignores it (networks are set by victim.model_config)": (
        "model q_model_config policy_model_config hiddens noisy sigma0 exploration_config optimizer "
        "optimization adam_epsilon observation_filter preprocessor_pref *_schedule"
    ),
}
"""Patterns of settings, under the reason why they are refused."""

_SET_BY_METHOD = {
    "model_config": "rl_module",
    "rl_module_spec": "rl_module",
    "learner_class": "learners",
    "learner_connector": "learners",
    "env_to_module_connector": "env_runners",
    "module_to_env_connector": "env_runners",
    "callbacks_class": "callbacks",
}
_CHANGE_THE_POLICY = ("model_config", "rl_module_spec", "env_to_module_connector", "module_to_env_connector")
_ASKS_FOR_STOCK = {"stock": True, "device": "cuda", "small_critic": False}
_BASE = {
    "grad_clip_by": "global_norm",
    "min_time_s_per_iteration": 0,
    "min_sample_timesteps_per_iteration": 0,
    "sample_timeout_s": None,
    # A lost runner ends the run, which then resumes from a checkpoint, with the attacker's state to match.
    "restart_failed_env_runners": False,
    "log_sys_usage": False,
}


@dataclass(frozen=True)
class Plan:
    config: Any
    stock_for: list[str]
    """The options for whose sake RLlib's stock components are used. When empty, the tuned ones are."""
    plain_policy: bool
    """Whether the policy is a bare multilayer perceptron."""


def plan(family: Family, table: Table, options: Mapping[str, Any], world: World, seed: int) -> Plan:
    """`options` have been resolved against `table`."""
    config = family.stock.get_default_config().update_from_dict(_BASE)
    config.environment(RecordingEnv, env_config={"world": world}, disable_env_checking=True)
    own = {name for name, option in table.items() if not isinstance(option, Group) and option.own}
    settings = {name: value for name, value in options.items() if name not in own}
    _check_names(config, table, settings)
    for name in settings.keys() - table.keys() - _SET_BY_METHOD.keys():
        if type(usual := getattr(config, name)) in (bool, int, float) and name not in (
            "n_step",
            "clip_rewards",
        ):
            settings[name] = validated(
                bool if usual is True or usual is False else int | float, settings[name], f"victim.{name}"
            )
    family.configure(config, options)
    stock_for = [name for name, value in _ASKS_FOR_STOCK.items() if options.get(name) == value]
    stock_for += _beyond_tuned(config, table, settings)
    if options["device"] == "cuda":
        if not torch.cuda.is_available():
            raise InputError("victim.device is cuda, but torch finds no GPU here")
        settings["num_gpus_per_learner"] = 1
    if stock_for:
        if options.get("huber_delta", 1) != 1:
            raise InputError(
                f"victim.huber_delta must be 1 in RLlib's own learner, which {stock_for[0]} needs"
            )
        settings = {"env_runner_cls": StockEnvRunner, "seed": seed} | settings
        if world.observer.running:
            if "env_to_module_connector" in settings:
                raise InputError("victim.scale_observations=running clashes with env_to_module_connector")
            settings["env_to_module_connector"] = lambda env, spaces, device: MeanStdFilter()
    else:
        settings |= {"env_runner_cls": FlatEnvRunner, "learner_class": family.learner}
    _apply(config, settings)
    config.algo_class = family.stock if stock_for else family.tuned
    plain = not any(name.startswith(_CHANGE_THE_POLICY) for name in stock_for)
    return Plan(config, stock_for, plain and not (stock_for and world.observer.running))


def _check_names(config: Any, table: Table, settings: Mapping[str, Any]) -> None:
    deprecated = {name for name, value in vars(config).items() if value == -1 and name not in table}
    known = {name for name in vars(config) if not name.startswith("_")} - deprecated - {"algo_class"}
    known |= {*_SET_BY_METHOD, *table}
    for name in settings:
        if name not in known:
            closest = get_close_matches(name, known, n=1)
            hint = f"Did you mean {closest[0]!r}? " if closest else ""
            raise InputError(
                f"unknown victim option {name!r}. {hint}It takes {type(config).__name__}'s settings."
            )
        for reason, patterns in REFUSED.items():
            if any(fnmatch(name, pattern) for pattern in patterns.split()):
                raise InputError(f"victim.{name} cannot be set: {reason}")
    network = settings["model_config"]
    for name in network.keys() - asdict(DefaultModelConfig()).keys():
        raise unknown("key of victim.model_config", name, asdict(DefaultModelConfig()))
    if network.get("use_lstm"):
        raise InputError("victim.model_config.use_lstm cannot be set: a policy is judged on single states")
    try:
        get_activation_fn(network["fcnet_activation"], "torch")
    except ValueError:
        raise unknown("activation", network["fcnet_activation"], (*ACTIVATIONS, "elu", "silu")) from None


def _beyond_tuned(config: Any, table: Table, settings: Mapping[str, Any]) -> list[str]:
    """The settings that the tuned components do not implement. They do implement what `config` holds now."""
    groups = {"model_config": asdict(DefaultModelConfig()) | config.model_config}
    names = []
    for name, value in settings.items():
        if isinstance(group := table.get(name), Group):
            usual = groups.get(name, {})
            names += [f"{name}.{key}" for key in value if key not in group and value[key] != usual.get(key)]
        elif name not in table and (name in _SET_BY_METHOD or value != getattr(config, name)):
            names.append(name)
    if settings["model_config"]["fcnet_activation"] not in ACTIVATIONS:
        names.append("model_config.fcnet_activation")
    kind = settings.get("replay_buffer_config", {}).get("type", "EpisodeReplayBuffer")
    return names + ["replay_buffer_config.type"] * (kind != "EpisodeReplayBuffer")


def _apply(config: Any, settings: dict[str, Any]) -> None:
    settings["model_config"] = config._model_config | settings["model_config"]
    settings["train_batch_size_per_learner"] = settings["train_batch_size"]
    try:
        for name, value in settings.items():
            if value == -1:  # RLlib's mark of a deprecated setting, which it would drop
                value = nextafter(-1, 0)
            if name in _SET_BY_METHOD:
                getattr(config, _SET_BY_METHOD[name])(**{name: value})
            elif value is not None or name != "training_intensity":  # which `configure` has then worked out
                setattr(config, name, value)
        config.validate()
    except (ValueError, TypeError, AssertionError, AttributeError) as error:
        reason = str(error).split("\nTo suppress")[0]
        raise InputError(f"RLlib refuses the victim's settings: {reason}") from None
