"""The training steps of the tuned algorithms."""

from collections.abc import Iterable
from copy import deepcopy
from itertools import cycle
from operator import methodcaller
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from envs.steps import Steps, Transitions
from victims.rllib.base import PoisonedAlgorithm
from victims.rllib.pace import Pace
from victims.rllib.tap import Tap
from victims.rllib.tuned.experience import Batch, Replay
from victims.rllib.tuned.runner import Rollout


class Tuned(PoisonedAlgorithm):
    """Mixed into an RLlib Algorithm that has a `FlatEnvRunner` and a `CompiledLearner`."""

    metrics: Any
    saved: tuple[str, ...] = ("rng", "observer", "figures")

    def attach(self, tap: Tap, seed: int) -> None:
        super().attach(tap, seed)
        self.rng = np.random.default_rng(seed)
        self.learner.warm_up()

    def policy_module(self) -> Any:
        return self.learner.torch_module

    def trained_weights(self) -> Iterable[np.ndarray]:
        return (part.weights for part in self.learner.parts.values())

    def training_step(self) -> None:
        """For `Algorithm.train`. The victim calls `advance`, and saves the cost of RLlib's reports."""
        before = self.tap.steps
        self.advance()
        key = ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
        self.metrics.log_value(key, self.tap.steps - before, reduce="lifetime_sum")
        self.metrics.log_dict(self.figures, key=(LEARNER_RESULTS, DEFAULT_MODULE_ID), window=1)

    @property
    def lanes(self) -> int:
        return self.config.num_envs_per_env_runner * max(self.config.num_env_runners, 1)

    def collect(self, length: int) -> tuple[Transitions, np.ndarray]:
        """Takes `length` steps in every environment, and passes them by the attacker in time order.

        It also says, by time and environment, where an episode ended.
        """
        sample = methodcaller(
            "sample",
            explore=self.learner.explorer(self.exploration_step + self.lanes * np.arange(length)),
            observer=self.observer,
            length=length,
            seed=int(self.rng.integers(2**63)),
            steps_so_far=self.tap.steps,
        )
        local = not self.config.num_env_runners
        parts = self.env_runner_group.foreach_env_runner(sample, local_env_runner=local, healthy_only=False)
        joined = (np.concatenate(columns, axis=1) for columns in zip(*parts, strict=True))
        r = Rollout(*(column.reshape(-1, *column.shape[2:]) for column in joined))
        ended = r.terminated | r.truncated
        marks = cycle(range(self.lanes)), (r.stage == 0).tolist(), ended.tolist()
        ids = np.array([*map(self.tap.episode_of, *marks)], np.int64)
        steps = Steps(
            r.state, r.action, r.clean_reward, r.next_state, r.stage, ids, r.terminated, r.truncated
        )
        # Nothing follows the horizon of a finite task. Elsewhere, values carry on past a time limit.
        terminated = ended if self.task_spec.finite else r.terminated
        rewards = self.tap(steps).astype(np.float32)
        experience = Transitions(r.stage, r.state, r.choice, rewards, r.next_state, terminated)
        return experience, ended.reshape(length, -1)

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

    def advance(self) -> None:
        config = self.config
        experience, _ = self.collect(config.get_rollout_fragment_length())
        self.replay.add(experience)
        self.observer.update(experience.state)
        due = self.pace.updates_until(self.tap.steps)
        if self.tap.steps >= config.num_steps_sampled_before_learning_starts:
            for step in due:
                batch = Batch.of(self.replay.sample(config.total_train_batch_size, self.rng), self.observer)
                self.figures = self.learner.learn(batch, step, self.rng)
