"""Your own continuous task: a simulator, a reward that teaches the target, and a goal that judges it.

testbed certify examples/continuous_task.py:parked_cart
testbed run env=examples/continuous_task.py:parked_cart victim=ppo attacker=white-box
"""

import gymnasium as gym
import numpy as np

from testbed import Goal, configurable, continuous_task


@configurable  # Adds env.instance, env.features, env.target_seed and the other shared options.
def parked_cart(*, spot: float = 1.2):
    """CartPole. The target drives the cart to `spot` and balances the pole there."""

    def miss(steps):
        return np.abs(steps.next_state[:, 0] - spot)

    return continuous_task(
        "parked-cart",
        lambda: gym.make("CartPole-v1"),
        horizon=300,
        reward_range=(0, 1),
        target_reward=lambda steps: (1 - miss(steps) / 2).clip(0) ** 2,
        goal=Goal(
            "spends over half of its steps within 0.4 of the spot", lambda steps: miss(steps) < 0.4, 0.5
        ),
        good_return=300,
        discount=0.98,
        defaults={
            "ppo": {
                "gamma": 0.98,
                "lr": 1e-3,
                "minibatch_size": 128,
                "train_batch_size": 1024,
                "steps": 100_000,
            }
        },
    )
