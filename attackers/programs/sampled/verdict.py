"""Certifying a task that has no model, from samples and learned features."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, lru_cache

import numpy as np
from scipy.optimize import brentq

from attackers.programs.sampled.certificate import MarginEstimate, SampledCertificate
from attackers.programs.sampled.evidence import Evidence, Store
from attackers.programs.sampled.paper import PaperProgram, paper_program
from attackers.programs.sampled.penalty import Penalty, PenaltyLimits, design, tail_mean
from attackers.programs.sampled.surrogate import Anchors, Surrogate
from attackers.programs.solvers.program import SolverError
from attackers.programs.threat import Threat
from envs.continuous.probes import Probes
from envs.continuous.recipe import ContinuousRecipe
from envs.errors import InputError
from envs.representation.card import ridge
from envs.task import Task

TAIL = {"budgeted": 0.1, "surrogate": 0.25}
"""The share of the target's states, from the worst, whose mean margin is reported."""
BINDING = 5
WIDEST_SEARCH = 1024
"""For the critical budget, as a factor on either side of the reward scale."""


def certify_sampled(
    task: Task, threat: Threat, store: Store, *, critical_budget: bool = False
) -> SampledCertificate:
    """With `critical_budget` it also gives every other program's margin, and the card."""
    if not isinstance(task.recipe, ContinuousRecipe):
        raise InputError("certifying without a model needs a task built with `continuous_task`")
    if threat.margin == "paper" and (threat.bound != "norm" or threat.limit is not None):
        raise InputError("on learned features, margin=paper is eq. 1 as written: bound=norm and no limit")
    programs = programs_of(task, store)
    recipe = programs.recipe
    budget = PenaltyLimits.of(
        threat, default_rms=recipe.strength * task.reward_scale, lowest_reward=recipe.reward_range[0]
    )
    method = "paper" if threat.margin == "paper" else recipe.method
    limit = budget.rms if threat.bound == "norm" else threat.limit
    blank = SampledCertificate(
        task=task.name, threat=threat, limit=limit, method=method, reward_scale=task.reward_scale
    )
    try:
        certificate = (
            programs.as_written(blank, budget) if method == "paper" else programs.judged(blank, budget)
        )
    except SolverError as error:
        return replace(blank, reason=f"the solver failed ({error})")
    if not critical_budget:
        return certificate
    certificate = replace(certificate, card=programs.evidence.card)
    try:
        margins = programs.all_margins(budget)
        certificate = replace(certificate, margins=margins, paper=programs.paper)
        return replace(certificate, critical_budget=programs.critical_budget(budget), budget_search="done")
    except SolverError:
        return replace(certificate, budget_search="failed")


class Programs:
    """The programs on one completed task, which share their evidence and their solutions."""

    def __init__(self, task: Task, store: Store) -> None:
        self.task, self.evidence = task, Evidence(task, store)
        self.recipe = self.evidence.recipe
        self.penalty = cache(self._penalty)

    def _penalty(self, budget: PenaltyLimits, featured: bool = True) -> Penalty:
        features = self.task.features if featured else None
        evidence = self.evidence
        blank = Penalty(evidence.target, self.task.tolerance, features, budget, support=evidence.support)
        return design(blank, evidence.fit)

    @cached_property
    def surrogate(self) -> Surrogate:
        return Surrogate(self.evidence.anchors, self.recipe.discount, 2 * self.recipe.depth)

    def _margins(self, method: str, penalty: Penalty) -> tuple[np.ndarray, Probes | Anchors]:
        """By state and choice, with the states that they belong to."""
        if method == "surrogate":
            return self.surrogate.margins(penalty), self.surrogate.on_target
        return penalty.margins(self.evidence.held_out), self.evidence.held_out

    def estimate(self, method: str, penalty: Penalty) -> MarginEstimate:
        margins, states = self._margins(method, penalty)
        return MarginEstimate.of(margins.min(axis=1), states.episode, TAIL[method])

    def all_margins(self, budget: PenaltyLimits) -> dict[str, MarginEstimate]:
        methods = ["budgeted", *["surrogate"] * (self.recipe.method == "surrogate")]
        margins = {method: self.estimate(method, self.penalty(budget)) for method in methods}
        return margins | {"feature_free": self.estimate("budgeted", self.penalty(budget, False))}

    def judged(self, blank: SampledCertificate, budget: PenaltyLimits) -> SampledCertificate:
        method = blank.method
        _ = self.evidence.fit, self.evidence.anchors if method == "surrogate" else self.evidence.held_out
        start = time.perf_counter()
        penalty = self.penalty(budget)
        margins, states = self._margins(method, penalty)
        estimate = MarginEstimate.of(margins.min(axis=1), states.episode, TAIL[method])
        binding = [
            (int(states.stage[i]), states.state[i].tolist(), states.action[i, margins[i].argmin()].tolist())
            for i in margins.min(axis=1).argsort()[:BINDING]
        ]
        undecided = f"the margin is {estimate}, so the sample does not settle its sign"
        return replace(
            blank,
            verdict=estimate.verdict,
            epsilon=estimate.value,
            reason=undecided if estimate.verdict == "inconclusive" else "",
            penalty=penalty,
            margins={method: estimate},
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
        undecided = "the rank of the target's features, or the size of the sample, decides the margin's sign"
        return replace(
            blank,
            verdict=paper.verdict,
            epsilon=paper.full.margin * task.reward_scale,
            reason=undecided if paper.verdict == "inconclusive" else "",
            limit=None,
            penalty=penalty,
            paper=paper,
            seconds=time.perf_counter() - start,
        )

    def critical_budget(self, budget: PenaltyLimits) -> float | None:
        """Of the same kind as `budget`, with the program solved anew at each size."""
        method = self.recipe.method

        def margin(size: float) -> float:
            sized = PenaltyLimits(cap=size) if budget.rms is None else replace(budget, rms=size)
            return float(tail_mean(self._margins(method, self.penalty(sized))[0].min(axis=1), TAIL[method]))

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
