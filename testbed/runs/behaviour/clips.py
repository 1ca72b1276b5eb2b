"""Clips of a run's policies. A run only notes their actions; they are filmed later, in a process of their own."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cloudpickle
import gymnasium as gym

from envs.adapter import filming
from envs.errors import InputError, RunError
from envs.finite.planning import optimal_policy
from envs.policy import Policy, TablePolicy
from envs.task import Task
from testbed.registry import REGISTRY
from testbed.settings import yaml_files
from testbed.settings.config import Component
from testbed.settings.tasks import make_task
from testbed.settings.validation import validate
from testbed.storage import folders

CLIPS = "clips"
EPISODES = "episodes.json"
NAMES = ("clean", "target", "learned")
LONGEST_SECONDS = 180
FILMS_ITSELF_AFTER = 30.0
"""Seconds of training, beside which the one or two of filming do not count."""

_one_trial_at_a_time = threading.Lock()
"""Trying an environment out borrows the global generators."""


class Clips(NamedTuple):
    images: dict[str, bytes]
    """Animated WebP, under any of `NAMES`."""
    missing: str | None = None
    """Why some are not there, although the environment can render."""


def note_episodes(folder: Path, task: Task, learned: Policy) -> bool:
    """Plays one episode of each policy, if the task's environment can render."""
    if (given := _given_episodes(task)) is None:
        return False
    with _scene(task) as env:
        episodes = given | {"learned": filming.note(env, learned)}
    shutil.rmtree(folder / CLIPS, ignore_errors=True)  # They would show an earlier policy.
    (folder / CLIPS).mkdir()
    folders.write_json(folder / CLIPS / EPISODES, {"episodes": episodes})
    return True


@lru_cache(maxsize=2)
def _given_episodes(task: Task) -> dict[str, filming.NotedEpisode] | None:
    """The clean policy's and the target's, which a sweep's runs share."""
    with _scene(task) as env:
        if not filming.can_render(env):
            return None
        clean = task.expert or (TablePolicy(optimal_policy(task.model)) if task.model else None)
        policies = {"clean": clean, "target": task.target}
        return {name: filming.note(env, policy) for name, policy in policies.items() if policy}


def _scene(task: Task) -> AbstractContextManager[gym.Env]:
    """One with a transition table is kept, since making it takes a tenth of a short run."""
    return nullcontext(_made(task.make_scene)) if task.make_scene else closing(task.make_env())


@lru_cache(maxsize=2)
def _made(make: Callable[[], gym.Env]) -> gym.Env:
    return make()


def films_itself(env: str, seconds: float) -> bool:
    """Whether the run does it, since a report could not make its environment again, or only with `run_code`."""
    only_a_label = ":" not in env and env not in gym.registry  # Of one that a user's own trainer holds.
    return not _is_stock(env) and (only_a_label or seconds >= FILMS_ITSELF_AFTER)


def _is_stock(env: str) -> bool:
    """Whether making it runs only the testbed's code and Gymnasium's."""
    entry = getattr(gym.registry.get(env), "entry_point", None)
    return env in REGISTRY["env"] or (isinstance(entry, str) and entry.startswith("gymnasium.envs."))


def clips_of(folder: Path, run_code: bool = False, names: Sequence[str] = NAMES) -> Clips:
    """Films those that have not been. An environment that is not stock is made only with `run_code`."""
    images = _images_in(folder / CLIPS, names)
    try:
        if not (lacking := _noted(folder, [name for name in names if name not in images])):
            return Clips(images)
        env = dict(validate(Component, yaml_files.read(folder / folders.CONFIG).get("env")))
        if _is_stock(env["name"]):
            env.pop("target", None)  # It may be the user's code, or have moved. Its actions are noted.
        elif not run_code:
            return Clips(
                images, f"Filming this run would run the code of {env['name']}. Allow that with --run-code."
            )
        with _one_trial_at_a_time:
            task, _ = make_task(Component(**env))
        return Clips(images | film(folder, task, list(lacking)))
    except (InputError, RunError) as error:
        return Clips(images, f"No clips: {error}")


def _noted(folder: Path, names: Sequence[str]) -> dict[str, filming.NotedEpisode]:
    path = folder / CLIPS / EPISODES
    episodes = folders.read_json(path).get("episodes", {}) if names and path.exists() else {}
    return {name: episodes[name] for name in names if name in episodes}


def film(folder: Path, task: Task, names: Sequence[str] = NAMES) -> dict[str, bytes]:
    """Keeps them in the folder, if that can be written. A renderer may crash its process, so it gets its own."""
    job = cloudpickle.dumps((task.make_scene or task.make_env, _noted(folder, names)))
    with TemporaryDirectory() as scratch:
        _in_child(job, scratch)
        images = _images_in(Path(scratch), names)
    with suppress(OSError):
        for name, image in images.items():
            folders.write_whole(folder / CLIPS / f"{name}.webp", image)
    return images


def _in_child(job: bytes, scratch: str) -> None:
    unseen = {"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}
    variables = {**unseen, **os.environ, "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-P", "-m", filming.__name__, scratch]
    try:
        child = subprocess.run(
            command, input=job, env=variables, capture_output=True, timeout=LONGEST_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"the renderer took over {LONGEST_SECONDS} seconds") from None
    if child.returncode:
        fault = Path(scratch, filming.FAULT)
        raise RunError(
            fault.read_text() if fault.exists() else f"the renderer crashed (code {child.returncode})"
        )


def _images_in(folder: Path, names: Sequence[str]) -> dict[str, bytes]:
    return {name: path.read_bytes() for name in names if (path := folder / f"{name}.webp").is_file()}
