"""Your own RLlib config under your own Tuner, with and without an attacker. Run `python examples/rllib_tune.py OUT`."""

import sys
from pathlib import Path

from ray import tune
from ray.rllib.algorithms import PPOConfig

import testbed
from testbed.launcher import ray_running


def main(
    out: Path, iterations: int = 12, attackers: tuple[str, ...] = ("adaptive-target", "none")
) -> tune.ResultGrid:
    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        .training(lr=3e-3, train_batch_size_per_learner=512, minibatch_size=256, num_epochs=4)
        .rl_module(model_config={"fcnet_hiddens": [32]})
        .debugging(seed=0)
    )
    # The attacker teaches "always push left". The trial without one is its twin.
    config = testbed.poison(config, attacker=tune.grid_search(attackers), target=0, out=out / "runs")

    run_config = tune.RunConfig(stop={"training_iteration": iterations}, storage_path=str(out.absolute()))
    return tune.Tuner("PPO", param_space=config, run_config=run_config).fit()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with ray_running():  # Or your own ray.init(). This one stays on loopback, and contacts nothing outside.
        main(folder)
    print(testbed.report(folder / "runs"))
