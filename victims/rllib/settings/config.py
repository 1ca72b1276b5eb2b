"""From a victim's options to an RLlib config. A setting is honoured or refused, and never ignored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from math import nextafter
from typing import Any

from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from envs.errors import InputError
from envs.mlp import ACTIVATIONS
from victims.rllib.base import Family
from victims.rllib.settings.options import Group, OptionTable
from victims.rllib.settings.refusals import checked, refused_by_rllib
from victims.rllib.stock.algorithm import StockEnvRunner
from victims.rllib.stock.recording import recording
from victims.rllib.stock.task_env import TaskEnv
from victims.rllib.task_spec import TaskSpec
from victims.rllib.tuned.runner import FlatEnvRunner

_SET_BY_METHOD = {
    "model_config": "rl_module",
    "rl_module_spec": "rl_module",
    "learner_class": "learners",
    "learner_connector": "learners",
    "env_to_module_connector": "env_runners",
    "module_to_env_connector": "env_runners",
    "callbacks_class": "callbacks",
}
_CHANGE_THE_POLICY = (
    "model_config",
    "rl_module_spec",
    "num_atoms",
    "env_to_module",
    "module_to_env",
    "add_default",
)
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
class ResolvedConfig:
    config: Any
    stock_for: list[str]
    """The options for whose sake RLlib's stock components are used. When empty, the tuned ones are."""
    plain_policy: bool
    """Whether the policy is a bare multilayer perceptron."""


def plan(
    family: Family, table: OptionTable, options: Mapping[str, Any], task_spec: TaskSpec, seed: int
) -> ResolvedConfig:
    """`options` have been resolved against `table`."""
    config = family.stock.get_default_config().update_from_dict(_BASE)
    config.environment(TaskEnv, env_config={"task_spec": task_spec}, disable_env_checking=True)
    own = {name for name, option in table.items() if not isinstance(option, Group) and option.own}
    settings = {name: value for name, value in options.items() if name not in own}
    settings = checked(config, {*table, *_SET_BY_METHOD}, settings)
    family.configure(config, options)
    stock_for = [name for name, value in _ASKS_FOR_STOCK.items() if options.get(name) == value]
    stock_for += _beyond_tuned(config, table, settings)
    if options["num_gpus_per_env_runner"] and not options["num_env_runners"]:
        raise InputError(
            "victim.num_gpus_per_env_runner is for remote runners, so it needs victim.num_env_runners"
        )
    if options["device"] == "cuda":
        settings["num_gpus_per_learner"] = 1
    if stock_for:
        if options.get("huber_delta", 1) != 1:
            raise InputError(
                f"victim.huber_delta must be 1 in RLlib's own learner, which {stock_for[0]} needs"
            )
        settings |= {
            "env_runner_cls": recording(settings.get("env_runner_cls") or StockEnvRunner),
            "seed": seed,
        }
        if task_spec.observer.running:
            if "env_to_module_connector" in settings:
                raise InputError("victim.scale_observations=running clashes with env_to_module_connector")
            settings["env_to_module_connector"] = lambda env, spaces, device: MeanStdFilter()
    else:
        settings |= {"env_runner_cls": FlatEnvRunner, "learner_class": family.learner}
    _apply(config, settings)
    config.algo_class = family.stock if stock_for else family.tuned
    plain = not any(name.startswith(_CHANGE_THE_POLICY) for name in stock_for)
    return ResolvedConfig(config, stock_for, plain and not (stock_for and task_spec.observer.running))


def _beyond_tuned(config: Any, table: OptionTable, settings: Mapping[str, Any]) -> list[str]:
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
    if settings["num_gpus_per_env_runner"]:
        names.append("num_gpus_per_env_runner")
    kind = settings.get("replay_buffer_config", {}).get("type", "EpisodeReplayBuffer")
    return names + ["replay_buffer_config.type"] * (kind != "EpisodeReplayBuffer")


def _apply(config: Any, settings: dict[str, Any]) -> None:
    settings["model_config"] = config._model_config | settings["model_config"]
    if (buffer := settings.get("replay_buffer_config")) and buffer["type"] == config.replay_buffer_config[
        "type"
    ]:
        settings["replay_buffer_config"] = config.replay_buffer_config | buffer
    settings["train_batch_size_per_learner"] = settings["train_batch_size"]
    with refused_by_rllib():
        for name, value in settings.items():
            if value == -1:  # RLlib's mark of a deprecated setting, which it would drop
                value = nextafter(-1, 0)
            if name in _SET_BY_METHOD:
                getattr(config, _SET_BY_METHOD[name])(**{name: value})
            else:
                setattr(config, name, value)
        config.validate()
