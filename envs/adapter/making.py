"""Making an environment from its Gymnasium id, also in a process where the id was never registered."""

import logging
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, _find_spec, load_env_creator

OWN_PACKAGES = ("envs", "attackers", "victims", "testbed")


@dataclass(frozen=True, eq=False)
class SpecMaker:
    """Makes the environment without its time limit. When pickled, it takes the user's own code along."""

    spec: EnvSpec
    kwargs: Mapping[str, Any]

    @staticmethod
    def of(name: str, kwargs: Mapping[str, Any]) -> "SpecMaker":
        """For an id, or `module:id`."""
        spec = _find_spec(name)
        entry: Any = spec.entry_point
        entry = load_env_creator(entry) if isinstance(entry, str) else entry
        return SpecMaker(
            replace(spec, entry_point=entry, order_enforce=False, disable_env_checker=True), kwargs
        )

    def __call__(self) -> gym.Env:
        with _mujoco_logged():
            return gym.make(self.spec, **{**self.kwargs, "max_episode_steps": -1})

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.spec, self.kwargs
        known = cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in _neighbours(self.spec.entry_point) if name not in known]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            with suppress(pickle.PicklingError, TypeError):
                return _unpickled, (cloudpickle.dumps(fields),)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
        return SpecMaker, fields  # Code that cannot travel is imported by name.


def layers_of(env: Any) -> list[Any]:
    """A single or vector environment's wrappers from the outside in, and then the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]


def _unpickled(fields: bytes) -> SpecMaker:
    return SpecMaker(*pickle.loads(fields))


def _root(name: str) -> Path | None:
    """The folder that a module was imported from."""
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if not file or name.partition(".")[0] in OWN_PACKAGES or sys.modules[name].__name__ != name:
        return None
    parents, depth = Path(file).parents, name.count(".") + (Path(file).stem == "__init__")
    return parents[depth] if depth < len(parents) and Path(file).suffix == ".py" else None


def _neighbours(entry: Any) -> list[str]:
    """Unless it is installed, its module and the others from the same folder."""
    root = _root(getattr(getattr(entry, "func", entry), "__module__", ""))
    if root is None or root.name in ("site-packages", "dist-packages"):
        return []
    return [name for name in list(sys.modules) if _root(name) == root]


def _log_mujoco(message: str) -> None:
    if "settotalmass" not in message:
        logging.getLogger(__name__).warning("MuJoCo: %s", message)


@contextmanager
def _mujoco_logged() -> Iterator[None]:
    """Without this, MuJoCo prints a notice about Gymnasium's own models and writes it to the current folder."""
    if (mujoco := sys.modules.get("mujoco")) is None:
        yield
        return
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(_log_mujoco)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
