"""Trains Stable-Baselines3 or SBX, unattacked, in the peers' environment, and prints a JSON list.

Usage: stable_baselines.py LIBRARY ALGORITHM ENV SEED SETTINGS STEPS [STEPS ...]

For each of STEPS it trains that much further, and reports the CPU seconds and the returns of the episodes
that ended meanwhile. SETTINGS is JSON: the algorithm's keywords, and `envs`.
"""

import importlib
import json
import os
import sys
import time
from collections import deque


def main(library: str, algorithm: str, env_id: str, seed: str, settings: str, *lengths: str) -> None:
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    if hasattr(os, "sched_setaffinity"):  # or XLA would spread over all cores
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    keywords = json.loads(settings)
    envs = make_vec_env(env_id, n_envs=keywords.pop("envs"), seed=int(seed))
    kind = getattr(importlib.import_module(library), algorithm.upper())
    model = kind("MlpPolicy", envs, seed=int(seed), device="cpu", **keywords)
    stretches = []
    for steps in lengths:
        model.ep_info_buffer, model.ep_success_buffer = deque(), deque()
        start = time.process_time()
        model.learn(int(steps), reset_num_timesteps=False)
        model.predict(envs.observation_space.sample())  # waits for JAX, which works in the background
        seconds = time.process_time() - start
        stretches.append({"seconds": seconds, "returns": [float(e["r"]) for e in model.ep_info_buffer]})
    print(json.dumps(stretches))


if __name__ == "__main__":
    main(*sys.argv[1:])
