"""A run's final policy, under `policy/`, and the other folders that hold one."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from gymnasium import spaces
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from envs.errors import InputError
from envs.mlp import MlpPolicy
from envs.policy import Policy, SavedPolicy, TablePolicy
from envs.representation.network import LearnedFeatures
from envs.representation.search import ActionSearch, LinearPolicy
from envs.rollout import tabulated
from envs.task import Task
from testbed.storage import folders
from testbed.storage.places import Place, opened

FORMAT = 1
POLICY = "policy"
ARRAYS = "policy.safetensors"
RLLIB_MARK = "class_and_ctor_args.pkl"


@dataclass(frozen=True)
class PolicyFile:
    folder: Path
    """The `policy/` that holds it."""
    arrays: Mapping[str, np.ndarray]
    state_space: spaces.Discrete | spaces.Box
    action_space: spaces.Discrete | spaces.Box


def save_policy(folder: Path, task: Task, policy: Policy) -> bool:
    """Whether it could. Besides the testbed's own kinds, that holds for any policy on a finite task."""
    shutil.rmtree(folder / POLICY, ignore_errors=True)
    if isinstance(policy, MlpPolicy):
        write(folder, task, "network", policy.weights)
    elif isinstance(policy, LinearPolicy) and isinstance(features := policy.search.features, LearnedFeatures):
        search = {"actions": policy.search.actions, "refinements": np.array(policy.search.refinements)}
        write(folder, task, "linear", {**features.weights, "weights": policy.weights, **search})
    elif hasattr(policy, "save_module"):
        policy.save_module(folder / POLICY)
        write(folder, task, "rllib", {})
    elif task.finite and isinstance(task.action_space, spaces.Discrete):
        table = tabulated(policy, task)
        smallest = np.result_type(*map(np.min_scalar_type, (int(table.min()), int(table.max()))))
        write(folder, task, "table", {"actions": table.astype(smallest)})
    else:
        return False
    return True


def write(folder: Path, task: Task, kind: str, arrays: Mapping[str, np.ndarray]) -> None:
    header = {"format": FORMAT, "kind": kind, "horizon": task.horizon, "discount": task.discount}
    header |= {"states": _described(task.state_space), "actions": _described(task.action_space)}
    content = save(
        {name: np.asarray(a, order="C") for name, a in arrays.items()}, {POLICY: json.dumps(header)}
    )
    (folder / POLICY).mkdir(parents=True, exist_ok=True)
    folders.write_whole(folder / POLICY / ARRAYS, content)


def _described(space: Any) -> dict[str, Any]:
    discrete = isinstance(space, spaces.Discrete)
    return {"n": int(space.n), "start": int(space.start)} if discrete else {"shape": space.shape}


def _space(described: Mapping[str, Any]) -> spaces.Discrete | spaces.Box:
    if "n" in described:
        return spaces.Discrete(described["n"], start=described["start"])
    return spaces.Box(-np.inf, np.inf, described["shape"])


def policy_folder(folder: Path) -> Path:
    """The folder that holds all of the policy: a run's `policy/`, or an RLlib checkpoint."""
    return _home_in(Place(folder)).path


def _home_in(place: Place) -> Place:
    if (names := place.names()) is None:
        fault = "is not a folder. Name a run's folder or an RLlib checkpoint"
    elif POLICY in names and ARRAYS in ((place / POLICY).names() or ()):
        return place / POLICY
    elif ARRAYS in names or RLLIB_MARK in names:
        return place
    elif folders.RESULT in names:
        fault = (
            "has no saved policy: it is from an earlier release, or its trainer's policy could not be saved. "
            f"Its {folders.CONFIG} repeats a run of the testbed's"
        )
    elif folders.CONFIG in names:
        fault = "has no policy yet, since it is unfinished. Go on with --resume"
    elif folders.SWEEP in names:
        fault = "is a sweep. Name one of the runs in it"
    else:
        fault = "is neither a run's folder nor an RLlib checkpoint of the new API stack"
    raise InputError(f"{place} {fault}")


def load_policy(folder: str | Path) -> Policy:
    """The final policy of the run in `folder`, which may be a URI, as `policy(stage, state)` on batches.

    It takes the task's states, gives the task's actions, and never explores. `folder` may also be RLlib's checkpoint
    of an algorithm or a module, whose policy takes the environment's own observations and gives its own actions.
    """
    with opened(folder) as place:
        home = _home_in(place)
        home.pull("*")
        if (home.path / ARRAYS).is_file():
            return _read(home)
        return resolve_name("victims.rllib.exported.checkpoints:read_checkpoint")(home.path)


def _read(home: Place) -> SavedPolicy:
    shown = home.location(ARRAYS)
    try:
        with safe_open(home.path / ARRAYS, "numpy") as file:
            header = json.loads((file.metadata() or {})[POLICY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
        if header["format"] > FORMAT:
            raise InputError(f"{shown} is from a later release; this one reads up to format {FORMAT}")
        read, horizon = _READERS[header["kind"]], header["horizon"]
        stored = PolicyFile(home.path, arrays, _space(header["states"]), _space(header["actions"]))
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError):
        raise folders.DamagedFile(f"{shown} is damaged") from None
    stationary = header.get("discount") is not None
    return SavedPolicy(read(stored), horizon, stored.state_space, stored.action_space, stationary)


def _linear(stored: PolicyFile) -> Policy:
    features = LearnedFeatures(stored.arrays, stored.state_space, stored.action_space)
    search = ActionSearch(features, stored.arrays["actions"], int(stored.arrays.get("refinements", 0)))
    return LinearPolicy(search, stored.arrays["weights"])


_READERS: dict[str, Callable[[PolicyFile], Policy]] = {
    "table": lambda stored: TablePolicy(stored.arrays["actions"].astype(np.int64)),
    "network": lambda stored: MlpPolicy(stored.arrays),
    "linear": _linear,
    "rllib": lambda stored: resolve_name("victims.rllib.exported.checkpoints:read_saved")(stored.folder),
    "victim": lambda stored: resolve_name("testbed.runs.behaviour.keeping:rebuilt_policy")(stored),
}
