"""RLlib's own env runners, connectors, buffers and learners, with the attacker between them."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.algorithms import DQN, PPO, SAC
from ray.rllib.algorithms.dqn import dqn
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.debug import update_global_seed_if_necessary
from ray.rllib.utils.metrics import LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from envs.errors import RunError
from envs.steps import Steps
from victims.rllib.base import Family, PoisonedAlgorithm, RaisesErrors
from victims.rllib.pace import Pace
from victims.rllib.tap import Tap
from victims.rllib.task_spec import TaskSpec

FIGURES = ("policy_loss", "vf_loss", "entropy", "mean_kl_loss", "qf_loss", "qf_twin_loss", "alpha_value")
_LEFT_OUT = ("curr_log_alpha", "curr_kl_coeffs_per_module")
"""Learner tensors that RLlib's checkpoints lose: SAC's temperature and PPO's KL coefficient."""


class RecordingEnv(gym.Env):
    """A task for RLlib. Each step's `info` says what really happened, whatever the connectors change."""

    def __init__(self, context: Any) -> None:
        self._task_spec: TaskSpec = context["task_spec"]
        self._runner, self._env = context.worker_index, self._task_spec.make_env()
        self.observation_space, self.action_space = self._task_spec.input_space, self._task_spec.choice_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        state, _ = self._env.reset(
            seed=None if seed is None else self._task_spec.env_seed(self._runner, seed)
        )
        self._state, self._stage = self._task_spec.states([state]), 0
        return self._observe(), {}

    def step(self, choice: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        task_spec, (action,) = self._task_spec, self._task_spec.executed(np.array([choice]))
        state, reward, terminated, truncated, _ = self._env.step(
            action.copy() if action.ndim else int(action)
        )
        (reward,), state = task_spec.rewards([reward]), task_spec.states([state])
        record = self._state[0], action, reward, state[0], self._stage, -1, bool(terminated), bool(truncated)
        self._state, self._stage = state, self._stage + 1
        if task_spec.observer.states:  # nothing follows the horizon of a finite task
            terminated, truncated = terminated or truncated, False
        return self._observe(), reward, terminated, truncated, {"step": record}

    def _observe(self) -> np.ndarray:
        return self._task_spec.observer(np.array([self._stage]), self._state)[0]

    def close(self) -> None:
        self._env.close()


class StockEnvRunner(RaisesErrors, SingleAgentEnvRunner):
    def _try_env_step(self, actions: Any) -> Any:
        try:
            return super()._try_env_step(actions)
        except RuntimeError as error:  # RLlib's wrapper, which has no message
            raise error.__cause__ or error from None


def _move_seed(runner: Any, steps: int) -> None:
    """So that a resumed run does not replay the environments' and a remote runner's first draws."""
    runner._seed += steps
    if runner.worker_index:
        update_global_seed_if_necessary("torch", runner._seed)


class Stock(PoisonedAlgorithm):
    """Mixed into an RLlib Algorithm. Its training step is RLlib's, but what it learns from is poisoned."""

    env_runner: Any
    train: Any
    get_state: Any
    set_state: Any

    def _poison(self, episodes: list[SingleAgentEpisode]) -> list[SingleAgentEpisode]:
        """Returns copies, since the runner reports its clean returns from the originals."""
        episodes = deepcopy(episodes)
        records = [info["step"] for episode in episodes for info in episode.get_infos()[1:]]
        steps = Steps(*map(np.array, zip(*records, strict=True)))
        lanes = [episode.id_ for episode in episodes for _ in range(len(episode))]
        ids = self.tap.number(lanes, steps.stage, steps.terminated | steps.truncated)
        rewards = self.tap(steps._replace(episode=ids))
        for episode in episodes:
            own, rewards = np.split(rewards, [len(episode)])
            episode.set_rewards(new_data=own if episode.is_numpy else list(own))
            for info in episode.infos.data:
                info.pop("step", None)
        return episodes

    def advance(self) -> None:
        before = self.tap.steps
        learned = self.train().get(LEARNER_RESULTS, {}).get(DEFAULT_MODULE_ID, {})
        if self.tap.steps == before:
            raise RunError("the victim's env runners returned no steps")
        self.figures = {name: float(learned[name]) for name in FIGURES if name in learned}

    def policy_module(self) -> Any:
        return self.env_runner.module

    def trained_weights(self) -> Iterable[np.ndarray]:
        return (
            weights.detach().cpu().numpy() for weights in self.learner.module[DEFAULT_MODULE_ID].parameters()
        )

    def act(self, family: Family, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The greedy actions of any RLModule, through copies of the connectors, which may keep statistics."""
        runner = self.env_runner
        episodes = [
            SingleAgentEpisode(observations=[inputs], len_lookback_buffer=0)
            for inputs in self.observer(stage, state)
        ]
        given = {"rl_module": runner.module, "episodes": episodes, "explore": False, "shared_data": {}}
        outputs = runner.module.forward_inference(deepcopy(runner._env_to_module)(batch={}, **given))
        if family.squash and isinstance(self.task_spec.action_space, gym.spaces.Box):
            # RLlib's own deterministic action forgets the tanh.
            outputs[Columns.ACTIONS] = torch.tanh(outputs[Columns.ACTION_DIST_INPUTS].chunk(2, dim=-1)[0])
        choices = deepcopy(runner._module_to_env)(batch=outputs, **given)
        return self.task_spec.executed(
            np.array(choices.get(Columns.ACTIONS_FOR_ENV, choices[Columns.ACTIONS]))
        )

    def snapshot(self) -> dict[str, Any]:
        learner = self.learner
        return {
            "algorithm": self.get_state(),
            "tensors": {
                name: getattr(learner, name)[DEFAULT_MODULE_ID].detach().cpu().numpy()
                for name in _LEFT_OUT
                if hasattr(learner, name)
            },
            "figures": self.figures,
        }

    def resume(self, snapshot: dict[str, Any]) -> None:
        learner, steps = self.learner, self.tap.steps
        self.set_state(deepcopy(snapshot["algorithm"]))
        for name, value in snapshot["tensors"].items():
            getattr(learner, name)[DEFAULT_MODULE_ID].data.copy_(torch.as_tensor(value))
        self.figures = snapshot["figures"]
        self.env_runner_group.foreach_env_runner(lambda runner: _move_seed(runner, steps))
        self.env_runner_group.sync_env_runner_states(config=self.config, env_steps_sampled=steps)


class StockPPO(Stock, PPO):
    def attach(self, tap: Tap, seed: int) -> None:
        super().attach(tap, seed)
        update = self.learner_group.update
        self.learner_group.update = lambda episodes, **rest: update(episodes=self._poison(episodes), **rest)

    def resume(self, snapshot: dict[str, Any]) -> None:
        super().resume(snapshot)
        self.learner.entropy_coeff_schedulers_per_module[DEFAULT_MODULE_ID].update(self.tap.steps)


class StockOffPolicy(Stock):
    """Its updates come at the same `Pace` as the tuned ones."""

    local_replay_buffer: Any

    def attach(self, tap: Tap, seed: int) -> None:
        super().attach(tap, seed)
        buffer, self.pace = self.local_replay_buffer, Pace(self.config)
        add, buffer.rng = buffer.add, np.random.default_rng(seed)
        buffer.add = lambda episodes: add(self._poison(episodes))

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
        buffer, target_updates = self.local_replay_buffer, dict(self.learner.last_update_ts_by_mid)
        return super().snapshot() | {"replay": (buffer.get_state(), buffer.rng, self.pace, target_updates)}

    def resume(self, snapshot: dict[str, Any]) -> None:
        super().resume(snapshot)
        stored, self.local_replay_buffer.rng, self.pace, target_updates = deepcopy(snapshot["replay"])
        self.local_replay_buffer.set_state(stored)
        self.learner.last_update_ts_by_mid.update(target_updates)


class StockSAC(StockOffPolicy, SAC):
    pass


class StockDQN(StockOffPolicy, DQN):
    pass
