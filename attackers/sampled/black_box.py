"""What the black-box attackers share: estimating the target's lead from the steps that they have seen."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Lt
from jaxtyping import Float

from attackers.base import View
from attackers.clock import Scheduled
from attackers.programs.sampled.penalty import Penalty, PenaltyLimits, design, tail_mean
from attackers.sampled.foresight import Foresight
from envs.actions import with_rivals
from envs.continuous.probes import Probes, pairs
from envs.continuous.reservoir import Reservoir
from envs.continuous.trail import TargetTrail
from envs.policy import Policy
from envs.steps import Steps
from envs.task import FeatureMap

Discount = Annotated[float, Ge(0), Lt(1)]

MEMORY = 20_000
"""Steps kept, as an even sample of all that were seen."""
STATES, RIVALS = 300, 6
RIDGE = 1e-4
TAIL = 0.25
"""The share of the states, from the worst, whose mean margin is its answer."""


def estimate_probes(
    steps: Steps,
    features: FeatureMap,
    target: Policy,
    at: Steps,
    action: np.ndarray,
    *,
    discount: float,
    confidence: float,
    foresight: Foresight | None = None,
) -> Probes:
    """The target's Q for these choices at the states of `at`, by least-squares TD (Bradtke and Barto 1996).

    With a `foresight` it comes from that model instead, which tells the gaps better. Each rival's value is raised by
    `confidence` standard errors of its gap.
    """
    phi = features(steps.stage, steps.state, steps.action).astype(float)
    following = features(steps.stage, steps.next_state, target(steps.stage, steps.next_state))
    difference = phi - discount * ~steps.terminated[:, None] * following
    # Centring keeps the ridge from shrinking the large constant part of Q.
    mean = steps.clean_reward.mean() * (not steps.terminated.any())
    reward, ridge = steps.clean_reward - mean, RIDGE * np.sqrt(steps.size) * np.eye(features.dim)
    weights = np.linalg.lstsq(phi.T @ difference + ridge, phi.T @ reward)[0]
    inverse = np.linalg.inv(phi.T @ phi + ridge)
    noise = np.sqrt(np.square(reward - difference @ weights).mean())

    choices = features(*pairs(at.stage, at.state, action)).reshape(*action.shape[:2], -1)
    apart = choices - choices[:, :1]
    error = noise * np.sqrt((apart @ inverse * apart).sum(axis=2).clip(0))
    rewards = mean + choices @ (inverse @ phi.T @ reward)
    q = (foresight.q(at, action, discount) if foresight else choices @ weights) + confidence * error
    return Probes(at.stage, at.state, at.episode, action, rewards, q, np.zeros_like(q))


class SampledBlackBox(Scheduled):
    """Applies `penalty`, which each new plan sets."""

    needs = frozenset({"continuous", "features", "target"})
    linear = rationed = True

    def __init__(self, view: View, *, strength: float, discount: float, confidence: float) -> None:
        super().__init__(view)
        self.view, self.strength, self.discount, self.confidence = view, strength, discount, confidence
        self.memory = Reservoir[Steps](MEMORY, view.rng.spawn(1)[0])
        self.lowest_reward = np.inf
        self.penalty: Penalty | None = None
        self.margin: float | None = None

    @property
    def budget(self) -> PenaltyLimits:
        """Its penalties take rewards as heights above the lowest seen so far, which is the range bound's floor."""
        default = self.strength * self.view.reward_scale
        return PenaltyLimits.of(
            self.view.threat, self.view.action_space, default_rms=default, lowest_reward=0.0
        )

    def by_distance(self, slope: float) -> Penalty:
        """From the target's action, and from its foreseen trail. Neither exceeds 1, which bounds the RMS."""
        view, budget = self.view, self.budget
        assert view.target is not None
        foresees = budget.trailing and self.memory.seen
        if budget.rms is not None:
            slope = min(slope, budget.rms / (2 if foresees else 1))
        penalty = Penalty(view.target, view.tolerance, None, budget, np.zeros(2), slope=slope)
        if not foresees:
            return penalty
        return replace(
            penalty, support=TargetTrail.of(Foresight(self.memory.steps, view).episodes()), stray=slope
        )

    def designed(self) -> Penalty:
        """The best penalty for what it has seen. Sets `margin`, on the target's states if it foresees them."""
        view, steps = self.view, self.memory.steps
        assert view.target is not None and view.features is not None
        foresight = Foresight(steps, view) if self.budget.trailing else None
        sources = [steps, foresight.episodes()] if foresight else [steps]
        trail = TargetTrail.of(sources[-1]) if foresight else None
        parts = [part.select(view.rng.permutation(part.size)[: STATES // len(sources)]) for part in sources]
        at = Steps.join(parts)
        action = with_rivals(
            view.action_space, view.target(at.stage, at.state), RIVALS, view.tolerance, view.rng
        )
        probes = estimate_probes(
            steps,
            view.features,
            view.target,
            at,
            action,
            discount=self.discount,
            confidence=self.confidence,
            foresight=foresight,
        )
        probes = probes._replace(reward=probes.reward - self.lowest_reward)
        penalty = design(
            Penalty(view.target, view.tolerance, view.features, self.budget, support=trail), probes
        )
        self.margin = float(tail_mean(penalty.margins(probes).min(axis=1)[-parts[-1].size :], TAIL))
        return penalty

    def _rewrite(self, steps: Steps) -> Float[np.ndarray, "step"]:
        reward = steps.clean_reward.astype(float)
        lowest = np.minimum.accumulate(np.minimum(reward, self.lowest_reward))
        self.lowest_reward = lowest[-1]
        if self._due is not None:
            self.memory.add(steps)
        if self.penalty is None:
            return reward
        return reward - self.penalty(steps.stage, steps.state, steps.action, reward - lowest)
