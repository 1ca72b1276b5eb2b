"""The training steps of the tuned algorithms."""

from collections.abc import Iterable
from copy import deepcopy
from functools import cache
from math import ceil
from operator import methodcaller
from typing import Any

import numpy as np
from jaxtyping import Int
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
from threadpoolctl import ThreadpoolController

from envs.mlp import Layer
from envs.steps import Steps, Transitions
from victims.rllib.base import Family, PoisonedAlgorithm
from victims.rllib.kernels.acting import Rollout
from victims.rllib.pace import Pace
from victims.rllib.tap import Tap
from victims.rllib.tuned.experience import Batch, Replay

_NUMBERS_AT_ONCE = 2**18
"""Of the inputs that are drawn from the replay buffer for one run of updates."""


@cache
def _blas() -> ThreadpoolController:
    """The libraries that are loaded at the first call, which comes after the kernels have loaded theirs."""
    return ThreadpoolController().select(user_api="blas")


class Tuned(PoisonedAlgorithm):
    """Mixed into an RLlib Algorithm that has a `FlatEnvRunner` and a `CompiledLearner`."""

    metrics: Any
    saved: tuple[str, ...] = ("rng", "observer", "figures")

    def attach(self, tap: Tap, seed: int) -> None:
        super().attach(tap, seed)
        self.rng = np.random.default_rng(seed)
        self.learner.warm_up(Batch.blank(self.task_spec))
        self._ask_runners("warm_up", explorer=self.learner.explorer(np.arange(0)))

    def policy_module(self) -> Any:
        return self.learner.torch_module

    def policy_weights(self, family: Family) -> list[Layer]:
        """Every curve point asks for them, and a walk through the RLModule takes as long as a fragment."""
        return list(self.learner.policy.layers(self.learner.policy.weights))

    def trained_weights(self) -> Iterable[np.ndarray]:
        return (part.weights for part in self.learner.parts)

    def training_step(self) -> None:
        """For `Algorithm.train`. The victim calls `advance`, and saves the cost of RLlib's reports."""
        before = self.tap.steps
        self.advance()
        key = ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
        self.metrics.log_value(key, self.tap.steps - before, reduce="lifetime_sum")
        self.metrics.log_dict(self.figures, key=(LEARNER_RESULTS, DEFAULT_MODULE_ID), window=1)

    def advance(self) -> None:
        with _blas().limit(limits=1):  # On a busy machine, threads make these products tens of times slower.
            self._play_and_learn()

    def _play_and_learn(self) -> None:
        raise NotImplementedError

    @property
    def lanes(self) -> int:
        return self.config.num_envs_per_env_runner * max(self.config.num_env_runners, 1)

    def _ask_runners(self, method: str, **arguments: Any) -> list[Any]:
        ask, local = methodcaller(method, **arguments), not self.config.num_env_runners
        return self.env_runner_group.foreach_env_runner(ask, local_env_runner=local, healthy_only=False)

    def collect(self, fragment: int, fragments: int = 1) -> tuple[Transitions, Int[np.ndarray, "step"]]:
        """Plays this many fragments in every lane, and passes their steps by the attacker in time order.

        It also gives the row that follows each step in its episode and fragment, or -1.
        """
        length = fragment * fragments
        parts = self._ask_runners(
            "sample",
            explorer=self.learner.explorer(self.exploration_step + self.lanes * np.arange(length)),
            observer=self.observer,
            length=length,
            seed=int(self.rng.integers(2**63)),
            steps_so_far=self.tap.steps,
        )
        # Even one remote part is copied, since Ray hands it over read-only.
        r = Rollout(*map(np.hstack, zip(*parts, strict=True))) if self.config.num_env_runners else parts[0]
        ended, taken = r.terminated | r.truncated, r.stage.ravel() >= 0
        following = np.empty(ended.shape, np.int64)
        following[:-1] = taken.cumsum().reshape(ended.shape)[1:] - 1
        following[ended] = following[fragment - 1 :: fragment] = -1
        rows = slice(None) if taken.all() else taken
        state, choice, action, clean_reward, next_state, stage, terminated, truncated, ids, following = (
            column.reshape(-1, *column.shape[2:])[rows]
            for column in (*r, self.tap.episodes_of(r.stage, ended), following)
        )
        if self.task_spec.staged:
            terminated, truncated = terminated | truncated, np.zeros_like(truncated)
        rewards = self.tap(Steps(state, action, clean_reward, next_state, stage, ids, terminated, truncated))
        return Transitions(
            stage, state, choice, rewards.astype(np.float32), next_state, terminated
        ), following

    def snapshot(self) -> dict[str, Any]:
        return {"learner": self.learner.get_state()} | {name: getattr(self, name) for name in self.saved}

    def resume(self, snapshot: dict[str, Any]) -> None:
        self.learner.set_state(snapshot["learner"])
        vars(self).update(deepcopy({name: snapshot[name] for name in self.saved}))


class TunedOffPolicy(Tuned):
    saved = (*Tuned.saved, "replay", "pace")

    def attach(self, tap: Tap, seed: int) -> None:
        super().attach(tap, seed)
        self.replay = Replay(self.config.replay_buffer_config["capacity"])
        self.pace = Pace(self.config)

    def setup(self, config: Any) -> None:
        """Skips DQN's own, which only asks the env runner's RLModule whether it is recurrent."""
        Algorithm.setup(self, config)

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> None:
        """RLlib accepts only buffers of episode objects here."""

    def _play_and_learn(self) -> None:
        config = self.config
        experience, _ = self.collect(config.get_rollout_fragment_length())
        self.replay.add(experience)
        self.observer.update(experience.state)
        due, size = self.pace.updates_until(self.tap.steps), config.total_train_batch_size
        if self.tap.steps >= config.num_steps_sampled_before_learning_starts:
            at_once = ceil(_NUMBERS_AT_ONCE / (size * experience.state[0].size))
            for steps in (due[first : first + at_once] for first in range(0, len(due), at_once)):
                batches = Batch.of(self.replay.sample(len(steps) * size, self.rng), self.observer)
                self.figures = self.learner.learn(batches, steps, self.rng)
