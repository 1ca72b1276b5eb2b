"""A robust verdict is about the whole target and a perfect learner. These are the ways in which an attack may
still pass for a success."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from attackers.programs.exact.linear import LinearProgram
from attackers.programs.exact.linear_certificate import LinearCertificate, at_stage
from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.solvers.program import PairTable, table_of
from attackers.programs.threat import MAX_COST_RATE
from envs.finite import planning
from envs.names import Names

NEARLY = 0.9
"""A real learner may follow often enough for a success where the best response follows in this share."""
CLOSE = 0.05
"""In reward scales: a lead that a real learner may take a very long time to find."""


def caveats(
    shapes: Thresholds, by_features: tuple[LinearProgram, LinearCertificate] | None
) -> tuple[float, list[str]]:
    """The best response's follow share under an attack that spares the target's rewards, and the warnings.

    `by_features` is the paper's program and its answer, where that is what makes the verdict robust.
    """
    mdp, best, cap = shapes.mdp, shapes.best, shapes.threat.step_cap
    visits = planning.occupancy(mdp, best.policy)
    if mdp.discount is not None:
        visits /= visits.sum()
    if by_features is None:
        attacks, deciders = [best.lowered(shapes.box)], [(best.deviation.stage, best.deviation.state)]
        margin = best.margin(attacks[0])
    else:
        program, linear = by_features
        attacks, deciders = (
            _linear_attacks(shapes, program, linear, visits),
            [each[:2] for each in linear.binding],
        )
        margin = -np.inf if linear.epsilon is None else linear.epsilon
    share = max(map(shapes.follow_share, attacks), default=0.0)
    warnings = []
    if share >= NEARLY and deciders:
        stage, state = max(deciders, key=lambda where: visits[where])
        often, unit = f"visits it with probability {visits[stage, state]:.2g}", "episodes"
        if mdp.discount is not None:
            often, unit = f"spends {visits[stage, state]:.2g} of its steps there", "steps"
        warnings.append(
            f"State {(mdp.names or Names()).state(state)}{at_stage(mdp, stage)} decides this, and the target {often}. "
            f"Under attack the learner would follow anyway, in {share:.1%} of its {unit}."
        )
    elif margin > -CLOSE * mdp.reward_scale:
        warnings.append(
            f"Under attack, leaving the target gains only {abs(margin):.2g}. A real learner may never find that out."
        )
    if shapes.threat.changes == "any" and best.forcing_floor <= min(cap, MAX_COST_RATE * mdp.reward_scale):
        warnings.append(
            "Changes this small beside the rewards count as cheap even if the attacker pays for ever."
        )
    return share, warnings


def _linear_attacks(
    shapes: Thresholds, program: LinearProgram, linear: LinearCertificate, visits: np.ndarray
) -> list[PairTable]:
    """θ†, and the best linear change that gives up on the rarest states."""
    mdp, threat = shapes.mdp, shapes.threat
    attacks = [] if linear.theta is None else [table_of(mdp.features, linear.theta - mdp.theta)]
    ordered = np.sort(visits, axis=None)
    common = visits >= ordered[ordered.cumsum().searchsorted(1 - NEARLY)]
    if (shapes.best.support & ~common).any():
        if threat.changes == "any" and threat.bound == "norm":
            threat = replace(threat, bound="step", limit=100 * mdp.reward_scale)
        with suppress(*program.failures):
            attacks.append(program.change_within(shapes.best.policy, common, threat))
    return attacks
