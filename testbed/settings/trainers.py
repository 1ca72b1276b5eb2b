"""From a `victim` key that names an RLlib config, or a function that makes one, to a victim and its environment."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym

from envs.adapter.trial import faults_as_input
from envs.errors import InputError, UnknownKeyError, blame
from testbed.settings import plugins, rllib_configs
from testbed.settings.validation import check_options
from victims.base import Victim

WHAT_A_VICTIM_IS = "must be a subclass of testbed.Victim, an RLlib config, or a function that returns one"


class OwnTrainer(NamedTuple):
    """A victim that the user brings whole."""

    victim: type[Victim]
    options: Mapping[str, Any]
    """For the run's `config.yaml`."""
    source: Callable[[], gym.Env] | None
    """Makes its own environment, if it has one."""
    env_name: str | None = None


def named_trainer(victim: Any) -> OwnTrainer | None:
    """Of the unchecked `victim` key. None if that names no RLlib config."""
    if not (isinstance(victim, dict) and isinstance(name := victim.get("name"), str) and ":" in name):
        return None
    found, options = plugins.load(name), {key: value for key, value in victim.items() if key != "name"}
    if inspect.isclass(found) and not issubclass(found, rllib_configs.config_class()):
        return None
    with blame(f"victim {name}"):
        if rllib_configs.is_config(found):
            config, options = found, _summary(found, options)
        else:
            options = check_options(found, 0, options, "victim")
            with faults_as_input("it fails to make a config"):
                config = found(**options)
    if not rllib_configs.is_config(config):
        raise InputError(f"victim {name} {WHAT_A_VICTIM_IS}, but it returned a {type(config).__name__}")
    _ready_to_travel(config)
    with blame(f"victim {name}"):
        return trainer_of(config, options)


def _ready_to_travel(config: Any) -> None:
    """Ray's workers cannot import the user's own modules, and `tune.register_env` has already pickled by name."""
    import ray.cloudpickle
    from ray.tune.registry import ENV_CREATOR, _global_registry, register_env

    envs = (config.env, (config.evaluation_config or {}).get("env"))
    names = [env for env in envs if isinstance(env, str) and _global_registry.contains(ENV_CREATOR, env)]
    creators = {name: _global_registry.get(ENV_CREATOR, name) for name in names}
    plugins.send_along((config, creators))
    plugins.send_by_value(ray.cloudpickle)
    for name, creator in creators.items():
        register_env(name, creator)


def trainer_of(config: Any, options: Mapping[str, Any]) -> OwnTrainer:
    from victims.rllib.given.environment import maker_of, name_of
    from victims.rllib.given.victim import ConfigVictim

    victim = ConfigVictim.of(config)
    return OwnTrainer(victim, options, None if config.env is None else maker_of(config), name_of(config))


def with_its_env(settings: dict[str, Any], trainer: OwnTrainer) -> dict[str, Any]:
    """The run's `env` is the trainer's own, where that has one."""
    env = settings.get("env", {})
    if trainer.env_name is None or not isinstance(env, dict):
        return settings
    if env.get("name", trainer.env_name) != trainer.env_name:
        raise InputError(
            f"env is {env['name']}, but the victim's config has an environment of its own, {trainer.env_name}. "
            "Leave one of them out. Keys such as env.target apply to either"
        )
    return settings | {"env": env | {"name": trainer.env_name}}


def _summary(config: Any, stated: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run states it again, and nothing else may."""
    summary = rllib_configs.summary_of(config)
    for key, value in stated.items():
        if key not in summary or summary[key] != value:
            raise UnknownKeyError(
                f"victim.{key} cannot change a config object. Set it there, or give a function that takes {key} "
                "and returns the config."
            )
    return summary
