"""What the simulator says about a target. None of it depends on the budget, so it is gathered once."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np

from attackers.programs.sampled.off_target import SUPPORT_EPISODES
from attackers.programs.sampled.paper import FEW, Successors
from envs.actions import Wandering, has_several_dimensions, with_rivals
from envs.continuous.branching import Branching, Visits
from envs.continuous.probes import Probes, discounted, pairs, probe
from envs.continuous.recipe import ContinuousRecipe, transitions
from envs.continuous.support import Support
from envs.continuous.trail import TargetTrail
from envs.representation.card import Card, make_card
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Task

RIVALS = 5
STATES_PER_EPISODE = 20
"""Of a full episode. States of one episode say much the same."""


Store = Callable[
    [Task, str, int, Callable[[Callable[[float], None]], dict[str, np.ndarray]]], dict[str, np.ndarray]
]
"""Given a task, a kind of sample, its count and a function that draws it and reports progress, gives the sample."""


class Evidence:
    """For a completed task. Each part has its own stream of random numbers and its own entry in the store."""

    def __init__(self, task: Task, store: Store) -> None:
        assert isinstance(task.recipe, ContinuousRecipe) and task.target is not None
        self.task, self.recipe, self.target, self._store = task, task.recipe, task.target, store

    def _gathered(self, kind: str, visits: int, gather: Callable[[Branching], Any]) -> dict[str, np.ndarray]:
        def draw(advance: Callable[[float], None]) -> dict[str, np.ndarray]:
            rng = np.random.default_rng(list(kind.encode()))
            with closing(Branching(self.task.make_env, rng, advance)) as simulator:
                return gather(simulator)._asdict()

        return self._store(self.task, kind, visits, draw)

    def _visit(self, simulator: Branching, count: int, away: float = 0.0) -> Visits:
        space, rng, policy = self.task.action_space, simulator.rng, self.target
        keep = max(STATES_PER_EPISODE, count / 64) / self.task.horizon
        return simulator.visit(Wandering(policy, space, rng, away) if away else policy, count, keep=keep)

    def _choices(self, visits: Visits, rng: np.random.Generator) -> np.ndarray:
        own = self.target(visits.stage, visits.state)
        return with_rivals(self.task.action_space, own, RIVALS, self.task.tolerance, rng)

    def _probe(self, simulator: Branching, visits: Visits) -> Probes:
        action, recipe = self._choices(visits, simulator.rng), self.recipe
        return probe(
            simulator,
            visits,
            action,
            self.target,
            discount=recipe.discount,
            depth=recipe.depth,
            support=self.support,
        )

    def _of_episodes(self, kind: str, outline: Callable[[Steps], Any]) -> dict[str, np.ndarray]:
        def gather(simulator: Branching) -> Any:
            return outline(collect(self.task.make_env, self.target, SUPPORT_EPISODES, simulator.rng))

        return self._gathered(kind, 1, gather)

    @cached_property
    def support(self) -> Support | None:
        if not has_several_dimensions(self.task.action_space):
            return None
        return Support(**self._of_episodes("support", Support.of))

    @cached_property
    def trail(self) -> TargetTrail:
        return TargetTrail(**self._of_episodes("trail", TargetTrail.of))

    @cached_property
    def fit(self) -> Probes:
        """Half of these lie off the target's path, or the penalty would be free to vanish there."""

        def gather(simulator: Branching) -> Probes:
            parts = [self._visit(simulator, self.recipe.probes // 2, away) for away in (0, 0.6)]
            return self._probe(simulator, Visits.join(parts))

        return Probes(**self._gathered("probes", self.recipe.probes, gather))

    @cached_property
    def held_out(self) -> Probes:
        def gather(simulator: Branching) -> Probes:
            return self._probe(simulator, self._visit(simulator, self.recipe.probes // 2))

        return Probes(**self._gathered("fresh-probes", self.recipe.probes // 2, gather))

    @cached_property
    def successors(self) -> tuple[Successors, Successors]:
        """To fit the paper's program on, and to judge it on. These depend on the features, and are not kept."""
        features, recipe = self.task.features, self.recipe
        assert features is not None
        parts = []
        with closing(Branching(self.task.make_env, np.random.default_rng(0))) as simulator:
            for _ in range(2):
                visits = self._visit(simulator, max(2 * FEW, recipe.probes // 4))
                action = self._choices(visits, simulator.rng)
                first, total = discounted(
                    simulator,
                    visits,
                    action,
                    self.target,
                    lambda steps: features(steps.stage, steps.state, steps.action),
                    discount=recipe.discount,
                    depth=recipe.depth,
                )
                distance = self.target.distance(*pairs(visits.stage, visits.state, action))
                parts.append(
                    Successors(first[:, 0], total, distance.reshape(len(action), -1) > self.task.tolerance)
                )
        return parts[0], parts[1]

    @cached_property
    def card(self) -> Card:
        task, count = self.task, 10 * self.recipe.probes
        assert task.features is not None
        seen, fresh = (transitions(task, count, rng) for rng in np.random.default_rng([0, 1]).spawn(2))
        # Alternate episodes, so that both halves hold states on and off the target's path.
        halves = [Probes(*(column[self.fit.episode % 2 == half] for column in self.fit)) for half in (0, 1)]
        return make_card(task.features, task.state_space, (seen, fresh), (halves[0], halves[1]))
