"""The verdict on a finite task: the two thresholds and the paper's program, put together for one threat."""

import time
from dataclasses import replace

from attackers.programs.certificate import Verdict
from attackers.programs.exact.caveats import caveats
from attackers.programs.exact.certificate import FiniteCertificate, finite
from attackers.programs.exact.linear import LinearProgram
from attackers.programs.exact.linear_certificate import LinearCertificate
from attackers.programs.solvers.program import protected_pairs
from attackers.programs.threat import Threat
from envs.finite.model import LinearMDP
from envs.policy import FiniteTarget

QUICK_PAIRS = 10_000
"""Up to this many reachable pairs, the forcing budget takes about a second at most."""


def certify_finite(mdp: LinearMDP, target: FiniteTarget, threat: Threat, thorough: bool) -> FiniteCertificate:
    """Unless `thorough`, it solves only what the verdict and its warnings need, and what is quick."""
    start, threat = time.perf_counter(), threat.on(mdp)
    program = LinearProgram(mdp, target, threat)
    shapes, limited = program.shapes, threat.limits_any_shape
    linear = program.certificate(critical_budget=thorough or (limited and threat.changes == "linear"))
    asks_linear_learner = (threat.learner, threat.changes) == ("linear", "any")
    at_any_limit = _at_any_limit(program, linear) if thorough or asks_linear_learner else None
    quick = program.live.sum() * mdp.actions <= QUICK_PAIRS
    solve = thorough or (quick and (limited or shapes.verdict == "robust"))
    found = FiniteCertificate(
        **vars(linear),
        shape=(mdp.stages, mdp.states, mdp.actions),
        protected=int(protected_pairs(mdp)[:, ~mdp.terminal].sum()),
        linear=linear,
        any_verdict=shapes.verdict,
        any_critical_budget=shapes.critical_budget,
        linear_learner_verdict=at_any_limit and ("robust" if shapes.verdict == "robust" else at_any_limit),
        forcing_between=shapes.forcing_between(solve),
    )
    if asks_linear_learner and at_any_limit != "attackable":
        found = replace(found, verdict=found.linear_learner_verdict or "inconclusive", critical_budget=None)
        found = replace(found, budget_search="done" if at_any_limit == "robust" else "failed")
    elif threat.changes == "any":
        found = replace(
            found,
            verdict=shapes.verdict,
            critical_budget=finite(shapes.critical_budget),
            budget_search="done",
        )

    if shapes.verdict == "attackable":
        found = replace(found, exposure="taught", forced_follow_share=1.0)
    elif shapes.surely_controlled(found.forcing_between[1]):
        found = replace(found, exposure="controlled", forced_follow_share=1.0)
    elif solve:
        exposure, share = shapes.while_paying(*found.forcing_between)
        found = replace(found, exposure=exposure, forced_follow_share=share, forced=shapes.forced)
    if found.verdict == "robust":
        by_features = threat.changes == "linear" or (asks_linear_learner and at_any_limit == "robust")
        share, warnings = caveats(shapes, (program, linear) if by_features else None)
        found = replace(found, follow_share=share, warnings=warnings)
    elif found.verdict == "attackable":
        found = replace(found, follow_share=1.0)
    return replace(found, reward_scale=mdp.reward_scale, seconds=time.perf_counter() - start)


def _at_any_limit(program: LinearProgram, linear: LinearCertificate) -> Verdict:
    """The paper's program with no bound. Where it is robust, no attack of vanishing cost teaches a linear learner."""
    if linear.verdict == "attackable" or program.tabular:
        return "attackable"
    try:
        return "robust" if program.critical_budget is None else "attackable"
    except program.failures:
        return "inconclusive"
