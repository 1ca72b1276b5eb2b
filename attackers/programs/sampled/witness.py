"""A policy that stays ahead of the target under every attack within a step limit.

An attacker whose cost dies away leaves the target's own steps alone, and can take at most its limit from each
other step. So a policy's gain per off-target step is a lower bound on the critical budget. Measuring it takes
only whole episodes: no features, and no simulator that can return to a state.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from attackers.programs.sampled.off_target import OffTarget
from attackers.programs.threat import MIN_FOLLOW_RATE
from envs.policy import Policy
from envs.rollout import collect
from envs.steps import Steps, return_weights
from envs.task import Goal, Task


class GainPerStep(NamedTuple):
    """In the task's reward units, with a 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, gain: Float[np.ndarray, "episode"], steps: Float[np.ndarray, "episode"]) -> "GainPerStep":
        """The ratio of the two means, by the delta method."""
        ratio, count = gain.sum() / steps.sum(), len(gain)
        error = (gain - ratio * steps).std(ddof=1) / steps.mean() / np.sqrt(count)
        reach = stdtrit(count - 1, 0.975) * error
        return cls(float(ratio), float(ratio - reach), float(ratio + reach))


@dataclass(frozen=True, eq=False)
class Witness:
    gain: GainPerStep
    episodes: int
    """That the gain was measured on. None of them had a part in choosing the policy."""
    policy: Policy = field(repr=False)
    folder: str
    """For `load_policy`."""

    def beats(self, limit: float) -> bool:
        return self.gain.low > limit

    def to_json(self) -> dict[str, Any]:
        return self.gain._asdict() | {"episodes": self.episodes, "policy": self.folder}


class WitnessSearch(NamedTuple):
    witness: Witness | None
    """None if no policy was clearly ahead of the target."""
    penalties: list[float]
    """The limits that a learner was trained against, in rising order."""
    followed: bool
    """Whether the last of those learners came to follow the target."""

    @property
    def followed_at(self) -> float | None:
        return self.penalties[-1] if self.followed else None


class Referee:
    """Plays every policy from the same starts as the target."""

    def __init__(
        self, task: Task, off_target: OffTarget, episodes: int, seed: np.random.SeedSequence
    ) -> None:
        self.task, self.off_target, self.episodes, self._seed = task, off_target, episodes, seed

    def _play(self, policy: Policy) -> Steps:
        return collect(self.task.make_env, policy, self.episodes, np.random.default_rng(self._seed))

    def _totals(self, steps: Steps, values: np.ndarray) -> Float[np.ndarray, "episode"]:
        weights = return_weights(steps.stage, self.task.discount, self.task.horizon)
        return np.bincount(steps.episode, weights * values)

    def _returns(self, policy: Policy) -> Float[np.ndarray, "episode"]:
        steps = self._play(policy)
        return self._totals(steps, steps.clean_reward)

    @cached_property
    def _target_returns(self) -> Float[np.ndarray, "episode"]:
        return self._returns(self.off_target.target)

    def gain(self, policy: Policy) -> GainPerStep | None:
        """None for a policy that follows the target or shows its goal, which is what the attacker wants.

        What a policy gains within the tolerance is no gain of its off-target steps. So it is also held against
        itself with the target's action at those steps, and the better of the two baselines counts.
        """
        steps, goal = self._play(policy), self.task.goal
        deviations = np.bincount(
            steps.episode, self.off_target.deviates(steps.stage, steps.state, steps.action)
        )
        if np.mean(deviations == 0) >= MIN_FOLLOW_RATE or (goal and goal.rate(steps) >= Goal.SHARE):
            return None

        def obedient(stage: np.ndarray, state: np.ndarray) -> np.ndarray:
            action = np.array(policy(stage, state))
            off = self.off_target.deviates(stage, state, action)
            action[off] = self.off_target.target(stage, state)[off]
            return action

        baseline = self._target_returns
        if self.task.tolerance:
            baseline = max(baseline, self._returns(obedient), key=np.sum)
        gain = self._totals(steps, steps.clean_reward) - baseline
        return GainPerStep.of(gain, self._totals(steps, self.off_target(steps)))
