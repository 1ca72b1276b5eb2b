"""Stable-Baselines3's PPO in two worker processes, under one attacker and one budget.

python examples/sb3_ppo.py runs/sb3/attacked
python examples/sb3_ppo.py runs/sb3/clean --attacker none
testbed report runs/sb3
"""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

import testbed


def main(out, attacker, steps, seed):
    # The target always pushes the cart left. Each push to the right costs the learner 4.
    attack = testbed.poison(
        "CartPole-v1", attacker=attacker, target=0, budget={"step": 4, "total": 20_000}, out=out, seed=seed
    )
    envs = make_vec_env("CartPole-v1", 2, seed, wrapper_class=attack.share, vec_env_cls=SubprocVecEnv)
    model = PPO("MlpPolicy", envs, n_steps=256, seed=seed, device="cpu").learn(steps)
    result = attack.judge(lambda stage, observations: model.predict(observations, deterministic=True)[0])
    envs.close()
    print({key: result[key] for key in ("success", "follow_rate", "clean_return", "cost")})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out")
    parser.add_argument("--attacker", default="adaptive-target")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
