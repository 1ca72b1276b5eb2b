"""The environment that a config names, and the way between its terms and a task's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import tree
from gymnasium.vector.utils import batch_space, iterate
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.registry import ENV_CREATOR, _global_registry

from envs.adapter.actions import ActionTranslation
from envs.adapter.layout import MISFITS
from envs.adapter.observations import Observations
from envs.errors import RunError
from envs.task import Task
from victims.rllib.given.refusals import refusal


def name_of(config: Any) -> str | None:
    env = config.env
    return env if env is None or isinstance(env, str) else getattr(env, "__name__", type(env).__name__)


def maker_of(config: Any) -> Callable[[], gym.Env]:
    """Makes one environment as the config's env runners do."""
    env = config.env
    if isinstance(env, str) and _global_registry.contains(ENV_CREATOR, env):
        env = _global_registry.get(ENV_CREATOR, env)
    if isinstance(env, str):
        return partial(gym.make, env, **config.env_config)
    return partial(_created, env, dict(config.env_config), config.num_env_runners)


def _created(creator: Callable[[Any], Any], env_config: dict[str, Any], runners: int) -> gym.Env:
    env = creator(EnvContext(env_config, worker_index=min(runners, 1), num_workers=runners))
    if isinstance(getattr(env, "unwrapped", env), MultiAgentEnv):
        raise refusal("its environment has several agents, and an attack has one victim with one target")
    return env


@dataclass(frozen=True, eq=False)
class OwnTerms:
    """The `Terms` for a task that was made from the config's own environment."""

    observations: Observations
    actions: ActionTranslation
    horizon: int
    staged: bool

    @staticmethod
    def of(task: Task) -> "OwnTerms":
        adapter: Any = task.make_env
        return OwnTerms(
            adapter.observations, adapter.actions, task.horizon, task.finite and task.discount is None
        )

    def states(self, shown: Any) -> np.ndarray:
        try:
            return self.observations.read_batch(shown, _count(shown))
        except MISFITS:
            space = self.observations.own_space
            raise RunError(f"the environment returned an observation outside its space, {space}") from None

    def executed(self, choice: Any) -> np.ndarray:
        return self.actions.read_batch(choice, _count(choice))

    def inputs(self, stage: np.ndarray, state: np.ndarray) -> list[Any]:
        space = batch_space(self.observations.own_space, 1)
        return list(iterate(space, self.observations.as_own(state)))


def _count(batch: Any) -> int:
    return len(batch if isinstance(batch, np.ndarray) else tree.flatten(batch)[0])
