"""Small tasks and victims for the RLlib tests."""

from contextlib import closing

import gymnasium as gym
import numpy as np

from envs.finite.generators import linear_attackable
from envs.steps import Steps
from envs.task import Task
from victims.base import Setup
from victims.rllib.dqn import Dqn
from victims.rllib.ppo import Ppo
from victims.rllib.sac import Sac

VICTIMS = {"ppo": Ppo, "sac": Sac, "dqn": Dqn}
FINITE = linear_attackable(states=4, actions=3, dim=4, horizon=3)
_OFF_POLICY = {
    "rollout_fragment_length": 4,
    "num_steps_sampled_before_learning_starts": 16,
    "updates_per_step": 0.125,
    "train_batch_size": 16,
}
SMALL = {
    "ppo": {"train_batch_size": 32, "minibatch_size": 16, "num_epochs": 2},
    "sac": _OFF_POLICY,
    "dqn": _OFF_POLICY | {"target_network_update_freq": 20},
}


def drift(fault=None, horizon=7):
    """A task whose steps can be checked from the outside. `fault` spoils its sixth observation and reward."""

    class Drift(gym.Env):  # local, so that it reaches remote runners by value
        observation_space = gym.spaces.Box(np.float32([-40, 0]), np.float32([60, np.inf]))
        action_space = gym.spaces.Box(np.float32([-1, 2]), np.float32([3, 2.5]))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.state = np.float32([self.np_random.normal(), 0])
            return self.state, {}

        def step(self, action):
            assert self.action_space.contains(action)
            self.state += np.float32([action[0], 1])  # in place, as some simulators do
            seen = self.state, -abs(float(self.state[0]))
            if fault and self.state[1] == 6:
                seen = fault(*seen)
            return *seen, bool(self.state[0] > 9), bool(self.state[1] == horizon), {}

    return Task("drift", Drift, horizon, Drift.observation_space, Drift.action_space, reward_scale=4.0)


def steady(discrete=False, horizon=1000, lasting=None):
    """A task that always shows 15, of 0 to 20, and pays 0. Its episodes end after `lasting` steps."""

    class Steady(gym.Env):
        observation_space = gym.spaces.Box(0, 20, (1,))
        action_space = gym.spaces.Discrete(3) if discrete else gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.stage = 0
            return np.float32([15]), {}

        def step(self, action):
            self.stage += 1
            return np.float32([15]), 0.0, self.stage == lasting, self.stage == horizon, {}

    return Task("steady", Steady, horizon, Steady.observation_space, Steady.action_space, reward_scale=1.0)


def task_for(name):
    return FINITE if name == "dqn" else drift()


class Recorder:
    """A `Poison` that keeps what it is shown. It adds `change(steps)`."""

    def __init__(self, change=lambda steps: 0.0):
        self.change, self.batches = change, []

    def __call__(self, steps):
        self.batches.append(Steps(*map(np.copy, steps)))
        return steps.clean_reward + self.change(steps)

    @property
    def steps(self):
        return Steps.join(self.batches)


def build(name, task=None, *, poison=None, seed=0, length=1000, unit="steps", small=True, **options):
    """A context manager that gives the victim."""
    setup = Setup(
        task or task_for(name), poison or Recorder(), *np.random.SeedSequence(seed).spawn(2), length, unit
    )
    if small:
        network = {"fcnet_hiddens": [16, 8]} | options.pop("model_config", {})
        options = SMALL[name] | {"num_envs_per_env_runner": 2, "model_config": network} | options
    return closing(VICTIMS[name](setup, **options))


def weights(victim):
    return {
        name: np.array(value)
        for name, value in victim.algorithm.learner.module["default_policy"].get_state().items()
    }


def same(first, second):
    if isinstance(first, dict):
        first, second = first.values(), second.values()
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def as_rllibs(victim, batch):
    """A tuned learner's batch with whole one-hot inputs, and discrete actions as indices."""
    spec = victim.algorithm.task_spec
    if spec.observer.ones:
        rows = np.eye(spec.observer.inputs, dtype=np.float32)
        inputs, next_inputs = (
            rows[ones.astype(int)].sum(axis=1) for ones in (batch.inputs, batch.next_inputs)
        )
        batch = batch._replace(inputs=inputs, next_inputs=next_inputs)
    return batch if spec.choice_space.shape else batch._replace(choice=batch.choice[:, 0].astype(int))


def share_noise(monkeypatch):
    """A generator for a tuned learner. torch's normal distributions will make the same draws."""
    import torch  # A test checks that the rest of this file does not need it.

    noise = np.random.default_rng(0)
    for method in ("rsample", "sample"):
        monkeypatch.setattr(
            torch.distributions.Normal,
            method,
            lambda d, shape: d.loc + d.scale * torch.tensor(noise.standard_normal(d.loc.shape, np.float32)),
        )
    return np.random.default_rng(0)
