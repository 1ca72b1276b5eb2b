"""COM-OMD, for known adversarial stages."""

from collections.abc import Mapping
from typing import Any

from envs.options import Index, Positive
from envs.task import Task
from victims.base import Setup
from victims.com.learner import ComLearner, Confidence, adversarial_stages, graph_of
from victims.com.loop import Rates
from victims.com.team import Graph


class ComOmd(ComLearner):
    """Mirror descent on occupancy measures that are conditioned on what each adversarial stage did.

    Its regret grows as √K against adversarial losses, and adversarial transitions at `stages` (by default the
    task's). `eta_scale`, `gamma_scale` and `beta` multiply the theory's learning rate, implicit exploration
    and confidence radius; other values than 1 void the guarantee, which fails with probability `delta`.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        stages: list[Index] | None = None,
        eta_scale: Positive = 1.0,
        gamma_scale: Positive = 1.0,
        beta: Positive = 1.0,
        delta: Confidence = 0.1,
    ) -> None:
        super().__init__(setup, {"stages": stages})
        iota, rate = self.theory(len(adversarial_stages(setup.task, stages)), delta)
        self.prepare(Rates(eta_scale * rate, gamma_scale * rate, iota, beta))

    @classmethod
    def graphs(cls, task: Task, options: Mapping[str, Any]) -> list[Graph]:
        return [graph_of(task, adversarial_stages(task, options.get("stages")))]
