"""Whatever its spaces, wrappers and dtypes, an environment pays what it pays in a plain loop, or is refused."""

import zlib
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector.utils import concatenate, create_empty_array

from envs.errors import InputError
from envs.gym_task import from_gymnasium
from envs.rollout import collect

HORIZON, EPISODES, DRAWS = 5, 4, 80
DTYPES = (np.float32, np.float64, np.float16, np.int64, np.int8, np.uint8)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_space(rng, depth=1):
    shape, start, dtype = pick(rng, [(), (1,), (2,), (2, 2)]), int(rng.integers(-3, 4)), pick(rng, DTYPES)
    low, sizes = abs(start) if dtype is np.uint8 else start, rng.integers(1, 5, shape or 2)
    inner = partial(draw_space, rng, depth - 1)
    kinds = [
        lambda: spaces.Discrete(sizes.flat[0], start=start),
        lambda: spaces.MultiDiscrete(sizes, start=np.full(sizes.shape, start)),
        lambda: spaces.MultiBinary(shape or 3),
        lambda: spaces.Box(low, low + pick(rng, [2, 100]), shape, dtype),
        lambda: spaces.Box(low, low + 2, shape, dtype),
        *[lambda: spaces.Dict(b=inner(), a=inner()), lambda: spaces.Tuple([inner(), inner()])] * depth,
    ]
    return pick(rng, kinds)()


def digest(space, value):
    return zlib.crc32(spaces.flatten(space, value).astype(float).tobytes())


def chosen(space, number):
    """The value of the space that this number stands for."""
    rng = np.random.default_rng(number)

    def build(part):
        if isinstance(part, spaces.Dict):
            return {key: build(inner) for key, inner in part.items()}
        if isinstance(part, spaces.Tuple):
            return tuple(map(build, part))
        if isinstance(part, spaces.Box):
            return np.asarray(rng.integers(part.low.astype(int), part.high.astype(int) + 1), part.dtype)
        if isinstance(part, spaces.MultiBinary):
            return rng.integers(2, size=part.shape).astype(part.dtype)
        return part.start + rng.integers(part.n if isinstance(part, spaces.Discrete) else part.nvec)

    return build(space)


class Drawn(gym.Env):
    """Everything depends on the exact action. It reuses its array where it can, and spoils the action's."""

    def __init__(self, observation_space, action_space, reward_type, flag_type):
        self.observation_space, self.action_space = observation_space, action_space
        self.reward_type, self.flag_type, self.observation = reward_type, flag_type, None

    def observe(self, number):
        new = chosen(self.observation_space, number)
        if isinstance(self.observation, np.ndarray):
            self.observation[...] = new
        else:
            self.observation = new
        return self.observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(self.np_random.integers(99)), {}

    def step(self, action):
        assert self.action_space.contains(action)
        number = digest(self.action_space, action) + int(self.np_random.integers(99))
        if isinstance(action, np.ndarray):
            action[...] = 0
        ends = self.flag_type(number % 5 == 0), self.flag_type(number % 7 == 0)
        return self.observe(number), self.reward_type(number % 11), *ends, {}


def beyond(env):
    space = spaces.Discrete(3)
    return wrappers.TransformObservation(env, lambda _: 3, space)


WRAPPERS = [
    lambda env: env,
    wrappers.FlattenObservation,
    wrappers.RecordEpisodeStatistics,
    partial(wrappers.TimeLimit, max_episode_steps=3),
    partial(wrappers.FrameStackObservation, stack_size=2),
    partial(wrappers.TransformReward, func=lambda reward: 2 * reward),
]
FAULTY = {
    "outside its space": beyond,
    "not one number": partial(wrappers.TransformReward, func=lambda reward: np.array([reward, reward])),
    "NaN": partial(wrappers.TransformReward, func=lambda reward: np.nan),
}


def cause_against(actions):
    parts = [actions]
    if isinstance(actions, spaces.Dict | spaces.Tuple):
        parts = list(actions.values() if isinstance(actions, spaces.Dict) else actions)
    floats = [part.dtype.kind == "f" for part in parts]
    if any(floats):
        return None if all(floats) else "mix discrete and continuous"
    count = np.prod([np.prod(sizes_of(part), dtype=float) for part in parts])
    return (
        "combinations" if count > 4096 and not all(isinstance(part, spaces.Box) for part in parts) else None
    )


def sizes_of(part):
    if isinstance(part, spaces.Box):
        return part.high.astype(int) - part.low + 1
    if isinstance(part, spaces.MultiBinary):
        return np.full(part.shape, 2)
    return part.nvec if part.shape else part.n


def plain_returns(env, policy, seeds):
    for seed in seeds:
        (observation, _), total = env.reset(seed=seed), 0
        for stage in range(HORIZON):
            observation, reward, terminated, truncated, _ = env.step(policy(stage, observation))
            total += np.asarray(reward).item()
            if terminated or truncated:
                break
        yield total


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("draw", range(DRAWS))
def test_it_pays_as_in_a_plain_loop_or_is_refused(draw, monkeypatch):
    monkeypatch.setattr("envs.gym_task.TRIAL_STEPS", 20)
    monkeypatch.setattr("envs.adapter.trial.REPEATED_STEPS", 5)
    monkeypatch.setattr("envs.adapter.targets.MAX_TABULATED", 2000)
    rng = np.random.default_rng(draw)
    reward_type = pick(rng, [float, int, np.float32, np.uint8, lambda reward: np.full(1, reward)])
    parts = draw_space(rng), draw_space(rng), reward_type, pick(rng, [bool, int, np.bool_])
    inner, outer = (WRAPPERS[i] for i in rng.permutation(len(WRAPPERS))[:2])
    fault, finite = pick(rng, [None] * 20 + list(FAULTY)), rng.random() < 0.8

    def make():
        return FAULTY.get(fault, WRAPPERS[0])(outer(inner(Drawn(*parts))))

    env = make()
    states, actions = env.observation_space, env.action_space

    def target(stage, flat):
        own = [
            chosen(actions, h + zlib.crc32(row.astype(float).tobytes()))
            for h, row in zip(stage, flat, strict=True)
        ]
        return concatenate(actions, own, create_empty_array(actions, len(own)))

    build = partial(from_gymnasium, make, horizon=HORIZON, target=target, finite=finite)
    if cause := cause_against(actions) or fault:
        with pytest.raises(InputError, match=cause):
            build()
        return
    task = build()
    steps = collect(task.make_env, task.target, EPISODES, np.random.default_rng(0))
    seeds = np.random.default_rng(0).integers(2**31, size=EPISODES).tolist()
    expected = plain_returns(env, lambda h, seen: chosen(actions, h + digest(states, seen)), seeds)
    assert np.bincount(steps.episode, steps.clean_reward).tolist() == list(expected)
    assert not task.target.distance(steps.stage, steps.state, steps.action).any()
    assert all(map(task.state_space.contains, steps.next_state))
    assert all(map(task.action_space.contains, steps.action))
