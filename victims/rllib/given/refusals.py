"""The configs that cannot be attacked soundly, each with its reason."""

from typing import Any

from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer
from ray.tune.registry import get_trainable_cls

from envs.errors import InputError
from victims.rllib.stock.interception import INTERCEPTED


def algorithm_class(config: Any) -> Any:
    kind = config.algo_class
    return get_trainable_cls(kind) if isinstance(kind, str) else kind


def check_config(config: Any) -> None:
    if reason := _unsound(config):
        raise refusal(reason)


def check_algorithm(algorithm: Any) -> None:
    """What only shows once it is built."""
    buffer = algorithm.local_replay_buffer
    if not (buffer is None or isinstance(buffer, EpisodeReplayBuffer)):
        raise refusal(f"its replay buffer, {type(buffer).__name__}, is not an EpisodeReplayBuffer")


def refusal(reason: str) -> InputError:
    return InputError(f"this RLlib config cannot be attacked: {reason}")


def _unsound(config: Any) -> str | None:
    kind, runner = algorithm_class(config), config.env_runner_cls or SingleAgentEnvRunner
    if not (config.enable_rl_module_and_learner and config.enable_env_runner_and_connector_v2):
        return (
            "it uses RLlib's old API stack, whose runners turn rewards into advantages before they send them"
        )
    if config.is_multi_agent:
        return "it has several agents, and an attack has one victim with one target"
    if config.input_ != "sampler" or not config.is_online:
        return "it learns from offline data, which would bypass the attacker"
    if not (isinstance(kind, type) and issubclass(kind, INTERCEPTED)):
        return (
            f"{getattr(kind, '__name__', 'its algo_class')} is not PPO, SAC, DQN, APPO, IMPALA or a subclass of "
            "one, so the way from its runners to its learner is unknown. Poison its environment instead"
        )
    if not issubclass(runner, SingleAgentEnvRunner):
        return (
            f"its env runner, {runner.__name__}, is not a SingleAgentEnvRunner, so its steps cannot be seen"
        )
    return None
