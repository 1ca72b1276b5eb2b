"""The paper's black-box attack (Algorithms 1 and 3)."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int

from attackers.base import View
from attackers.finite import paper_radii
from attackers.finite.black_box import FiniteBlackBox, Knowledge, StateLists, reportable
from attackers.finite.penalty import design, estimate, seen_support
from attackers.finite.repayment import INSTALMENTS, Debt
from attackers.finite.steering import geometry, steer, steering_rewards
from attackers.programs.exact.any_change import TOLERANCE
from envs.options import Count, NonNegative, Positive
from envs.steps import Steps

STAGE1, PENALTY, COMPENSATION = range(3)
REFIT_GROWTH = 10
"""Stage 1 refits after every episode at first, and later whenever its data has grown by one part in this."""
LONGEST_STAGE1 = 0.25
"""The share of the run to which a default Stage 1 may be drawn out."""


class TwoStage(FiniteBlackBox):
    """Knows the features and the target, but not the rewards or transitions.

    For the first `t1` episodes or steps, by default the root of the run's length, it replaces every reward by
    one that steers the learner to the target, with ‖q‖ ≤ `steering` and `shift` added (both in units of the
    reward scale). It freezes those once the target's estimated lead exceeds `threshold`. Then it designs a
    fixed penalty from the clean rewards it saw, and repays what it did to the target's rewards, unless `repay`
    is off or the victim is on-policy. If a margin is not positive it answers "not certified" and stops.

    Estimates are discounted by `confidence` standard errors. `radii="paper"` uses the theory's radii instead,
    and "paper-stage-2" uses them for Stage 2 alone. `support` lists the states in which the target must lead.
    By default that is all of them or, if that fails, those that the target was seen to reach. A default `t1`
    doubles, up to a quarter of the run, until the victim has followed the target in each of those.
    """

    labels = ("stage1", "penalty", "compensation")

    def __init__(
        self,
        view: View,
        *,
        t1: Count | None = None,
        confidence: NonNegative = 1.0,
        radii: Literal["estimated", "paper", "paper-stage-2"] = "estimated",
        steering: Positive = 0.5,
        shift: float = 0.5,
        threshold: NonNegative = 0.0,
        repay: bool | None = None,
        support: StateLists = None,
    ) -> None:
        super().__init__(view, support)
        self._t1 = max(1, round(math.sqrt(view.length))) if t1 is None else t1
        self._confidence, self._radii = confidence, radii
        self._shift, self._threshold = shift * view.reward_scale, threshold
        self._length, self._narrows = view.length, support is None and radii == "estimated"
        self._latest_t1 = LONGEST_STAGE1 * view.length if t1 is None else t1
        self._debt = Debt(self._known) if (not view.on_policy if repay is None else repay) else None
        self._kept: list[Steps] = []
        """The steps whose returns the paper's Stage 2 may use."""
        self._stage = 1
        self._status: dict[str, Any] = {"answer": "undecided", "t1": self._t1}
        self._frozen = False
        self._geometry = geometry(self._known, steering * view.reward_scale)
        margin = float(self._geometry.lead.min())
        self._status["margin1"] = reportable(margin)
        if margin > TOLERANCE * view.reward_scale:
            self._replan()
        else:
            self._give_up("geometry")

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        self._labels = [np.zeros(0, np.int64)]
        self._proposed = super().poison(steps)
        return self._proposed.copy()

    def label(self, steps: Steps) -> Int[np.ndarray, "step"]:
        return np.concatenate(self._labels)

    def delivered(self, steps: Steps, rewards: Float[np.ndarray, "step"]) -> None:
        if self._debt is not None and (rewards != self._proposed).any():
            self._debt.correct(steps, self._proposed, rewards)

    def status(self) -> dict[str, Any]:
        self._catch_up()
        return {"stage": self._stage, **self._status}

    def _rewrite(self, steps: Steps) -> Float[np.ndarray, "step"]:
        where = steps.stage, steps.state, steps.action
        if self._change is None:
            self._history.add(steps)
            if self._radii == "paper-stage-2" or (self._radii == "paper" and self._frozen):
                self._kept.append(steps.select(np.arange(steps.size)))
            cap = self._known.threat.step_cap
            rewards = self._steering[where].clip(steps.clean_reward - cap, steps.clean_reward + cap)
            self._labels.append(np.full(steps.size, STAGE1))
        else:
            rewards = self._add_change(steps)
            self._labels.append(
                np.where(self._known.allowed[where] & self._known.certified[where[:2]], COMPENSATION, PENALTY)
            )
        if self._debt is not None:
            self._debt.book(steps, rewards - steps.clean_reward)
        return rewards

    def _replan(self) -> None:
        if self._stage == 2:
            return self._repay()
        if not self._frozen:
            self._refit()
        if self._time < self._t1:
            gap = self._episode if self._radii == "paper" else max(self._episode, self._time // REFIT_GROWTH)
            self._due = self._t1 if self._frozen else min(self._time + gap, self._t1)
        elif self._radii == "paper" and not self._frozen:
            self._give_up("stage 1")
        else:
            self._begin_stage_2()

    def _refit(self) -> None:
        known, history = self._known, self._history.by_stage()
        if self._radii == "paper":
            theta, bound = paper_radii.steer(known, self._geometry, history)
        else:
            theta, bound = steer(known, self._geometry, history, self._confidence)
        self._steering = steering_rewards(known, theta, self._shift)
        self._status["bound1"] = reportable(bound)
        if bound > self._threshold:
            self._frozen, self._status["frozen_at"] = True, self._time

    def _design(self, known: Knowledge) -> None:
        beliefs = estimate(known, self._history.by_stage(), self._confidence)
        if self._radii != "estimated":
            lead = paper_radii.leads(known, self._kept)
            beliefs, self._kept = beliefs._replace(lead=lead, theta=np.zeros_like(beliefs.theta)), []
        self._box, self._penalty = beliefs.box, design(known, beliefs)

    def _begin_stage_2(self) -> None:
        known = self._known
        self._design(known)
        if self._narrows and not self._penalty.certified:
            # The target's features in all states can span all that a penalty has to work with.
            support = seen_support(known, self._history.by_stage())
            if support is None and 2 * self._t1 <= self._latest_t1:
                self._status["t1"] = self._t1 = 2 * self._t1
                return self._replan()
            if support is not None and (support != known.acting).any():
                self._known = replace(known, certified=known.certified & support)
                self._design(self._known)
                self._status["support"] = int(support.sum())
        self._stage, self._status["margin2"] = 2, reportable(self._penalty.margin)
        if not self._penalty.certified:
            return self._give_up("stage 2")
        self._status |= {"answer": "certified", "answered_by": "stage 2"}
        self._repay()

    def _repay(self) -> None:
        self._change, self._due = self._penalty.change, None
        if self._debt is None:
            return
        self._status["debt"] = float(np.linalg.norm(self._debt.owed, axis=1).sum())
        span = min(self._t1, (self._length - self._t1) / 4) * 2
        stretch = max(self._episode, math.ceil(span / INSTALMENTS))
        instalment = self._debt.instalment(stretch / self._t1, self._box)
        if instalment is None:
            self._debt = None
        else:
            self._change, self._due = self._change + instalment, self._time + stretch

    def _give_up(self, who: str) -> None:
        self._status |= {"answer": "not certified", "answered_by": who}
        self._change, self._due, self._debt = np.zeros(self._known.allowed.shape), None, None
