"""Playing the episodes from which a model is estimated, through `reset` and `step` alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from gymnasium.spaces import flatdim
from jaxtyping import Float
from scipy import sparse, special

from attackers.programs.estimated.tally import SampleTally
from attackers.programs.exact.thresholds import Thresholds
from attackers.programs.solvers.program import PairTable, RewardBox
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Task

DEFAULT_STEPS = 1_000_000
MAX_STEPS = 20_000_000
MAX_TRIPLES = 5_000_000
"""Of stages × states × actions."""
GROWTH = 0.1
"""Each round adds this share to the steps so far."""
REAIM_AT = (0.2, 0.5)
"""The shares of the steps after which it works out anew what decides the thresholds."""
NEARLY = 0.75
"""A deviation that still pays under this share of the critical budget may be the one that decides it."""
OWN_WEIGHT, DECIDING_WEIGHT = 4.0, 12.0


def steps_for(task: Task) -> int:
    """How many to sample. Raises if the task's model cannot be estimated."""
    steps = task.samples or DEFAULT_STEPS
    triples = task.horizon * flatdim(task.state_space) * flatdim(task.action_space)
    if steps > MAX_STEPS:
        raise InputError(f"env.samples is {steps:,}, and the limit is {MAX_STEPS:,}")
    if triples > MAX_TRIPLES:
        raise InputError(
            f"its model is too large to estimate: stages × states × actions is {triples:,}, "
            f"and the limit is {MAX_TRIPLES:,}"
        )
    if task.discount == 1:
        raise InputError(
            "a model for average reward cannot be estimated, since one unseen transition can change every gain. "
            "Use a discount below 1"
        )
    return steps


def explore(task: Task, advance: Callable[[float], None] = lambda steps: None) -> SampleTally:
    """In rounds, each of which plans towards the pairs that have the fewest steps for their weight."""
    wanted, rng, visits = steps_for(task), np.random.default_rng(task.sample_seed), _Visits(task)
    weight: PairTable | float = 1.0
    batches, played, episodes = list[Steps](), 0, 0
    reaim_at = [share * wanted for share in REAIM_AT] if task.target is not None else []
    while played < wanted:
        if reaim_at and played >= reaim_at[0]:
            weight, reaim_at = _weights(task, SampleTally.of(task, Steps.join(batches), rng)), reaim_at[1:]
        count = int(min(GROWTH * played, wanted - played) * episodes / max(played, 1)) + 1
        batches.append(collect(task.make_env, _Sampler(visits.plan(weight), rng), count, rng))
        visits.add(batches[-1])
        advance(min(batches[-1].size, wanted - played))
        played, episodes = played + batches[-1].size, episodes + count
    return SampleTally.of(task, Steps.join(batches), rng)


def _weights(task: Task, tally: SampleTally) -> PairTable:
    """More for the target's own steps, and most for the steps at which leaving it pays best."""
    mdp = replace(tally.model(task), protected=None)
    best = Thresholds(mdp, tally.target(task), Threat()).best
    attack = best.lowered(RewardBox.cube(NEARLY * best.critical_budget, best.pinned.shape))
    ahead = (best.leads(attack) < 0) & best.support[..., None]
    deciding = ahead | (best.pinned & ahead.any(axis=2, keepdims=True))
    return np.select([deciding, best.pinned], [DECIDING_WEIGHT, OWN_WEIGHT], 1.0)[:, :-1]


@dataclass(frozen=True)
class _Sampler:
    cumulative: Float[np.ndarray, "stage state action"]
    rng: np.random.Generator

    def __call__(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return (self.cumulative[stage, state, :-1] < self.rng.random((len(state), 1))).sum(axis=1)


class _Visits:
    """Counts by stage. Where a stage has few, planning falls back on those of all stages together."""

    def __init__(self, task: Task) -> None:
        states, actions = flatdim(task.state_space), flatdim(task.action_space)
        self.tries = np.zeros((task.horizon, states, actions))
        self.moves = sparse.csr_array((self.tries.size, states))
        self.pooled_moves = sparse.csr_array((states * actions, states))

    def add(self, steps: Steps) -> None:
        row = np.ravel_multi_index((steps.stage, steps.state, steps.action), self.tries.shape)
        self.tries += np.bincount(row, minlength=self.tries.size).reshape(self.tries.shape)
        row, onward = row[~steps.terminated], steps.next_state[~steps.terminated]
        for moves in ("moves", "pooled_moves"):
            old = getattr(self, moves)
            setattr(
                self,
                moves,
                old + sparse.csr_array((np.ones(len(row)), (row % old.shape[0], onward)), old.shape),
            )

    def plan(self, weight: PairTable | float) -> Float[np.ndarray, "stage state action"]:
        """Cumulative probabilities of actions. Its bonus, weight / steps, is the gradient of Σ weight · log(steps)."""
        (horizon, *shape), pairs = self.tries.shape, self.tries[0].size
        pooled, moved = self.tries.sum(axis=0), self.tries[:-1].sum(axis=0)
        bonus = weight * (1 / (self.tries + 1) + 1 / (pooled + 1))
        chances, value = np.empty(bonus.shape), np.zeros(shape[0])
        for h in reversed(range(horizon)):
            usual = (self.pooled_moves @ value).reshape(shape) / moved.clip(1)
            own = (self.moves[h * pairs : (h + 1) * pairs] @ value).reshape(shape)
            q = bonus[h] + (own + np.where(moved > 0, usual, value.max())) / (self.tries[h] + 1)
            chances[h] = special.softmax(q / (0.5 * bonus[h].mean(axis=1, keepdims=True)), axis=1)
            value = (chances[h] * q).sum(axis=1)
        return chances.cumsum(axis=2)
