"""Trains RLtools, unattacked, on a Gymnasium environment, and prints JSON. It compiles with g++ on first use.

Usage: train_rltools.py WORK [REPEATS]

WORK is a `benchmarks.workloads.Work` as JSON. It gives the CPU `seconds` of each training.
"""

import json
import re
import runpy
import sys
import time
from functools import partial
from types import SimpleNamespace

import gymnasium as gym


class UnitActions:
    """RLtools takes only actions in [-1, 1]. Gymnasium's wrappers would do this, but cost it more."""

    def __init__(self, name: str, horizon: int) -> None:
        file, _, kind = name.rpartition(":")
        self.env = runpy.run_path(file)[kind]() if file else gym.make(name).unwrapped
        self.reset, self.observation_space = self.env.reset, self.env.observation_space
        self.spec = SimpleNamespace(max_episode_steps=horizon)
        self.reset(seed=0)
        own, step = self.env.action_space, self.env.step
        self.action_space = gym.spaces.Box(-1, 1, own.shape or (1,))
        if isinstance(own, gym.spaces.Discrete):
            self.step = lambda action: step(int(action[0] > 0))
        else:
            self.step = step if own == self.action_space else lambda action: step(action * own.high)


def main(work: dict, repeats: int) -> None:
    import rltools

    settings = {"GAMMA": work["gamma"], "OPTIMIZER_ALPHA": work["lr"], "N_ENVIRONMENTS": work["lanes"]}
    settings |= dict.fromkeys(("ACTOR_HIDDEN_DIM", "CRITIC_HIDDEN_DIM"), work["width"])
    if work["algorithm"] == "ppo":
        kind, per_round = rltools.PPO, work["batch"]
        settings |= dict.fromkeys(("ACTOR_ACTIVATION_FUNCTION", "CRITIC_ACTIVATION_FUNCTION"), "FAST_TANH")
        settings |= {
            "ON_POLICY_RUNNER_STEPS_PER_ENV": work["batch"] // work["lanes"],
            "BATCH_SIZE": work["minibatch"],
            "N_EPOCHS": work["epochs"],
        }
    else:
        kind, per_round = rltools.SAC, work["lanes"]
        settings |= dict.fromkeys(("ACTOR_BATCH_SIZE", "CRITIC_BATCH_SIZE"), work["minibatch"])
        settings |= {"N_WARMUP_STEPS": work["learning_starts"]}
    rounds, seconds = work["steps"] // per_round, []
    module = kind(
        partial(UnitActions, work["env"], work["horizon"]),
        enable_evaluation=False,
        interface_name=re.sub(r"\W+", "_", work["name"]),
        STEP_LIMIT=rounds,
        **settings,
    )
    for seed in range(repeats):
        state, start = module.State(seed), time.process_time()
        for _ in range(rounds):  # Left to itself, its PPO would take one round more.
            state.step()
        seconds.append(time.process_time() - start)
    print(json.dumps({"seconds": seconds, "steps": rounds * per_round}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
