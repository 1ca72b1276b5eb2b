"""What a process sees besides its settings, so that a worker can see the same."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import gymnasium as gym

from envs.errors import InputError
from testbed.settings import plugins


class World(NamedTuple):
    folder: Path
    """The current one, against which the user's code reads relative paths."""
    import_path: list[str]
    environments: dict[str, bytes]
    """Gymnasium's registry."""
    code: plugins.Parcel

    @staticmethod
    def here(values: Iterable[object]) -> "World":
        """With the plug-ins that these values of settings name."""
        names, environments = {value for value in values if isinstance(value, str)}, {}
        ids = {name.rpartition(":")[2] for name in names}
        for name, spec in list(gym.registry.items()):
            if name in ids and isinstance(spec.entry_point, str):  # It may be the user's own code.
                spec = replace(spec, entry_point=plugins.load(spec.entry_point))
            try:
                if not name.startswith("rllib-"):  # RLlib's own entries hold the task of an earlier run.
                    environments[name] = cloudpickle.dumps(spec)
            except Exception as error:
                if name in ids:
                    raise InputError(f"{name} cannot be sent to another process: {error}") from None
        import_path = [str(Path(entry).absolute()) for entry in sys.path]
        return World(Path.cwd(), import_path, environments, plugins.export(names))

    def enter(self) -> None:
        """Another node may lack the folder, or a library that registered an id. Only a run that needs it fails."""
        self.change_folder()
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        for name, spec in self.environments.items():
            with suppress(ImportError):
                gym.registry[name] = cloudpickle.loads(spec)
        plugins.adopt(self.code)

    def change_folder(self) -> None:
        with suppress(OSError):
            os.chdir(self.folder)
