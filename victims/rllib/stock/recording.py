"""What happened in an env runner's environments, whatever its connectors and callbacks then make of it."""

from copy import deepcopy
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import tree
from ray.rllib.env.env_runner import ENV_STEP_FAILURE
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.spaces.space_utils import batch

TRACE = "testbed_trace"
"""The key of a chunk's `Trace` in its `custom_data`."""
STATE = "testbed_state"
"""An environment that shows RLlib an encoding of its state gives the state itself under this key of `info`."""


class Trace(NamedTuple):
    """Of one chunk of an episode. Each is a batch in the environment's own terms, with a row for each step."""

    before: Any
    executed: Any
    after: Any


class Recording:
    """Mixed into a `SingleAgentEnvRunner`. Each chunk that it samples for training carries its `Trace`."""

    config: Any
    _ongoing_episodes: list[SingleAgentEpisode]

    def sample(self, *arguments: Any, **options: Any) -> list[SingleAgentEpisode]:
        self._frames: list[Trace] = []
        """One for each step of the vector environment."""
        self._places: dict[str, tuple[int, int]] = {}
        """Of each episode: its environment, and the frame that its first step has or would have had."""
        chunks = super().sample(*arguments, **options)  # type: ignore[misc]
        if self._frames and not self.config.in_evaluation:
            columns = [_stacked(column) for column in zip(*self._frames, strict=True)]
            for chunk in chunks:
                if place := self._places.get(chunk.id_):
                    lane, zero = place
                    own = itemgetter((slice(zero + chunk.t_started, zero + chunk.t), lane))
                    chunk.custom_data[TRACE] = Trace(*(_mapped(own, column) for column in columns))
        return chunks

    def _try_env_reset(self, **options: Any) -> tuple[Any, Any]:
        observations, infos = super()._try_env_reset(**options)  # type: ignore[misc]
        # These infos stay whole, since after a failure RLlib's own method calls this one again.
        self._seen = _shown(observations, [dict(info) for info in infos])
        return observations, infos

    def _try_env_step(self, actions: Any) -> Any:
        executed = deepcopy(actions)
        results = super()._try_env_step(actions)  # type: ignore[misc]
        if results != ENV_STEP_FAILURE:
            for lane, episode in enumerate(self._ongoing_episodes):
                self._places[episode.id_] = lane, len(self._frames) - episode.t
            before, self._seen = self._seen, _shown(results[0], results[-1])
            self._frames.append(Trace(before, executed, self._seen))
        return results


class RecordingEnvRunner(Recording, SingleAgentEnvRunner):
    pass


def recording(runner: type | None) -> type:
    """That class of env runner, or RLlib's usual one, with `Recording` mixed in."""
    if runner is None:
        return RecordingEnvRunner
    return runner if issubclass(runner, Recording) else type(runner.__name__, (Recording, runner), {})


def _shown(observations: Any, infos: list[dict]) -> Any:
    """A copy, since a connector may write to what RLlib is given."""
    return np.array([info.pop(STATE) for info in infos]) if STATE in infos[0] else deepcopy(observations)


# RLlib's and dm-tree's functions for nested values take ten times as long on a plain array.
def _stacked(values: tuple[Any, ...]) -> Any:
    return np.array(values) if isinstance(values[0], np.ndarray) else batch(list(values))


def _mapped(function: Any, value: Any) -> Any:
    return function(value) if isinstance(value, np.ndarray) else tree.map_structure(function, value)
