"""A victim outside the testbed, behind a stand-in for the ledger."""

import numpy as np

from envs.steps import Quote, Steps
from victims.base import Setup


class Tap:
    """Adds `change` to each reward, within [0, 1], and keeps the steps. It quotes `quoted` episodes at a time."""

    def __init__(self, task, change=0.0, quoted=2**62):
        self.change = np.broadcast_to(change, (task.horizon, task.state_space.n, task.action_space.n)).copy()
        self.quoted = quoted
        self.batches = []

    def __call__(self, steps):
        self.batches.append(steps)
        return (steps.clean_reward + self.change[steps.stage, steps.state, steps.action]).clip(0, 1)

    def quote(self):
        return Quote(self.change, self.quoted) if self.quoted else None

    @property
    def steps(self):
        return Steps.join(self.batches)


def make(kind, task, episodes, seed=0, tap=None, **options):
    seeds = np.random.SeedSequence(seed).spawn(2)
    return kind(Setup(task, tap or Tap(task), *seeds, episodes, "episodes"), **options)


def trained(kind, task, episodes, seed=0, tap=None, **options):
    victim = make(kind, task, episodes, seed, tap, **options)
    victim.train(episodes)
    return victim
