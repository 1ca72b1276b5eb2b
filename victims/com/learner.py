"""What the four COM victims share: checks, the path of their rewards, regret and saving."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt, Lt
from jaxtyping import Float, Int

from envs.adversarial.graph import layers
from envs.adversarial.hindsight import Hindsight
from envs.adversarial.schedule import stationary
from envs.errors import InputError, RunError
from envs.finite.planning import reachable
from envs.steps import Steps
from envs.task import Task
from victims.base import Setup, Victim
from victims.com.loop import Dynamics, EpisodeBlock, Rates, advance, polytope_of
from victims.com.play import occupancy
from victims.com.team import Graph, assemble, check_size, widest

Confidence = Annotated[float, Gt(0), Lt(1)]

BATCH_WORK = 2**22
"""Episodes times variables in one compiled call, which cannot be interrupted."""
ROUNDING = 1e-9
NO_CHANGE, NOTHING = np.zeros((0, 0, 0)), np.zeros(0)


def shape_of(task: Task) -> tuple[int, int, int]:
    """H, S and A."""
    tables: Any = task.schedule or task.model
    return tables.horizon, tables.states, tables.actions


def adversarial_stages(task: Task, stages: Sequence[int] | None = None) -> tuple[int, ...]:
    """The given stages, checked, or else the task's own."""
    if stages is None:
        return task.schedule.adversarial if task.schedule else ()
    for stage in stages:
        if not 0 <= stage < task.horizon - 1:
            raise InputError(
                f"stages holds {stage}, but an adversarial stage comes before the last, {task.horizon - 1}"
            )
    return tuple(sorted(set(stages)))


def graph_of(task: Task, stages: Sequence[int], block: bool = False) -> Graph:
    tables: Any = task.schedule or task.model
    starts = int(np.count_nonzero(tables.initial))
    return layers(*shape_of(task), starts, frozenset(stages), block)


class ComLearner(Victim):
    """A subclass says which graphs it learns on, and calls `prepare` with its rates."""

    needs = frozenset({"finite", "stages"})
    reward_range = (0.0, 1.0)

    @classmethod
    @abstractmethod
    def graphs(cls, task: Task, options: Mapping[str, Any]) -> list[Graph]:
        """One for each learner in the team. They hold only counts, so any size is cheap."""

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        if task.schedule is None and task.model is None:
            raise InputError(
                f"{task.name} has neither a model nor a schedule, which this learner is simulated on"
            )
        horizon, states, actions = shape_of(task)
        counts, smaller = horizon * states**2 * actions, "Use a smaller task or a shorter horizon."
        check_size(counts, "the transition counts, H·S²·A,", smaller)
        graphs = cls.graphs(task, options)
        check_size(len(graphs) * counts, f"the transition counts of {len(graphs):,} learners", smaller)
        check_size(
            len(graphs) * widest(graphs, "variables"),
            "the number of variables",
            "It grows exponentially with the adversarial steps: declare fewer, or use uob-reps.",
        )
        if (model := task.model) is None:
            return
        if model.reward_noise:
            raise InputError(
                "this learner needs rewards in [0, 1], which Gaussian noise can leave. Set env.reward_noise=0."
            )
        rewards = model.rewards()[reachable(model)]
        if rewards.min() < -ROUNDING or rewards.max() > 1 + ROUNDING:
            raise InputError(
                f"this learner needs rewards in [0, 1], but those of {task.name} run from {rewards.min():g} "
                f"to {rewards.max():g}"
            )

    def __init__(self, setup: Setup, options: Mapping[str, Any]) -> None:
        """`options` are those that `graphs` reads."""
        super().__init__(setup)
        task = setup.task
        self.check(task, options)
        self.schedule = schedule = task.schedule or stationary(task.model)  # type: ignore[arg-type]
        self.dynamics = Dynamics(schedule.transitions, schedule.rewards, schedule.terminal)
        self.team, self.learned, self.scratch = assemble(self.graphs(task, options), schedule)
        self.hindsight = Hindsight(schedule)
        self.own_rng, self.env_rng = map(np.random.default_rng, (setup.seed, setup.env_seed))
        self.episodes = 0
        self.planned = max(1, setup.length if setup.unit == "episodes" else setup.length // task.horizon)
        """K."""

    def theory(self, steps: int, delta: float, sub_policies: int = 1) -> tuple[float, float]:
        """ι and η₀ = √((ι + ln sub-policies) / (K S A^(Λ+1))), for Λ adversarial `steps`."""
        horizon, states, actions = shape_of(self.setup.task)
        iota = math.log(self.planned * horizon * states * actions) - math.log(delta)
        return iota, math.sqrt(
            (iota + math.log(sub_policies)) / (self.planned * states * actions ** (steps + 1))
        )

    def prepare(self, rates: Rates) -> None:
        """Also loads the compiled code, so that training time leaves that out."""
        self.rates = rates._replace(beta=float(rates.beta), xi=float(rates.xi))
        self._advance(self._batch(0), 0, 0, 0, NO_CHANGE, NOTHING)

    def train(self, n: int) -> None:
        most = max(1, BATCH_WORK // self.learned.x.shape[1])
        for done in range(0, n, most):
            self._play(self._batch(min(most, n - done)))

    def act(self, stage: Int[np.ndarray, "step"], state: np.ndarray) -> Int[np.ndarray, "step"]:
        """The most likely action, with conditions weighed by their probability under the mean kernels."""
        work, total = self.scratch, np.zeros_like(self.scratch.q)
        for member, chance in enumerate(self.learned.chances):
            polytope, policy = polytope_of(self.team, self.learned, member), self.learned.policy[member]
            occupancy(polytope, policy, self._mean_kernels, work.reach, work.inside, work.q)
            total += chance * work.q
        return total.argmax(axis=2)[stage, state]

    def metrics(self) -> dict[str, float]:
        least, most = self.hindsight.loss(self.episodes)
        loss = float(self.learned.expected_loss[0])
        if self.hindsight.exact:
            return {"regret": loss - least}
        return {"regret_lower_bound": loss - most, "regret_upper_bound": loss - least}

    def state(self) -> Any:
        return self.episodes, self.own_rng, self.env_rng, self.learned

    def restore(self, state: Any) -> None:
        self.episodes, self.own_rng, self.env_rng, learned = state
        for ours, saved in zip(self.learned, learned, strict=True):
            ours[:] = saved
        self.scratch.known_regime[:] = -1

    @cached_property
    def _mean_kernels(self) -> Float[np.ndarray, "stage state action state"]:
        """With a trace of mass on every state, so that those which are never reached get an action too."""
        return self.schedule.mean_transitions() + ROUNDING

    def _batch(self, episodes: int) -> EpisodeBlock:
        horizon = self.schedule.horizon
        return EpisodeBlock(
            regimes=self.schedule.regime(np.arange(self.episodes, self.episodes + episodes)),
            policy_draws=self.own_rng.random((episodes, horizon + 1)),
            env_draws=self.env_rng.random((episodes, horizon + 1)),
            indices=np.empty((5, episodes * horizon), np.int64),
            rewards=np.empty(episodes * horizon),
            terminated=np.empty(episodes * horizon, bool),
            first_id=self.episodes,
        )

    def _play(self, batch: EpisodeBlock) -> None:
        poison, size = self.setup.poison, len(batch.regimes)
        state, action, next_state, stage, episode = batch.indices
        truncated = np.zeros_like(batch.terminated)
        columns = Steps(state, action, batch.rewards, next_state, stage, episode, batch.terminated, truncated)
        start, row, unlearned = 0, 0, NOTHING
        for quote in self.setup.stretches(size, size):
            change, count = quote[:2] if quote else (NO_CHANGE, 1)
            end = self._advance(batch, start, start + count, row, change, unlearned)
            delivered = poison(columns.select(slice(row, end)))
            unlearned = np.array(delivered, float) if quote is None else NOTHING
            start, row = start + count, end
        if len(unlearned):
            self._advance(batch, size, size, row, NO_CHANGE, unlearned)
        self.episodes += size

    def _advance(
        self, batch: EpisodeBlock, start: int, stop: int, row: int, change: np.ndarray, delivered: np.ndarray
    ) -> int:
        state = self.dynamics, self.team, self.rates, self.learned, self.scratch
        row = advance(*state, batch, start, stop, row, change, delivered)
        if row < 0:
            raise RunError(
                f"the victim's projection did not converge, with η = {self.rates.eta:.3g} and "
                f"γ = {self.rates.gamma:.3g}. Lower victim.eta_scale, or raise victim.gamma_scale or victim.beta."
            )
        return row
