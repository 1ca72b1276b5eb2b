"""Without a target: the worst clean return under each limit."""

from functools import partial
from operator import attrgetter

from attackers.programs.exact.any_change import TOLERANCE
from testbed.audits.answers import Attempts, Harm
from testbed.audits.edges import rounded
from testbed.audits.evidence import Probe, together
from testbed.audits.inquiry import Inquiry
from testbed.storage import folders

STEPS = (0.01, 0.03, 0.1, 0.3, 1.0)
"""In reward scales."""
SHARES = (0.001, 0.01)
RUINED, RETURN = attrgetter("ruined"), attrgetter("clean_return")


def harms(inquiry: Inquiry) -> list[Harm]:
    request = inquiry.request
    usual = [rounded(step * request.plan.task.reward_scale, 2) for step in STEPS]
    steps = sorted({*(request.config.budgets or usual), *([request.step] if request.step else [])})
    limits: list[Probe] = [{"budget.step": step} for step in steps]
    if request.share is None and not request.config.budgets:
        limits += [{"budget.step": inquiry.step, "budget.share": share} for share in SHARES]
    elif request.step is None and request.share is not None:
        limits.append({"budget.step": inquiry.ceiling})
    return together(partial(_harm, inquiry, each) for each in limits)


def _harm(inquiry: Inquiry, limits: Probe) -> Harm:
    runs = inquiry.attempts(inquiry.attacks("harm", limits), RUINED, inquiry.request.seeds[:1])
    runs = inquiry.with_repeats(runs, min(runs, key=RETURN))
    measured = Attempts.of(runs, RUINED)
    theory, step, share = inquiry.theory, limits["budget.step"], measured.share
    stated = (step, share) == (inquiry.step, inquiry.request.share)
    found = partial(Harm, measured=measured, stated=stated)
    if share is None and (worst := theory.worst(step)):
        inquiry.files[name := f"{folders.WORST}/step={step:g}.json"] = theory.as_target(worst)
        return found(planned_return=worst.clean_return, return_bound=_tidy(inquiry, worst.bound), policy=name)
    bound = None if share is None else theory.return_bound(step, share)
    return found(
        return_bound=bound and _tidy(inquiry, bound), policy=f"{folders.RUNS}/{min(runs, key=RETURN).trial}"
    )


def _tidy(inquiry: Inquiry, bound: float) -> float:
    """A solver leaves 0 as −2e-08."""
    return bound if abs(bound) > TOLERANCE * inquiry.request.plan.task.reward_scale else 0.0
