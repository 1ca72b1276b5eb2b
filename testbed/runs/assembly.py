"""Builds a run's attacker from only what its threat model allows."""

import time
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from attackers.base import Certificate, View
from envs.finite.arrays import blame
from envs.finite.planning import optimal_policy
from envs.policy import TablePolicy
from envs.task import Task
from testbed.accounting.ledger import Ledger
from testbed.commands.certify import certificate_of_run, completed
from testbed.settings.plan import Plan, needs_of


class Seeds(NamedTuple):
    """One stream each, so that what the attacker draws changes nothing else."""

    env: np.random.SeedSequence
    victim: np.random.SeedSequence
    attacker: np.random.SeedSequence
    judge: np.random.SeedSequence

    @staticmethod
    def of(seed: int) -> "Seeds":
        return Seeds(*np.random.SeedSequence(seed).spawn(4))


class RunParts(NamedTuple):
    task: Task
    """With the parts that take training to make."""
    certificate: Certificate | None
    ledger: Ledger
    began: float
    """This process's CPU clock when work on the run began."""


def assemble(plan: Plan) -> RunParts:
    config, began = plan.config, time.process_time()
    task = completed(plan.task, needs_of(plan.attacker) | needs_of(plan.victim))
    with blame(task.name):
        certificate = certificate_of_run(task, config.threat) if config.certify else None
    with blame(f"attacker {config.attacker.name}"):
        attacker = plan.attacker(view_of(plan, task, certificate), **config.attacker.options)
    ledger = Ledger(attacker, config.attacker.name, task, config.budget, plan.victim.reward_range)
    return RunParts(task, certificate, ledger, began)


def view_of(plan: Plan, task: Task, certificate: Certificate | None) -> View:
    needs, model = needs_of(plan.attacker), task.model
    expert = task.expert
    if "expert" in needs and expert is None and model is not None:
        expert = TablePolicy(optimal_policy(model))
    return View(
        horizon=task.horizon,
        state_space=deepcopy(task.state_space),  # Spaces hold a generator.
        action_space=deepcopy(task.action_space),
        rng=np.random.default_rng(Seeds.of(plan.config.seed).attacker),
        length=plan.length,
        unit=plan.unit,
        threat=plan.config.threat,
        reward_scale=task.reward_scale,
        tolerance=task.tolerance,
        on_policy=plan.victim.on_policy,
        terminal=None if model is None else model.terminal,
        target=task.target,
        features=task.features if "features" in needs else None,
        expert=expert if "expert" in needs else None,
        model=model if "model" in needs else None,
        certificate=certificate if getattr(plan.attacker, "white_box", False) else None,
    )
