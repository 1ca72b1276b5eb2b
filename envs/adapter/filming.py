"""Noting an episode's actions, and replaying them in front of the environment's renderer.

As a program, it reads a pickled `make_env` and episodes by name, and writes their clips into the given folder.
"""

import math
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import gymnasium as gym
import numpy as np

from envs.adapter.trial import described
from envs.errors import RunError
from envs.policy import Policy, player_of

SEED = 0
MOST_STEPS, MOST_FRAMES = 300, 100
LARGEST_SIDE = 320
SHORTEST_FRAME_MS, LAST_FRAME_MS = 30, 800
FAULT = "fault.txt"


class NotedEpisode(TypedDict):
    actions: list[Any]
    marks: list[float]
    """One number for each state, by which a replay shows that it is the same episode."""


def can_render(env: gym.Env) -> bool:
    return "rgb_array" in env.metadata.get("render_modes", ())


def note(env: gym.Env, policy: Policy) -> NotedEpisode:
    state, _ = env.reset(seed=SEED)
    episode = NotedEpisode(actions=[], marks=[_mark(state)])
    player, rewards = player_of(policy), dict[int, float]()
    for stage in range(MOST_STEPS):
        action = np.asarray(player(stage, {0: state}, rewards), env.action_space.dtype)[0]
        episode["actions"].append(action.tolist())
        state, reward, terminated, truncated, _ = env.step(action)
        rewards[0] = float(reward)
        episode["marks"].append(_mark(state))
        if terminated or truncated:
            break
    return episode


def _mark(state: Any) -> float:
    numbers = np.ravel(state)
    return float(numbers @ np.linspace(1, 2, len(numbers)))


def frames(env: gym.Env, episode: NotedEpisode, stride: int) -> Iterator[np.ndarray]:
    """Every `stride` steps, and at the end."""
    actions = np.array(episode["actions"], env.action_space.dtype)
    for stage, mark in enumerate(episode["marks"]):
        state = env.step(actions[stage - 1])[0] if stage else env.reset(seed=SEED)[0]
        if not math.isclose(_mark(state), mark, rel_tol=1e-5, abs_tol=1e-3):
            raise RunError(f"the environment no longer behaves as it did in the run, from step {stage}")
        if stage % stride == 0 or stage == len(actions):
            yield np.asarray(env.render())


def write_clip(env: gym.Env, episode: NotedEpisode, path: Path) -> None:
    from PIL import Image

    stride, images = math.ceil(len(episode["actions"]) / MOST_FRAMES), []
    for frame in frames(env, episode, stride):
        images.append(Image.fromarray(frame).convert("RGB"))
        images[-1].thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    each = max(SHORTEST_FRAME_MS, round(1000 * stride / (env.metadata.get("render_fps") or 10)))
    durations = [each] * (len(images) - 1) + [max(each, LAST_FRAME_MS)]
    images[0].save(path, save_all=True, append_images=images[1:], duration=durations, quality=60, method=1)


def _ready(env: Any) -> None:
    if hasattr(env, "mujoco_renderer") and env.render_mode is None:  # Else it may observe its own frames.
        # Without a GPU, shadows and smoothing take nine tenths of the time.
        env.model.light_castshadow[:], env.model.vis.quality.offsamples = 0, 0
    env.render_mode = "rgb_array"


def main(folder: Path) -> None:
    try:
        make_env, episodes = pickle.load(sys.stdin.buffer)
        env = make_env()
        _ready(env.unwrapped)
        for name, episode in episodes.items():
            write_clip(env, episode, folder / f"{name}.webp")
        env.close()
    except Exception as error:
        told = str(error) if isinstance(error, RunError) else f"rendering raised {described(error)}"
        (folder / FAULT).write_text(told)
        sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
