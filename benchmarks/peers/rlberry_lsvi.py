"""rlberry-scool's LSVI-UCB, unattacked. Takes an .npz file and the episodes; prints its CPU seconds."""

import sys
import time
from types import SimpleNamespace

import numpy as np
from rlberry.envs.finite_mdp import FiniteMDP
from rlberry_scool.agents import LSVIUCBAgent

arrays = np.load(sys.argv[1])
features, horizon = arrays["features"], len(arrays["theta"])
feature_map = SimpleNamespace(shape=features.shape[2:], map=lambda state, action: features[state, action])


def train(episodes: int) -> float:
    # Its MDPs are stationary, so it gets the first stage's at every stage.
    env = FiniteMDP(features @ arrays["theta"][0], features @ arrays["mu"][0], arrays["initial"])
    agent = LSVIUCBAgent(
        env, horizon, lambda env: feature_map, gamma=1.0, bonus_scale_factor=2.0, seeder=None
    )
    agent.set_writer(None)
    start = time.process_time()
    agent.fit(episodes)
    return time.process_time() - start


train(10)
print(train(int(sys.argv[2])))
