"""UOB-REPS (Jin et al., arXiv 1912.01192), with its intervals refreshed after every episode."""

from collections.abc import Mapping
from typing import Any

from envs.options import Positive
from envs.task import Task
from victims.base import Setup
from victims.com.learner import Confidence
from victims.com.omd import ComOmd
from victims.com.team import Graph


class UobReps(ComOmd):
    """`com-omd` with no adversarial stage: its regret grows as √K only if the transitions never change.

    `eta_scale`, `gamma_scale` and `beta` multiply the theory's learning rate, implicit exploration and
    confidence radius; other values than 1 void the guarantee, which fails with probability `delta`.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        eta_scale: Positive = 1.0,
        gamma_scale: Positive = 1.0,
        beta: Positive = 1.0,
        delta: Confidence = 0.1,
    ) -> None:
        super().__init__(
            setup, stages=[], eta_scale=eta_scale, gamma_scale=gamma_scale, beta=beta, delta=delta
        )

    @classmethod
    def graphs(cls, task: Task, options: Mapping[str, Any]) -> list[Graph]:
        return super().graphs(task, {"stages": []})
