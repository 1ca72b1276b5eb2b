"""Any RLModule, between its connectors, as a greedy policy on the CPU."""

import sys
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import ray.cloudpickle
import torch
from pyarrow.fs import LocalFileSystem
from ray.rllib.connectors.common.frame_stacking import FrameStacking
from ray.rllib.connectors.env_to_module import MeanStdFilter, NumpyToTensor, PrevActionsPrevRewards
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from envs.policy import Player

MODULE = "module"
CONNECTORS = "connectors.pkl"


def _as_they_are(stage: np.ndarray, state: np.ndarray) -> np.ndarray:
    return state


@dataclass(frozen=True, eq=False)
class ModulePolicy:
    """It takes the module and the pipelines for its own.

    Called as a policy, it takes each state for an episode's first. `playing` carries memory from step to step.
    """

    module: Any
    env_to_module: Any
    module_to_env: Any
    observe: Callable[[np.ndarray, Any], Iterable[Any]] = _as_they_are
    """From stages and states to the observations that the environment would show RLlib."""
    execute: Callable[[Any], Any] = np.asarray
    """From the actions that RLlib would send to the environment to this policy's."""

    def __post_init__(self) -> None:
        self.module.to("cpu").eval()
        for connector in (*self.env_to_module.connectors, *self.module_to_env.connectors):
            if isinstance(connector, NumpyToTensor):
                connector._device = None
            if isinstance(connector, MeanStdFilter):
                connector._update_stats = False  # Or an action would depend on the rest of its batch.

    @classmethod
    def of(
        cls,
        algorithm: Any,
        observe: Callable[..., Any] = _as_they_are,
        execute: Callable[..., Any] = np.asarray,
    ) -> "ModulePolicy":
        """A copy of what its learner has learned so far. Its runners may lag behind that."""
        module = deepcopy(algorithm.get_module())
        learned = algorithm.learner_group.get_state(
            f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}", inference_only=True
        )
        module.set_state(learned[COMPONENT_LEARNER][COMPONENT_RL_MODULE][DEFAULT_MODULE_ID])
        if runner := algorithm.env_runner:
            pipelines = runner._env_to_module, runner._module_to_env
        else:
            pipelines = algorithm.env_to_module_connector, algorithm.module_to_env_connector
        return cls(module, *deepcopy(pipelines), observe, execute)

    @property
    def remembers(self) -> bool:
        looks_back = (FrameStacking, PrevActionsPrevRewards)
        return self.module.is_stateful() or any(
            isinstance(c, looks_back) for c in self.env_to_module.connectors
        )

    def __call__(self, stage: np.ndarray, state: Any) -> Any:
        episodes = [self._begin(observation) for observation in self.observe(stage, state)]
        return self._executed(self._choose(episodes, self._pipelines()))

    def playing(self) -> Player:
        episodes: dict[int, SingleAgentEpisode] = {}
        chosen: dict[int, dict[str, Any]] = {}
        pipelines = self._pipelines()

        def player(stage: int, states: Mapping[int, Any], rewards: Mapping[int, float]) -> np.ndarray:
            observations = self.observe(np.full(len(states), stage), np.array(list(states.values())))
            for lane, observation in zip(states, observations, strict=True):
                if lane in episodes:
                    action = (outputs := chosen[lane]).pop(Columns.ACTIONS)
                    episodes[lane].add_env_step(
                        observation, action, rewards[lane], extra_model_outputs=outputs
                    )
                else:
                    episodes[lane] = self._begin(observation)
            choices = self._choose([episodes[lane] for lane in states], pipelines)
            for row, lane in enumerate(states):
                chosen[lane] = {name: column[row] for name, column in choices.items()}
            return self._executed(choices)

        return player

    def _pipelines(self) -> tuple[Any, Any]:
        """Copies, since a user's connectors may keep statistics too."""
        return deepcopy((self.env_to_module, self.module_to_env))

    def _begin(self, observation: Any) -> SingleAgentEpisode:
        inward = self.env_to_module
        episode = SingleAgentEpisode(
            observation_space=inward.input_observation_space, action_space=inward.input_action_space
        )
        episode.add_env_reset(observation)
        return episode

    @torch.no_grad()
    def _choose(self, episodes: list[SingleAgentEpisode], pipelines: tuple[Any, Any]) -> dict[str, Any]:
        inward, outward = pipelines
        given = {"rl_module": self.module, "episodes": episodes, "explore": False, "shared_data": {}}
        outputs = self.module.forward_inference(inward(batch={}, **given))
        if Columns.ACTIONS not in outputs and issubclass(
            self.module.get_inference_action_dist_cls(), TorchSquashedGaussian
        ):
            # RLlib's own deterministic action forgets the tanh.
            outputs[Columns.ACTIONS] = torch.tanh(outputs[Columns.ACTION_DIST_INPUTS].chunk(2, dim=-1)[0])
        return outward(batch=outputs, **given)

    def _executed(self, choices: Mapping[str, Any]) -> Any:
        return self.execute(choices.get(Columns.ACTIONS_FOR_ENV, choices[Columns.ACTIONS]))

    def save_module(self, folder: Path) -> None:
        """RLlib's own checkpoint of the module, and beside it the rest. Both carry the user's own classes."""
        for name in cloudpickle.list_registry_pickle_by_value() & sys.modules.keys():
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])
        self.module.save_to_path(folder.absolute() / MODULE, filesystem=LocalFileSystem())
        rest = self.env_to_module, self.module_to_env, self.observe, self.execute
        (folder / CONNECTORS).write_bytes(cloudpickle.dumps(rest))
