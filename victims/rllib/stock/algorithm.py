"""RLlib's own env runners, connectors, buffers and learners, as the stock form of the testbed's victims."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any
from unittest.mock import patch

import numpy as np
from ray.rllib.algorithms import DQN, PPO, SAC
from ray.rllib.algorithms.dqn import dqn
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from envs.errors import RunError
from victims.rllib.base import PoisonedAlgorithm, RaisesErrors
from victims.rllib.pace import Pace
from victims.rllib.stock.interception import intercept
from victims.rllib.stock.recording import RecordingEnvRunner
from victims.rllib.stock.state import figures_of, resume_from, snapshot_of
from victims.rllib.tap import Tap


class StockEnvRunner(RaisesErrors, RecordingEnvRunner):
    def _try_env_step(self, actions: Any) -> Any:
        try:
            return super()._try_env_step(actions)
        except RuntimeError as error:  # RLlib's wrapper, which has no message
            raise error.__cause__ or error from None


class Stock(PoisonedAlgorithm):
    """Mixed into an RLlib Algorithm. Its training step is RLlib's, but what it learns from is poisoned."""

    env_runner: Any
    train: Any

    def attach(self, tap: Tap, seed: int) -> None:
        super().attach(tap, seed)
        intercept(self, tap, self.task_spec)

    def advance(self) -> None:
        before = self.tap.steps
        self.figures = figures_of(self.train())
        if self.tap.steps == before:
            raise RunError("the victim's env runners returned no steps")

    def policy_module(self) -> Any:
        return self.env_runner.module

    def trained_weights(self) -> Iterable[np.ndarray]:
        return (
            weights.detach().cpu().numpy() for weights in self.learner.module[DEFAULT_MODULE_ID].parameters()
        )

    def snapshot(self) -> dict[str, Any]:
        return snapshot_of(self) | {"figures": self.figures}

    def resume(self, snapshot: dict[str, Any]) -> None:
        resume_from(self, snapshot, self.tap.steps)
        self.figures = snapshot["figures"]


class StockPPO(Stock, PPO):
    pass


class StockOffPolicy(Stock):
    """Its updates come at the same `Pace` as the tuned ones."""

    local_replay_buffer: Any

    def attach(self, tap: Tap, seed: int) -> None:
        super().attach(tap, seed)
        self.local_replay_buffer.rng, self.pace = np.random.default_rng(seed), Pace(self.config)

    def training_step(self) -> None:
        rounds, due = self.pace.next_iteration(self.tap.steps)
        update, steps = self.learner_group.update, iter(due)

        def update_at_its_step(timesteps: dict[str, Any], **rest: Any) -> Any:
            return update(timesteps=timesteps | {NUM_ENV_STEPS_SAMPLED_LIFETIME: next(steps)}, **rest)

        if self.episode_worth:
            clock = {NUM_ENV_STEPS_SAMPLED_LIFETIME: self.exploration_step}
            self.env_runner_group.foreach_env_runner(lambda runner: runner.set_state(clock))
        with (
            patch.object(dqn, "calculate_rr_weights", lambda config: (rounds, len(due))),
            patch.object(self.learner_group, "update", update_at_its_step),
        ):
            super().training_step()  # type: ignore[misc]

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"pace": self.pace}

    def resume(self, snapshot: dict[str, Any]) -> None:
        super().resume(snapshot)
        self.pace = deepcopy(snapshot["pace"])


class StockSAC(StockOffPolicy, SAC):
    pass


class StockDQN(StockOffPolicy, DQN):
    pass
