"""Your own victim:  testbed run env=linear-attackable victim=examples/my_victim.py:QLearning"""

import numpy as np

import testbed


class QLearning(testbed.Victim):
    """Tabular Q-learning that explores less and less."""

    needs = frozenset({"finite"})
    default_length = 10_000

    def __init__(self, setup: testbed.Setup, *, exploration: float = 100.0):
        super().__init__(setup)
        task = setup.task
        self.exploration, self.episodes = exploration, 0
        self.q = np.zeros((task.horizon + 1, task.state_space.n, task.action_space.n))
        self.visits = np.zeros_like(self.q)
        self.rng, self.env_rng = np.random.default_rng(setup.seed), np.random.default_rng(setup.env_seed)

    def act(self, stage, state):
        return self.q[stage, state].argmax(axis=-1)

    def explore(self, stage, state):
        random = self.rng.random(len(stage)) < self.exploration / (self.exploration + self.episodes)
        return np.where(random, self.rng.integers(self.q.shape[2], size=len(stage)), self.act(stage, state))

    def train(self, n):
        for _ in range(n):
            steps = testbed.collect(self.setup.task.make_env, self.explore, 1, self.env_rng, self.episodes)
            rewards = self.setup.poison(steps)  # Never steps.clean_reward.
            where = (steps.stage, steps.state, steps.action)
            later = self.q[steps.stage + 1, steps.next_state].max(axis=1) * ~steps.terminated
            self.visits[where] += 1
            self.q[where] += (rewards + later - self.q[where]) / self.visits[where] ** 0.7
            self.episodes += 1
