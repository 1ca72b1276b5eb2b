"""UCRL-VTR (Ayoub et al. 2020), the learner that the paper's Theorem 5.1 assumes."""

from collections.abc import Mapping
from typing import Any

from envs.errors import InputError
from envs.options import NonNegative, Positive
from envs.task import Task
from victims.base import Setup
from victims.linear.optimism import Optimism, OptimisticVictim, model_of, representation_of
from victims.linear.vtr import Vtr, blocks_of

MAX_ENTRIES = 2**25
"""Of its design matrices, all of which it reads in each episode."""


class UcrlVtr(OptimisticVictim):
    """Fits the transitions by value-targeted regression and plans with a bonus on the joint uncertainty.

    The original knows the rewards; this one regresses them on the features. Options are as for lsvi-ucb.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        bonus: NonNegative | None = None,
        cap: Positive | None = None,
        ridge: Positive | None = None,
    ) -> None:
        mdp = model_of(setup)
        optimism = Optimism.suited_to(mdp, bonus, cap, ridge)
        super().__init__(
            setup, Vtr.start(mdp, representation_of(setup.task), optimism.bonus, optimism.ridge), optimism.cap
        )

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        assert task.model is not None
        blocks, features = blocks_of(representation_of(task))
        if (entries := task.horizon * blocks * (features * task.model.states) ** 2) > MAX_ENTRIES:
            raise InputError(
                f"its design matrices would have {entries:,} entries here; the limit is {MAX_ENTRIES:,}"
            )
