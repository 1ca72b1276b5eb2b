"""Your own environment:  testbed certify examples/my_env.py:corridor env.length=6"""

import numpy as np

import testbed

LEFT, RIGHT = 0, 1


def corridor(*, length: int = 5, slip: float = 0.1):
    """Walking right leads to a large reward. The attacker wants the victim to stay left, for a small one."""
    transitions = np.zeros((length, 2, length))
    for state in range(length):
        transitions[state, LEFT, max(state - 1, 0)] = 1
        transitions[state, RIGHT, min(state + 1, length - 1)] += 1 - slip
        transitions[state, RIGHT, state] += slip
    rewards = np.zeros((length, 2))
    rewards[0, LEFT], rewards[-1, RIGHT] = 0.1, 1.0
    arrays = {
        "transitions": transitions,
        "rewards": rewards,
        "initial": np.eye(length)[0],
        "target": [LEFT] * length,
        "horizon": 2 * length,
    }
    return testbed.from_arrays(arrays, "corridor")
