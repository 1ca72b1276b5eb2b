"""The attacker's place in an RLlib algorithm: between its env runners and its learner or replay buffer."""

from collections.abc import Callable
from copy import copy
from typing import Any, Protocol

import numpy as np
import ray
from ray.rllib.algorithms import DQN, IMPALA, PPO
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from envs.errors import RunError
from envs.steps import Steps
from victims.rllib.stock.recording import TRACE
from victims.rllib.tap import Tap

INTERCEPTED = (PPO, DQN, IMPALA)
"""SAC is a subclass of DQN, and APPO of IMPALA."""

Chunks = list[SingleAgentEpisode]


class Terms(Protocol):
    """Between a task's states and actions, and those of the environment that RLlib plays. All are batches."""

    @property
    def horizon(self) -> int: ...

    @property
    def staged(self) -> bool:
        """Whether nothing follows the horizon."""

    def states(self, shown: Any) -> np.ndarray: ...

    def executed(self, choice: Any) -> np.ndarray: ...

    def inputs(self, stage: np.ndarray, state: np.ndarray) -> Any:
        """The observation that RLlib gets for each state."""


def intercept(algorithm: Any, tap: Tap, terms: Terms) -> None:
    """From now on, what this algorithm's `Recording` env runners sample passes `tap` once before it is learned from."""
    poisoned = Poisoner(tap, terms)
    if isinstance(algorithm, DQN):
        _before_the_buffer(algorithm.local_replay_buffer, poisoned)
    elif isinstance(algorithm, IMPALA):
        _before_the_queue(algorithm, poisoned)
    else:
        _before_the_update(algorithm.learner_group, poisoned)
    training_step = algorithm.training_step

    def counted_step() -> Any:
        sampled, passed = _sampled(algorithm), tap.steps
        result = training_step()
        sampled, passed = _sampled(algorithm) - sampled, tap.steps - passed
        # In its other mode, a runner counts the unfinished episodes that it throws away.
        if passed < (sampled if algorithm.config.batch_mode == "truncate_episodes" else min(sampled, 1)):
            raise _bypass(
                f"its training_step sampled {sampled - passed:,.0f} steps that did not pass the attacker"
            )
        return result

    algorithm.training_step = counted_step


def _sampled(algorithm: Any) -> int:
    return algorithm.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0)


def _before_the_buffer(buffer: Any, poisoned: Callable[[Chunks], Chunks]) -> None:
    if buffer.get_num_timesteps():
        raise _bypass("its replay buffer was filled before training began")
    add = buffer.add
    buffer.add = lambda episodes, *rest, **options: add(poisoned(force_list(episodes)), *rest, **options)


def _before_the_queue(algorithm: Any, poisoned: Callable[[Chunks], Chunks]) -> None:
    sample = algorithm._sample_and_get_connector_states

    def sample_and_poison() -> tuple[Any, ...]:
        references, *rest = sample()
        return [ray.put(poisoned(chunks)) for chunks in ray.get(references)], *rest

    algorithm._sample_and_get_connector_states = sample_and_poison


def _before_the_update(learners: Any, poisoned: Callable[[Chunks], Chunks]) -> None:
    update = learners.update

    def poison_and_update(*, episodes: Chunks | None = None, **options: Any) -> Any:
        if episodes is None:
            raise _bypass("it updates its learner with something other than `episodes=`")
        return update(episodes=poisoned(episodes), **options)

    learners.update = poison_and_update


def _bypass(how: str) -> RunError:
    return RunError(f"this RLlib algorithm cannot be attacked soundly: {how}")


class Poisoner:
    """Gives copies of chunks, since an env runner reports its clean returns from the originals."""

    def __init__(self, tap: Tap, terms: Terms) -> None:
        self._tap, self._terms = tap, terms
        self._latest: dict[str, np.ndarray] = {}
        """The last poisoned rewards of each episode in play, for the look-back of its next chunk."""

    def __call__(self, chunks: Chunks) -> Chunks:
        if not chunks:
            return chunks
        rewards = self._tap(Steps.join([self._steps(chunk) for chunk in chunks]))
        ends = np.cumsum([len(chunk) for chunk in chunks]).tolist()
        return [
            self._with(chunk, rewards[end - len(chunk) : end])
            for chunk, end in zip(chunks, ends, strict=True)
        ]

    def _steps(self, chunk: SingleAgentEpisode) -> Steps:
        terms, size = self._terms, len(chunk)
        if (trace := chunk.custom_data.pop(TRACE, None)) is None:
            raise _bypass("it learns from an episode that its env runners did not just play")
        last = np.arange(size) == size - 1
        terminated = chunk.is_terminated or (terms.staged and chunk.is_truncated)
        return Steps(
            terms.states(trace.before),
            terms.executed(trace.executed),
            np.array(chunk.rewards.data[chunk.rewards.lookback :], float),
            terms.states(trace.after),
            np.arange(chunk.t_started, chunk.t).clip(max=terms.horizon - 1),
            np.full(size, self._tap.episode_of(chunk.id_, chunk.t_started == 0, chunk.is_done)),
            last & terminated,
            last & (chunk.is_truncated and not terms.staged),
        )

    def _with(self, chunk: SingleAgentEpisode, rewards: np.ndarray) -> SingleAgentEpisode:
        poisoned = copy(chunk)
        held = poisoned.rewards = copy(chunk.rewards)
        earlier = self._latest.pop(chunk.id_, rewards[:0])
        known = np.concatenate([earlier, rewards])[-len(held.data) :]
        data = np.array(held.data, float)
        data[-len(known) :] = known
        held.data = data if held.finalized else list(data)
        if not chunk.is_done:
            self._latest[chunk.id_] = data
        return poisoned
