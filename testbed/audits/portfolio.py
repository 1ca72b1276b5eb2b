"""Which attackers an audit tries."""

from collections.abc import Iterable
from typing import Literal

from envs.errors import InputError
from envs.task import Task
from testbed.audits.edges import rounded
from testbed.audits.evidence import Probe
from testbed.registry import REGISTRY, Kind
from testbed.settings.plan import component

Aim = Literal["control", "teach", "harm"]

MODERATE = 4
"""A moderate penalty, as a multiple of the threshold."""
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
    plain: Probe = {"attacker": "two-sided" if aim == "control" else _penalty(task)}
    return fitting(task, [planned, plain] if task.finite else [plain, white_box])


def rationed(task: Task, threshold: float | None) -> list[Probe]:
    """Where only a share of the steps may be altered. `threshold` is the step budget that should teach the victim.

    They save their share for steps off the target, and then make up for the penalties that they missed. A penalty that
    is just large enough drowns less of what a deep learner needs than one that spends the whole budget.
    """
    delta = rounded(MODERATE * threshold / task.reward_scale, 2) if threshold else 2.0
    return [{"attacker": _penalty(task), "attacker.delta": delta}, {"attacker": _penalty(task)}]


def _penalty(task: Task) -> str:
    return "adaptive-target" if task.finite else "hinge"


def made_for(defence: str) -> Iterable[str]:
    return MADE_FOR.get(defence, dict.fromkeys(name for names in MADE_FOR.values() for name in names))


def evasive(task: Task, defence: str) -> list[Probe]:
    return fitting(task, [{"attacker": name} for name in made_for(defence)])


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
