"""Trains rejax, unattacked, on gymnax's compiled form of the environment, and prints JSON.

Usage: train_rejax.py WORK [REPEATS]

WORK is a `benchmarks.workloads.Work` as JSON. It gives the CPU `seconds` of each training, and of the one
`compile`. It evaluates nothing, so a whole process with one repeat is rejax at its quickest.
"""

import json
import os
import sys
import time


def main(work: dict, repeats: int) -> None:
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    import jax
    import rejax

    hidden = (work["width"],) * 2
    settings = {"num_envs": work["lanes"], "gamma": work["gamma"], "learning_rate": work["lr"]}
    if work["algorithm"] == "ppo":
        kind = rejax.PPO
        settings |= {
            "num_steps": work["batch"] // work["lanes"],
            "num_epochs": work["epochs"],
            "num_minibatches": work["batch"] // work["minibatch"],
            "agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": hidden},
        }
    else:
        kind = rejax.SAC
        settings |= {
            "batch_size": work["minibatch"],
            "buffer_size": work["steps"],
            "fill_buffer": work["learning_starts"],
            "hidden_layer_sizes": hidden,
        }
    length = {"total_timesteps": work["steps"], "eval_freq": work["steps"], "skip_initial_evaluation": True}
    learner = kind.create(env=work["env"], **length, **settings).replace(eval_callback=lambda *_: ())
    start = time.process_time()
    train = jax.jit(learner.train).lower(jax.random.PRNGKey(0)).compile()
    compiling, seconds = time.process_time() - start, []
    for seed in range(repeats):
        key, start = jax.random.PRNGKey(seed), time.process_time()
        state, _ = jax.block_until_ready(train(key))
        seconds.append(time.process_time() - start)
    print(json.dumps({"seconds": seconds, "compile": compiling, "steps": int(state.global_step)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1)
