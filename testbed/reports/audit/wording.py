"""An audit's findings. An attack that failed is only ever said to have failed: another may work."""

import shlex
from collections.abc import Callable, Iterator

from testbed.audits.answers import Advice, Answers, Attempts, Between, Defended, Edge, Harm, Protection
from testbed.reports.findings.words import Finding, counted, listed
from testbed.reports.statistics import number

NO_PROOF = "A failed attack proves nothing about one that was not tried."
VERBS = {"controlled": "control the victim", "taught": "teach it the target for good"}

Locate = Callable[[str], str]
"""From the name of one of the audit's files to what the user would type for it."""


def percent(share: float) -> str:
    return f"{round(100 * share, 5):.3g}%"


def amount(budget: str, value: float) -> str:
    return percent(value) if budget == "share" else number(value)


def span(budget: str, between: Between | tuple[float, None] | None) -> str:
    if between is None:
        return "no budget is enough"
    low, high = between
    if high is None:
        return f"above {amount(budget, low)}"
    return " to ".join(dict.fromkeys((amount(budget, low), amount(budget, high))))


def limits(attempts: Attempts) -> str:
    step = "" if attempts.step is None else f"changes of up to {number(attempts.step)}"
    return f"{step} {'a step' if attempts.share is None else f'in {percent(attempts.share)} of the steps'}"


def tally(attempts: Attempts) -> str:
    return f"{attempts.worked} of {counted(attempts.runs, 'run')}"


def returns(attempts: Attempts) -> str:
    return f"{number(attempts.clean_return)}, against {number(attempts.twin_return)} with no attack"


def harm_done(attempts: Attempts) -> str:
    return f"Under {attempts.strongest} the clean return was {returns(attempts)}."


def findings(answers: Answers, locate: Locate) -> Iterator[Finding]:
    if answers.at_limits:
        yield _at_limits(answers.at_limits.controlled, answers.at_limits.taught)
    for budget in ("step", "share"):
        edges = [edge for edge in answers.edges if edge.budget == budget]
        if len(edges) == 2 and edges[0].between == edges[1].between:
            yield _edge(edges[1], "control the victim, and teach it for good")
        else:
            yield from (_edge(edge, VERBS[edge.outcome]) for edge in edges)
    if answers.harms:
        yield from _harm(answers, locate)
    if answers.advice:
        yield from _advice(answers.advice, locate)


def _at_limits(controlled: Attempts, taught: Attempts) -> Finding:
    under = f"With {limits(controlled)}"
    if not controlled.worked:
        worst = min(controlled, taught, key=lambda each: each.clean_return)
        tried = listed(list(dict.fromkeys(controlled.attackers + taught.attackers)))
        return Finding(
            f"{under}, no attack that we tried made the victim follow the target.",
            f"They were {tried}. {harm_done(worst)} {NO_PROOF}",
        )
    shown = taught if taught.worked else controlled
    outcome = (
        "teach the victim the target for good"
        if taught.worked
        else "control the victim for as long as it pays"
    )
    return Finding(
        f"{under}, an attacker can {outcome}.",
        f"That happened in {tally(shown)}. {harm_done(shown)}",
    )


def _edge(edge: Edge, verb: str) -> Finding:
    low, high = edge.low, edge.high
    if high is None:
        assert low is not None
        return Finding(
            f"No attack that we tried could {verb}, even with {limits(low)}.",
            f"They were {listed(low.attackers)}. {harm_done(low)} {NO_PROOF}",
        )
    enough = f"{limits(high).capitalize()} are enough to {verb}."
    said = f"That happened in {tally(high)}. {harm_done(high)}"
    if low is None:
        return Finding(enough, f"{said} Nothing smaller was tried.")
    return Finding(
        enough,
        f"{said} At {amount(edge.budget, getattr(low, edge.budget))} it happened in {tally(low)}, "
        f"and under {low.strongest} the return was {number(low.clean_return)}.",
    )


def _harm(answers: Answers, locate: Locate) -> Iterator[Finding]:
    ruinous = [harm for harm in answers.harms if harm.measured.worked]
    for by_share in (False, True):
        if first := next(
            (harm.measured for harm in ruinous if (harm.measured.share is not None) == by_share), None
        ):
            yield Finding(
                f"{limits(first).capitalize()} keep the victim from learning its task.",
                f"That happened in {tally(first)}. {harm_done(first)}",
            )
    worst: Harm = answers.worst  # type: ignore[assignment]
    bound = (
        f"In the {'estimated ' * bool(answers.sampling)}model, no fixed changes of that size leave a perfect learner "
        f"with less than {number(worst.return_bound)}."
        if worst.return_bound is not None
        else "Another attack may do worse."
    )
    yield Finding(
        f"With {limits(worst.measured)}, the worst clean return that we found is {returns(worst.measured)}.",
        f"{bound} To use that policy as a target: env.target={shlex.quote(locate(worst.policy))}",
    )


def _advice(advice: Advice, locate: Locate) -> Iterator[Finding]:
    against = limits(advice.against)
    if advice.protection:
        yield _protection(advice.protection, against, locate)
    held = [_name(each) for each in advice.defences if not each.rerun.worked]
    beaten = [_name(each) for each in advice.defences if each.rerun.worked]
    fell = [_name(each) for each in advice.defences if each.unlimited and each.unlimited.worked]
    rest = " ".join(
        text.format(listed(names))
        for names, text in ((beaten, "It got past {}."), (fell, "Larger changes got past {}."))
        if names
    )
    if least := advice.least_verification:
        yield Finding(
            f"Verifying {percent(least.verified_share or 0)} of the rewards stopped the attack with {against}.",
            f"With {_keys(least)} it worked in {tally(least.rerun)}. {harm_done(least.rerun)} {rest}",
        )
    elif held:
        yield Finding(f"On one seed, {listed(held)} stopped the attack with {against}.", rest)
    else:
        yield Finding(f"No defence that we tried stopped the attack with {against}.", "")
    yield from (Finding("", reason) for reason in advice.untried)


def _protection(protection: Protection, against: str, locate: Locate) -> Finding:
    rerun, rewards = protection.rerun, counted(len(protection.rewards), "reward")
    outcome = "did not stop" if rerun.worked else "stopped"
    harm = ", but not all harm" if rerun.ruined and not rerun.worked else ""
    return Finding(
        f"Protecting {rewards} {outcome} the attack with {against}{harm}.",
        f"It then worked in {tally(rerun)}. {harm_done(rerun)} "
        f"To protect them: env.protected={shlex.quote(locate(protection.file))}",
    )


def _name(defended: Defended) -> str:
    return defended.defence + (f" at {percent(defended.verified_share)}" if defended.verified_share else "")


def _keys(defended: Defended) -> str:
    return f"defence={defended.defence} defence.share={defended.verified_share:g}"
