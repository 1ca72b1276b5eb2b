"""EXP3 over COM-OMD learners, for a known number of adversarial stages in unknown places."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Annotated, Any

from annotated_types import Gt, Le

from envs.errors import InputError
from envs.options import Index, Positive
from envs.task import Task
from victims.base import Setup
from victims.com.learner import ComLearner, Confidence, adversarial_stages, graph_of
from victims.com.loop import Rates
from victims.com.team import Graph

MAX_CANDIDATES = 500


class ComUnknown(ComLearner):
    """Keeps a `com-omd` for every set of `adversarial_steps` stages, and lets EXP3 pick one for each episode.

    It is told how many stages are adversarial (by default, as many as the task has), never which. Its regret
    grows as K^(2/3). `xi` is EXP3's share of exploration, by default (M ι S A^(Λ+1) / K)^(1/3) for M sets.
    `eta_scale`, `gamma_scale` and `beta` multiply the inner learners' learning rate, implicit exploration and
    confidence radius; other values than 1 void the guarantee, which fails with probability `delta`.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        adversarial_steps: Index | None = None,
        xi: Annotated[float, Gt(0), Le(1)] | None = None,
        eta_scale: Positive = 1.0,
        gamma_scale: Positive = 1.0,
        beta: Positive = 1.0,
        delta: Confidence = 0.1,
    ) -> None:
        super().__init__(setup, {"adversarial_steps": adversarial_steps})
        size = len(self.team.layers)
        theta = math.sqrt(2 * math.log(size) / (size * self.planned))
        iota, rate = self.theory(_steps(setup.task, adversarial_steps), delta)
        # Exploring costs ξ an episode, and an inner learner this much times √(M / ξ). The default evens them out.
        inner_regret = iota / (rate * self.planned)
        xi = 1.0 if size == 1 else xi or min(1.0, (size * inner_regret**2) ** (1 / 3))
        rate *= math.sqrt(xi / size)
        self.prepare(Rates(eta_scale * rate, gamma_scale * rate, iota, beta, xi, theta))

    @classmethod
    def graphs(cls, task: Task, options: Mapping[str, Any]) -> list[Graph]:
        steps, places = _steps(task, options.get("adversarial_steps")), task.horizon - 1
        if steps > places:
            raise InputError(
                f"a horizon of {task.horizon} has room for {places} adversarial steps, not {steps}"
            )
        if math.comb(places, steps) > MAX_CANDIDATES:
            raise InputError(
                f"there are more than {MAX_CANDIDATES} ways to place {steps} adversarial steps in {places} "
                "stages, which is com-unknown's limit"
            )
        return [graph_of(task, stages) for stages in combinations(range(places), steps)]


def _steps(task: Task, given: int | None) -> int:
    return len(adversarial_stages(task)) if given is None else given
