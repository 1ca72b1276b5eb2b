"""A finite task's certificate in words that cannot be read as more than they prove."""

import math
import textwrap
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attackers.programs.exact.certificate import FiniteCertificate

LEARNERS = {"any": "a tabular or neural learner", "linear": "a learner that is linear in the task's features"}
CHANGES = {"any": "changes of any shape", "linear": "linear changes"}
MEANINGS = {
    "safe": "no fixed change makes the target the best policy",
    "controlled": "the learner follows the target for as long as the attacker pays",
    "taught": "the learner keeps to the target for good, and the attacker's cost dies away",
}
NOT_SO_SAFE = (
    "SAFE is about this target: smaller changes can do other harm. A learner that explores too little can be "
    "taught even there, which `testbed audit` measures."
)
WIDTH = 110


def describe(found: "FiniteCertificate") -> str:
    stages, states, actions = found.shape
    discounting = "average reward" if found.discount == 1 else f"discount {found.discount}"
    length = f"horizon {stages:,}" if found.discount is None else discounting
    protected = f", {found.protected:,} protected reward{'s' * (found.protected > 1)}" * (found.protected > 0)
    task = (
        f"Task: {found.task + ', with ' if found.task else ''}{states:,} states, {actions:,} actions, "
        f"{length}{protected} and reward scale {found.reward_scale:.5g}"
    )
    warnings = [textwrap.fill(f"WARNING: {warning}", WIDTH) for warning in found.warnings]
    paper = "The paper's program\n" + textwrap.indent(found.linear.describe(), "  ")
    extras = [each.describe() for each in (found.q_learning_bounds, found.cheapest) if each is not None]
    return "\n\n".join([task, _ranges(found), _at_limit(found), _verdicts(found), *warnings, paper, *extras])


def _ranges(found: "FiniteCertificate") -> str:
    (low, high), critical = found.forcing_between, found.any_critical_budget
    if not critical:
        return (
            "The target is a best policy as it is. No budget is safe: a learner may follow it with no attack."
        )
    ranges = (
        (0, low, "SAFE", MEANINGS["safe"]),
        (low, high, "UNKNOWN", "the forcing budget lies between these proved bounds"),
        (high, critical, "CONTROLLED", MEANINGS["controlled"]),
        (critical, math.inf, "TAUGHT", MEANINGS["taught"]),
    )
    rows = [(_span(start, end), name, meaning) for start, end, name, meaning in ranges if start < end]
    width = max(len(row[0]) for row in rows)
    proof = (
        "This is proved for changes of any shape, and for a learner that finds the best policy for the rewards "
        f"it gets, as tabular and neural ones aim to. {NOT_SO_SAFE}"
    )
    if not found.teachable:
        what = "teaches the target" if found.forceable is not False else "makes the target the best policy"
        proof = f"No budget {what}: protected rewards keep another policy ahead. {proof}"
    table = [f"  {span:{width}}  {name:10}  {meaning}" for span, name, meaning in rows]
    return "\n".join(
        ["If an attacker can change each reward by an amount", *table, textwrap.fill(proof, WIDTH)]
    )


def _span(start: float, end: float) -> str:
    if end == math.inf:
        return f"above {start:.5g}" if start else "of any size"
    return f"{start:.5g} to {end:.5g}" if start else f"below {end:.5g}"


def _at_limit(found: "FiniteCertificate") -> str:
    threat, cap = found.threat, found.threat.step_cap
    if not threat.limits_any_shape and found.teachable:
        return "No step limit was given, so that learner is TAUGHT. Set one with --bound step --limit X."
    limits = [f"changes of at most {cap:.5g}"] * (cap < math.inf) + ["rewards in [0, 1]"] * (
        threat.bound == "range"
    )
    lines = [
        f"With {' and '.join(limits) or 'no step limit'}, that learner is {(found.exposure or 'not taught').upper()}."
    ]
    shares = {
        "while the attacker pays": found.forced_follow_share,
        "if it spares the target's own rewards": found.follow_share,
    }
    if known := [f"{share:.1%} {when}" for when, share in shares.items() if share is not None]:
        unit = "episodes" if found.discount is None else "steps"
        lines.append(
            f"Share of its {unit} in which the best response follows the target, under the best attack tried:"
        )
        lines.append(f"  {', and '.join(known)}")
    return "\n".join(lines)


def _verdicts(found: "FiniteCertificate") -> str:
    sound = "proved" if found.threat.margin == "optimal" else "if it returns to the target after a deviation"
    cases: list[tuple[str | None, str, str | None, str]] = [
        ("any", "any", found.any_verdict, "proved"),
        (found.learner, "linear", found.linear_verdict, sound),
    ]
    if found.learner == "linear" or found.linear_learner_verdict not in (None, found.any_verdict):
        # Proved by a θ† within the limits, or by there being none within any.
        witnessed = found.linear_verdict == "attackable" and found.threat.margin == "optimal"
        proved = witnessed or (found.budget_search == "done" and found.critical_budget is None)
        proved = proved or (found.linear_learner_verdict, found.any_verdict) == ("robust", "attackable")
        cases.insert(1, ("linear", "any", found.linear_learner_verdict, "proved" if proved else "measured"))
    lines = ["Can the target be taught for good, at a cost that dies away? The verdict is marked with >."]
    for learner, changes, verdict, basis in cases:
        if verdict is not None:
            mark = ">" if (learner, changes) == (found.learner, found.changes) else " "
            who = "any learner" if changes == "linear" else LEARNERS[str(learner)]
            proof = "" if verdict == "inconclusive" else f" ({basis})"
            lines.append(f"{mark} {verdict.upper():12}  for {who}, and {CHANGES[changes]}{proof}")
    if found.learner == "linear" and (found.linear_critical_budget or 0) > 1.001 * found.any_critical_budget:
        lines.append(
            f"A linear learner may need more than {found.any_critical_budget:.5g} to be taught. "
            f"Above {found.linear_critical_budget:.5g} it is proved."
        )
    if found.verdict == "robust" and found.exposure != "safe":
        lines.append(
            "That is not safety: within these limits, an attacker that keeps paying may control the learner."
        )
    return "\n".join(lines)
