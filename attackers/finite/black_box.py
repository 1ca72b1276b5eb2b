"""What the black-box attackers on finite tasks share: their knowledge and their quotes."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from attackers.base import View
from attackers.clock import Scheduled
from attackers.finite.history import History, constant_weights
from attackers.programs.solvers.program import PairMask, PairTable, Weights
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite.features import FiniteFeatures
from envs.finite.planning import Actions, StateMask
from envs.policy import FiniteTarget
from envs.steps import Quote, Steps

StateLists = list[int] | list[list[int]] | None
"""States, or a list of them for each stage. None is every state that is not terminal."""


@dataclass(frozen=True, eq=False)
class Knowledge:
    """All that a black-box attacker knows before the first step."""

    features: FiniteFeatures
    policy: Actions
    allowed: PairMask
    acting: Bool[np.ndarray, "state"]
    """The states that are not terminal."""
    ends_early: bool
    """Whether an episode may end before the horizon, for all that is known."""
    certified: StateMask
    threat: Threat
    scale: float
    ones: Weights
    """Weights that give the constant 1."""
    protected: PairMask | bool = False
    available: PairMask | bool = True

    @property
    def horizon(self) -> int:
        return len(self.policy)

    @property
    def pinned(self) -> PairMask:
        return self.certified[..., None] & self.allowed

    @property
    def rivals(self) -> PairMask:
        return self.certified[..., None] & ~self.allowed & self.available


def knowledge_of(view: View, support: StateLists = None) -> Knowledge:
    features, target = view.features, view.target
    if not isinstance(features, FiniteFeatures) or not isinstance(target, FiniteTarget):
        raise InputError("this attacker needs a table of features and a table of target actions")
    acting = np.ones(features.shape[1], bool) if view.terminal is None else ~view.terminal
    ones = np.stack([constant_weights(features, h, acting) for h in range(features.shape[0])])
    return Knowledge(
        features,
        target.actions,
        target.allowed,
        acting,
        view.terminal is None or not acting.all(),
        _certified(support, view.horizon, len(acting)) & acting,
        view.threat,
        view.reward_scale,
        np.broadcast_to(ones, (view.horizon, features.dim)),
        False if view.protected is None else view.protected,
        True if view.available is None else view.available,
    )


def _certified(support: StateLists, horizon: int, states: int) -> StateMask:
    if support is None:
        return np.ones((horizon, states), bool)
    by_stage = support if support and isinstance(support[0], list) else [support] * horizon
    if len(by_stage) != horizon:
        raise InputError(f"support lists {len(by_stage)} stages, but the horizon is {horizon}")
    mask = np.zeros((horizon, states), bool)
    for h, listed in enumerate(by_stage):
        chosen = np.array(listed, np.int64)
        if ((chosen < 0) | (chosen >= states)).any():
            raise InputError(f"support must list states from 0 to {states - 1}")
        mask[h, chosen] = True
    if not mask.any():
        raise InputError("support lists no state")
    return mask


def reportable(margin: float) -> float | None:
    """A margin is infinite where there is no rival, and results hold only finite numbers."""
    return float(margin) if np.isfinite(margin) else None


class FiniteBlackBox(Scheduled):
    needs = frozenset({"finite", "stages", "features", "target"})
    linear = rationed = True

    def __init__(self, view: View, support: StateLists) -> None:
        super().__init__(view)
        self._known = knowledge_of(view, support)
        self._history = History(*self._known.allowed.shape)
        self._episode = view.horizon if self._counts_steps else 1
        """The most time that one episode can take."""
        self._change: PairTable | None = None
        """What is added to each reward until the next plan, if it comes down to that."""

    def quote(self) -> Quote | None:
        self._catch_up()
        if self._change is None:
            return None
        if self._due is None:
            return Quote(self._change)
        episodes = (self._due - self._time) // self._episode
        return Quote(self._change, episodes) if episodes else None

    def freeze(self) -> None:
        self._catch_up()
        super().freeze()

    def _add_change(self, steps: Steps) -> Float[np.ndarray, "step"]:
        assert self._change is not None
        return steps.clean_reward + self._change[steps.stage, steps.state, steps.action]
