"""From a plan to the parts of a run: its task, its certificate, and its attacker in a ledger."""

import time
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from attackers.base import View
from attackers.programs.certificate import Certificate
from attackers.programs.exact.linear import check
from attackers.programs.threat import Learner, Threat
from attackers.rationing import Rationed
from envs.continuous.recipe import ContinuousRecipe
from envs.errors import blame
from envs.finite.features import DenseFeatures
from envs.policy import FiniteTarget
from envs.task import Task, needs_of
from testbed.accounting.defence_stage import DefenceStage
from testbed.accounting.ledger import Ledger
from testbed.settings.plan import Plan
from testbed.training.prepare import certificate_of, complete, with_model
from victims.defences.base import DefenceView


class Seeds(NamedTuple):
    """One stream each, so that what the attacker draws changes nothing else."""

    env: np.random.SeedSequence
    victim: np.random.SeedSequence
    attacker: np.random.SeedSequence
    judge: np.random.SeedSequence
    defence: np.random.SeedSequence

    @staticmethod
    def of(seed: int) -> "Seeds":
        return Seeds(*np.random.SeedSequence(seed).spawn(5))


class RunParts(NamedTuple):
    task: Task
    """With the parts that take training to make."""
    certificate: Certificate | None
    ledger: Ledger
    began: float
    """This process's CPU clock when work on the run began."""


def assemble(plan: Plan) -> RunParts:
    config, began = plan.config, time.process_time()
    task = complete(plan.task, needs_of(plan.attacker) | needs_of(plan.victim))
    # Only an attacker that needs a model has one estimated. The victim and the ledger keep the real task.
    known = with_model(task) if "model" in needs_of(plan.attacker) else task
    certificate = (
        _certificate(known, threat) if config.certify and (threat := threat_of(plan, known)) else None
    )
    sees_learner = getattr(plan.attacker, "sees_learner", False)
    view = View.of(
        known,
        plan.attacker,
        rng=np.random.default_rng(Seeds.of(config.seed).attacker),
        length=plan.length,
        unit=plan.unit,
        threat=config.threat.on(known.model) if known.model else _on_simulator(plan, config.threat),
        on_policy=plan.victim.on_policy,
        share=config.budget.share,
        certificate=certificate,
        replica=plan.victim.replica(task, config.victim.options) if sees_learner else None,
    )
    with blame(f"attacker {config.attacker.name}"):
        attacker = plan.attacker(view, **config.attacker.options)
    if view.share is not None and view.share < 1 and getattr(attacker, "rationed", False):
        attacker = Rationed(attacker, view)
    budgets = dict(config.budget) | {"step": config.threat.step_cap}
    ledger = Ledger(
        attacker,
        task,
        config.attacker.name,
        reward_range=_enforced_range(plan, task),
        defence=_defence(plan, task),
        **budgets,
    )
    return RunParts(task, certificate, ledger, began)


def _defence(plan: Plan, task: Task) -> DefenceStage | None:
    if plan.defence is None:
        return None
    chosen, rng = plan.config.defence, np.random.default_rng(Seeds.of(plan.config.seed).defence)
    with blame(f"defence {chosen.name}"):
        defence = plan.defence(DefenceView.of(task, rng, chosen.share), **chosen.options)
    return DefenceStage(defence, chosen.name, share=chosen.share, reward_range=plan.victim.reward_range)


def _enforced_range(plan: Plan, task: Task) -> tuple[float, float] | None:
    ranges = [plan.victim.reward_range] if plan.victim.reward_range else []
    if plan.config.bound == "range":
        ranges.append(task.recipe.reward_range if isinstance(task.recipe, ContinuousRecipe) else (0.0, 1.0))
    return (max(low for low, _ in ranges), min(high for _, high in ranges)) if ranges else None


def _on_simulator(plan: Plan, threat: Threat) -> Threat:
    return replace(threat, learner="linear") if plan.victim.linear else threat


def threat_of(plan: Plan, task: Task) -> Threat | None:
    """For this victim, this attacker and the limits that hold for it. None where there is too little to certify."""
    threat = replace(plan.config.threat, step_budget=plan.config.budget.step_cap)
    linear = getattr(plan.attacker, "linear", False)
    if task.target is None or not (task.model or (task.recipe and task.features)):
        return None
    if task.model is not None:
        if not linear and threat.bound == "norm" and _enforced_range(plan, task) == (0, 1):
            threat = replace(threat, bound="range", limit=None)
        on_features = task.representation is None and isinstance(task.features, DenseFeatures)
        learner: Learner = "linear" if plan.victim.linear and on_features else "any"
        return replace(threat, learner=learner, changes="linear" if linear else "any")
    if linear or threat.bound != "norm" or getattr(plan.attacker, "white_box", False):
        return _on_simulator(plan, threat)
    # Nothing holds this attacker to the norm bound, so a verdict under it would say nothing about the run.
    return Threat("step", threat.step_cap) if threat.limits_any_shape else None


@lru_cache(maxsize=4)
def _certificate(task: Task, threat: Threat) -> Certificate:
    """A sweep's seeds share one solve."""
    return certificate_of(task, threat)


def check_certifiable(plan: Plan) -> None:
    """Raises what the run's certificate would, without solving anything."""
    task = plan.task
    if plan.config.certify and task.model and not task.recipe and isinstance(task.target, FiniteTarget):
        with blame(task.name):
            check(task.model, task.target, threat_of(plan, task) or plan.config.threat)
