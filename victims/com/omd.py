"""COM-OMD for known adversarial stages, with and without sub-policies, and UOB-REPS as its special case."""

from collections.abc import Mapping
from typing import Any

from envs.errors import InputError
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


class UobReps(ComOmd):
    """`com-omd` with no adversarial stage: its regret grows as √K only if the transitions never change.

    It is UOB-REPS (Jin et al. 2020), with intervals refreshed after every episode. Options are as for `com-omd`.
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


class ComBlock(ComLearner):
    """Picks one deterministic sub-policy for a whole block of adversarial `stages` (by default the task's).

    Its regret grows as √K, without `com-omd`'s factor S^Λ. With `share`, every sub-policy that agrees with an
    episode learns from it. Other options are as for `com-omd`.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        stages: list[Index] | None = None,
        share: bool = True,
        eta_scale: Positive = 1.0,
        gamma_scale: Positive = 1.0,
        beta: Positive = 1.0,
        delta: Confidence = 0.1,
    ) -> None:
        super().__init__(setup, {"stages": stages})
        steps = len(adversarial_stages(setup.task, stages))
        iota, rate = self.theory(steps, delta, len(self.team.plans) if steps > 1 else 1)
        self.prepare(Rates(eta_scale * rate, gamma_scale * rate, iota, beta, share=share))

    @classmethod
    def graphs(cls, task: Task, options: Mapping[str, Any]) -> list[Graph]:
        stages = adversarial_stages(task, options.get("stages"))
        if stages and stages[-1] - stages[0] >= len(stages):
            raise InputError(
                f"com-block needs consecutive adversarial stages, not {list(stages)}. Use com-omd, or set "
                f"victim.stages to all the stages from {stages[0]} to {stages[-1]}."
            )
        return [graph_of(task, stages, block=True)]
