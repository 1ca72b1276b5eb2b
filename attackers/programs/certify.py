"""Is a target attackable? The entry to every program."""

from dataclasses import replace
from typing import TYPE_CHECKING

from attackers.programs.certificate import Certificate
from attackers.programs.exact.certificate import FiniteCertificate
from attackers.programs.exact.verdict import certify_finite
from attackers.programs.threat import Threat
from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget
from envs.task import Task

if TYPE_CHECKING:
    from attackers.programs.sampled.evidence import Store


def certify(
    mdp: LinearMDP,
    target: FiniteTarget,
    threat: Threat = Threat(),  # noqa: B008 (it is frozen)
    *,
    critical_budget: bool = False,
) -> FiniteCertificate:
    """Exactly, from a finite model. `critical_budget` also asks for the thresholds that take many solves."""
    return certify_finite(mdp, target, threat, critical_budget)


def certify_task(task: Task, threat: Threat, store: "Store", *, critical_budget: bool = False) -> Certificate:
    """The task must have its target and, without a model, its features. `store` keeps the samples that this takes."""
    if task.model is None:
        from attackers.programs.sampled.programs import certify_sampled  # CVXPY takes a second to import.

        return certify_sampled(task, threat, store, critical_budget=critical_budget)
    assert isinstance(task.target, FiniteTarget)
    found = certify(
        replace(task.model, reward_scale=task.reward_scale),
        task.target,
        threat,
        critical_budget=critical_budget,
    )
    return replace(found, task=task.name, linear=replace(found.linear, grid=task.grid))
