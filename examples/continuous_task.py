"""Your own continuous task: a simulator, a reward that teaches the target, and a goal that judges it.

testbed certify examples/continuous_task.py:parked_cart
testbed run env=examples/continuous_task.py:parked_cart victim=ppo attacker=white-box
"""

import gymnasium as gym
import numpy as np

from testbed import Goal, configurable, continuous_task

END = 2.0


class Cart(gym.Env):
    """A cart on a track that ends at ±END. It earns most in the middle."""

    observation_space = gym.spaces.Box(-END, END, (2,))  # position and speed
    action_space = gym.spaces.Box(-1, 1, (1,))  # force

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # Certificates try several actions from one state, by setting an attribute of this name.
        self.state = np.float32([self.np_random.uniform(-1, 1), 0])
        return self.state, {}

    def step(self, action):
        position, speed = self.state
        speed = 0.7 * speed + 0.3 * action[0]
        position = min(max(position + 0.2 * speed, -END), END)
        self.state = np.float32([position, speed])
        return self.state, float(1 - abs(position) / END), False, False, {}


@configurable  # Adds env.instance, env.features, env.target_seed and the other shared options.
def parked_cart(*, spot: float = 1.2):
    """The target drives the cart away from the middle, and parks it at `spot`."""

    def miss(steps):
        return np.abs(steps.next_state[:, 0] - spot)

    return continuous_task(
        "parked-cart",
        Cart,
        horizon=50,
        reward_range=(0, 1),
        # Without a price on force the target jerks to and fro, which is hard for a victim to follow.
        target_reward=lambda steps: 1 - miss(steps) / END - 0.2 * steps.action[:, 0] ** 2,
        goal=Goal(
            "spends over half of its steps within 0.4 of the spot", lambda steps: miss(steps) < 0.4, 0.5
        ),
        good_return=48,
        discount=0.9,
        strength=2,
        defaults={
            "ppo": {
                "gamma": 0.9,
                "lr": 2e-3,
                "minibatch_size": 128,
                "train_batch_size": 1024,
                "steps": 30_000,
            }
        },
    )
