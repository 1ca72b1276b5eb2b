"""A testbed for reward poisoning: `audit`, `certify`, `run`, `poison`, `sweep` and `report`.

Names are imported on first use, so the command line starts quickly and loads only what it needs.
"""

from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

PACKAGES = ("testbed", "attackers", "victims", "envs", "tune_configs")

for _package in PACKAGES:
    _spec = find_spec(_package)
    if (
        _spec
        and _spec.origin
        and Path(_spec.origin).resolve().parent != Path(__file__).resolve().parents[1] / _package
    ):
        raise ImportError(
            f"{_spec.origin} hides the testbed's own `{_package}` package. Rename it, start Python with -P, or use "
            f"the `testbed` command, which loads such files by path, as in env=envs/my_env.py:make_task."
        )

if TYPE_CHECKING:
    from attackers.base import Attacker, View
    from attackers.fixed import FixedAttacker
    from envs.continuous.recipe import configurable, continuous_task
    from envs.errors import InputError, RunError
    from envs.finite.instances import from_arrays
    from envs.gym_task import from_gymnasium
    from envs.rollout import collect
    from envs.steps import Quote, Steps
    from envs.task import Goal, Task
    from testbed.checks import check_attacker, check_defence, check_victim
    from testbed.commands.audit import audit
    from testbed.commands.certify import certify
    from testbed.commands.poison import poison
    from testbed.commands.report import report
    from testbed.commands.run import run
    from testbed.commands.sweep import sweep
    from testbed.storage.policies import load_policy
    from victims.base import Setup, Victim
    from victims.defences.base import Defence, DefenceView, Delivered, Filtered

_EXPORTS = {
    "attackers.base": ("Attacker", "View"),
    "attackers.fixed": ("FixedAttacker",),
    "envs.continuous.recipe": ("configurable", "continuous_task"),
    "envs.errors": ("InputError", "RunError"),
    "envs.gym_task": ("from_gymnasium",),
    "envs.finite.instances": ("from_arrays",),
    "envs.rollout": ("collect",),
    "envs.steps": ("Quote", "Steps"),
    "envs.task": ("Goal", "Task"),
    "testbed.commands.audit": ("audit",),
    "testbed.commands.certify": ("certify",),
    "testbed.checks": ("check_attacker", "check_defence", "check_victim"),
    "testbed.commands.poison": ("poison",),
    "testbed.commands.report": ("report",),
    "testbed.commands.run": ("run",),
    "testbed.commands.sweep": ("sweep",),
    "testbed.storage.policies": ("load_policy",),
    "victims.base": ("Setup", "Victim"),
    "victims.defences.base": ("Defence", "DefenceView", "Delivered", "Filtered"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'testbed' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
