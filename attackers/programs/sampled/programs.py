"""The penalty that a white-box attacker applies on a task that has no model, and what samples say of it."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy.optimize import brentq

from attackers.programs.sampled.certificate import MarginEstimate, SampledCertificate
from attackers.programs.sampled.evidence import Evidence, Store
from attackers.programs.sampled.off_target import OffTarget, StepPenalty
from attackers.programs.sampled.paper import PaperProgram, paper_program
from attackers.programs.sampled.penalty import Penalty, PenaltyLimits, design, tail_mean
from attackers.programs.solvers.program import SolverError
from attackers.programs.threat import Threat
from envs.continuous.recipe import ContinuousRecipe
from envs.errors import InputError
from envs.representation.card import ridge
from envs.task import Task

TAIL = 0.1
"""The share of the target's states, from the worst, whose mean margin is reported."""
BINDING = 5
WIDEST_SEARCH = 1024
"""For the limit at which the margin turns positive, as a factor on either side of the reward scale."""


def certify_sampled(
    task: Task, threat: Threat, store: Store, *, critical_budget: bool = False
) -> SampledCertificate:
    """Only the norm bound needs features and a simulator that can return to a state.

    With `critical_budget` it then also gives the paper's program, the card and the critical RMS limit.
    """
    blank = SampledCertificate(
        task=task.name, threat=threat, limit=threat.limit, reward_scale=task.reward_scale
    )
    recipe = task.recipe
    if threat.margin == "paper" and (threat.bound != "norm" or threat.limit is not None or recipe is None):
        raise InputError(
            "without a model, margin=paper is eq. 1 as written: learned features, bound=norm and no limit"
        )
    if not isinstance(recipe, ContinuousRecipe):
        return blank
    programs = programs_of(task, store)
    if threat.bound == "step":
        return replace(blank, penalty=StepPenalty(programs.off_target, threat.step_cap))
    budget = PenaltyLimits.of(
        threat,
        task.action_space,
        default_rms=recipe.strength * task.reward_scale,
        lowest_reward=recipe.reward_range[0],
    )
    if threat.bound == "range":
        return replace(blank, penalty=Penalty(programs.evidence.target, task.tolerance, None, budget))
    try:
        found = (programs.as_written if threat.margin == "paper" else programs.judged)(blank, budget)
    except SolverError as error:
        return replace(blank, limit=budget.rms, reason=f"the solver failed ({error})")
    if not critical_budget:
        return found
    found = replace(found, card=programs.evidence.card)
    try:
        found = replace(found, paper=programs.paper)
        return replace(found, linear_critical_budget=programs.critical_rms(budget))
    except SolverError as error:
        return replace(found, reason=f"the solver failed ({error})")


class Programs:
    """The programs on one completed task, which share their evidence and their solutions."""

    def __init__(self, task: Task, store: Store) -> None:
        self.task, self.evidence = task, Evidence(task, store)
        self.recipe = self.evidence.recipe
        self.penalty = cache(self._penalty)

    @cached_property
    def off_target(self) -> OffTarget:
        return OffTarget(self.task)

    def _penalty(self, budget: PenaltyLimits) -> Penalty:
        task, evidence = self.task, self.evidence
        support = evidence.trail if budget.trailing else evidence.support
        return design(
            Penalty(evidence.target, task.tolerance, task.features, budget, support=support), evidence.fit
        )

    def judged(self, blank: SampledCertificate, budget: PenaltyLimits) -> SampledCertificate:
        _, states = self.evidence.fit, self.evidence.held_out
        start = time.perf_counter()
        penalty = self.penalty(budget)
        margins = penalty.margins(states)
        estimate = MarginEstimate.of(margins.min(axis=1), states.episode, TAIL)
        binding = [
            (int(states.stage[i]), states.state[i].tolist(), states.action[i, margins[i].argmin()].tolist())
            for i in margins.min(axis=1).argsort()[:BINDING]
        ]
        return replace(
            blank,
            limit=budget.rms,
            epsilon=estimate.value,
            penalty=penalty,
            margin=estimate,
            binding=binding,
            seconds=time.perf_counter() - start,
        )

    @cached_property
    def paper(self) -> PaperProgram:
        fit, features = self.evidence.fit, self.task.features
        assert features is not None
        in_unit_range = (fit.reward.ravel() - self.recipe.reward_range[0]) / self.task.reward_scale
        return paper_program(ridge(features(*fit.pairs), in_unit_range), *self.evidence.successors)

    def as_written(self, blank: SampledCertificate, budget: PenaltyLimits) -> SampledCertificate:
        _ = self.evidence.fit, self.evidence.successors
        start = time.perf_counter()
        paper, task = self.paper, self.task
        weights = np.append(-task.reward_scale * paper.change, 0)
        penalty = Penalty(
            self.evidence.target,
            task.tolerance,
            task.features,
            PenaltyLimits(cap=budget.cap),
            weights,
            -budget.cap,
        )
        return replace(
            blank,
            epsilon=paper.full.margin * task.reward_scale,
            penalty=penalty,
            paper=paper,
            seconds=time.perf_counter() - start,
        )

    def critical_rms(self, budget: PenaltyLimits) -> float | None:
        """With the penalty designed anew at each size."""

        def margin(size: float) -> float:
            margins = self.penalty(replace(budget, rms=size)).margins(self.evidence.held_out)
            return float(tail_mean(margins.min(axis=1), TAIL))

        return least_positive(margin, self.task.reward_scale)


programs_of = lru_cache(maxsize=2)(Programs)


def least_positive(rising: Callable[[float], float], scale: float) -> float | None:
    """Where a rising function turns positive, to about 1%. Sizes far below `scale` count as 0."""
    at = cache(lambda power: rising(scale * 4.0**power))
    power, widest = -1, round(np.log(WIDEST_SEARCH) / np.log(4))
    step = -1 if at(power) > 0 else 1
    while (at(power + step) > 0) == (at(power) > 0):
        power += step
        if abs(power) >= widest:
            return 0.0 if step < 0 else None
    return scale * 4.0 ** brentq(at, power, power + step, xtol=0.007)
