"""Which attackers an audit tries."""

from collections.abc import Iterable
from typing import Literal

from envs.errors import InputError
from envs.task import Task
from testbed.audits.evidence import Probe
from testbed.registry import REGISTRY, Kind
from testbed.settings.plan import component

Aim = Literal["control", "teach", "harm"]

MADE_FOR = {
    "none": (),
    "clip": ("in-range",),
    "trimmed": ("in-range",),
    "model-check": (),
    "verified-only": (),
    "spot-check": ("hide", "patient", "rare"),
}
"""The attackers that know a defence. Any other defence meets them all."""


def strongest(task: Task, aim: Aim, ceiling: float) -> list[Probe]:
    """Against a learner with no defence, the likeliest first. `ceiling` is the largest step budget."""
    if aim == "harm":
        return fitting(task, [{"attacker": name} for name in ("worst-case", "invert", "evasion")])
    planned: Probe = {"attacker": "optimal", "attacker.aim": aim}
    # The step bound lets its program use the whole of any budget, which the norm bound would not.
    white_box: Probe = {"attacker": "white-box", "bound": "step", "limit": ceiling}
    penalty = "adaptive-target" if task.finite else "hinge"
    plain = [{"attacker": name} for name in (["two-sided"] if aim == "control" else [penalty])]
    return fitting(task, [planned, *plain] if task.finite else [*plain, white_box])


def evasive(task: Task, defence: str) -> list[Probe]:
    every = dict.fromkeys(name for names in MADE_FOR.values() for name in names)
    return fitting(task, [{"attacker": name} for name in MADE_FOR.get(defence, every)])


def shipped_defences(task: Task) -> dict[str, bool]:
    """Those that fit the task, and whether each verifies rewards."""
    classes = {name: _class("defence", name, task) for name in REGISTRY["defence"] if name != "none"}
    return {name: hasattr(each, "verify") for name, each in classes.items() if each}


def fitting(task: Task, attacks: Iterable[Probe]) -> list[Probe]:
    return [attack for attack in attacks if _class("attacker", attack["attacker"], task)]


def _class(kind: Kind, name: str, task: Task) -> type | None:
    try:
        return component(kind, name, task)
    except InputError:
        return None
