"""LSVI-UCB (Jin et al. 2020) on finite tasks, and a variant that resists corruption."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from envs.errors import InputError
from envs.finite.features import OneHotFeatures
from envs.options import NonNegative, Positive
from envs.steps import Steps
from envs.task import Task
from victims.base import Setup
from victims.linear import lsvi
from victims.linear.optimism import Optimism, OptimisticVictim, model_of, representation_of

FAILURE_PROBABILITY = 0.05


class _Lsvi(OptimisticVictim):
    def __init__(self, setup: Setup, optimism: Optimism, alpha: float) -> None:
        mdp, phi = model_of(setup), representation_of(setup.task)
        kind: Any = lsvi.OneHotLsvi if isinstance(phi, OneHotFeatures) else lsvi.DenseLsvi
        self.ridge = optimism.ridge
        super().__init__(setup, kind.start(mdp, phi, optimism.bonus, optimism.ridge, alpha), optimism.cap)

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        assert task.model is not None
        lsvi.check_size(task.model, representation_of(task))
        if options.get("constants") == "paper" and any(options[key] is not None for key in Optimism._fields):
            raise InputError("constants=paper sets bonus, cap and ridge itself")


class LsviUcb(_Lsvi):
    """Ridge regression of Q on the features, plus `bonus` times ‖φ‖ in Λ⁻¹, with values capped at `cap`.

    `bonus`, `cap` and `ridge` default to values that suit the task's largest reward and return.
    `constants=paper` uses Algorithm 2's λ and β instead, which are far too cautious for practical lengths.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        bonus: NonNegative | None = None,
        cap: Positive | None = None,
        ridge: Positive | None = None,
        constants: Literal["practical", "paper"] = "practical",
    ) -> None:
        self.compiled_throughout = constants == "practical"
        if constants == "paper":
            cap = setup.task.horizon
        super().__init__(setup, Optimism.suited_to(model_of(setup), bonus, cap, ridge), np.inf)

    def absorb(self, steps: Steps, rewards: np.ndarray) -> None:
        super().absorb(steps, rewards)
        if not self.compiled_throughout:
            self._follow_schedule()
            super().absorb(steps.select(slice(0)), rewards[:0])

    def _follow_schedule(self) -> None:
        """Lines 5 and 7 of Algorithm 2, for the coming episode."""
        mdp, dim = model_of(self.setup), self.setup.representation.dim
        ridge = 4 * mdp.horizon * mdp.states * np.sqrt(dim * (self.episodes + 1))
        log_det = np.log(self.learner.retune(ridge - self.ridge) / ridge).sum(axis=1).clip(0)
        radius = np.sqrt(log_det) + np.sqrt(-2 * np.log(FAILURE_PROBABILITY))
        self.learner.bonus[:] = dim * mdp.horizon * radius + np.sqrt(ridge) / (2 * mdp.states)
        self.ridge = ridge


class RobustLsviUcb(_Lsvi):
    """LSVI-UCB that weights each sample by min(1, `alpha` / ‖φ‖ in Λ⁻¹) (He et al. 2022; Ye et al. 2023).

    A few corrupted samples then cannot decide an uncertain direction. It is still no-regret, so a smaller
    `alpha` makes an attack dearer, not impossible.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        alpha: Positive = 0.2,
        bonus: NonNegative | None = None,
        cap: Positive | None = None,
        ridge: Positive | None = None,
    ) -> None:
        super().__init__(setup, Optimism.suited_to(model_of(setup), bonus, cap, ridge), alpha)
