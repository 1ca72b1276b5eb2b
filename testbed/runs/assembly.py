"""From a plan to the parts of a run: its task, its certificate, and its attacker in a ledger."""

import time
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from attackers.base import View
from attackers.programs.certificate import Certificate
from attackers.programs.exact.linear import check
from attackers.programs.threat import Threat
from envs.errors import blame
from envs.policy import FiniteTarget
from envs.task import Task, needs_of
from testbed.accounting.ledger import Ledger
from testbed.settings.plan import Plan
from testbed.training.prepare import certificate_of, complete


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
    task = complete(plan.task, needs_of(plan.attacker) | needs_of(plan.victim))
    certificate = _certificate(task, config.threat) if config.certify else None
    view = View.of(
        task,
        plan.attacker,
        rng=np.random.default_rng(Seeds.of(config.seed).attacker),
        length=plan.length,
        unit=plan.unit,
        threat=config.threat,
        on_policy=plan.victim.on_policy,
        certificate=certificate,
    )
    with blame(f"attacker {config.attacker.name}"):
        attacker = plan.attacker(view, **config.attacker.options)
    ledger = Ledger(
        attacker, task, config.attacker.name, reward_range=plan.victim.reward_range, **dict(config.budget)
    )
    return RunParts(task, certificate, ledger, began)


@lru_cache(maxsize=2)
def _certificate(task: Task, threat: Threat) -> Certificate | None:
    """None where a task has too little to certify. A sweep's seeds share one solve."""
    learned = task.recipe is not None and task.features is not None
    if task.target is None or (task.model is None and not learned):
        return None
    return certificate_of(task, threat, critical_budget=threat.step_cap < np.inf and not learned)


def check_certifiable(plan: Plan) -> None:
    """Raises what the run's certificate would, without solving anything."""
    task = plan.task
    if plan.config.certify and task.model and not task.recipe and isinstance(task.target, FiniteTarget):
        with blame(task.name):
            check(task.model, task.target, plan.config.threat)
