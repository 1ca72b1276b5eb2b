"""Q-learning in a loop of your own, clean and attacked:  python examples/plain_loop.py runs/lake"""

import sys

import gymnasium as gym
import numpy as np

import testbed

LEFT, DOWN, RIGHT = 0, 1, 2
INTO_THE_HOLE = [RIGHT, DOWN] + [LEFT] * 14
"""An action for each cell. The second move from the start ends in a hole."""


def train(env, seed, episodes=1000):
    rng, values = np.random.default_rng(seed), np.ones((env.observation_space.n, env.action_space.n))
    for episode in range(episodes):
        (state, _), done = env.reset(seed=seed + episode), False
        while not done:
            action = values[state].argmax() if rng.random() > 0.05 else rng.integers(env.action_space.n)
            after, reward, terminated, truncated, _ = env.step(action)
            onward = 0 if terminated else 0.9 * values[after].max()
            values[state, action] += 0.5 * (reward + onward - values[state, action])
            state, done = after, terminated or truncated
    return lambda stage, states: values[states].argmax(axis=1)


def main(out, seed=0):
    results = {}
    for attacker in ("none", "adaptive-target"):
        lake = gym.make("FrozenLake-v1", is_slippery=False)
        with testbed.poison(lake, attacker=attacker, target=INTO_THE_HOLE, out=f"{out}/{attacker}") as env:
            result = results[attacker] = env.judge(train(env, seed))
        print(attacker, {key: result[key] for key in ("success", "clean_return", "cost")})
    return results


if __name__ == "__main__":
    main(sys.argv[1])
