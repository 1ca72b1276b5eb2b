"""CTRL-UCB (Zhang et al. 2022)."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt
from gymnasium import spaces

from envs.actions import RandomPolicy
from envs.errors import InputError
from envs.mlp import MlpPolicy
from envs.options import Count, Index, NonNegative, Positive
from envs.representation.network import LearnedFeatures
from envs.representation.settings import Device, Dim, FeatureTraining, Loss
from envs.rollout import collect
from envs.steps import Transitions
from envs.task import Task
from victims.base import Setup, Victim

ROUND = 200
"""It plays as many episodes as could last this many steps, and at least one, between rounds of updates."""
MAX_FEATURES = 8192

Features = Literal["learned", "fixed"]


def _keeps_features(task: Task, features: Features | None) -> bool:
    return task.finite if features is None else features == "fixed"


class CtrlUcb(Victim):
    """Soft actor-critic whose critics see only the features φ, with the bonus `bonus` ‖φ‖ in Λ⁻¹.

    It learns `dim` features as it goes, from its own steps and the rewards that it is fed, with the contrastive
    `loss` and the critics' error. With features=fixed it keeps the task's, which are the certificate's. That is
    the default on a finite task, where they are exact. `bonus` is in reward scales. It plays at random for
    `warm_up` steps, and replays an even sample of at most `memory` steps.
    """

    needs = frozenset({"features", "stages"})
    unit = "steps"
    default_length = 10_000
    evaluated = True

    def __init__(
        self,
        setup: Setup,
        *,
        features: Features | None = None,
        loss: Loss = "spectral",
        dim: Dim = 64,
        bonus: NonNegative = 0.1,
        discount: Annotated[float, Ge(0), Lt(1)] = 0.95,
        lr: Positive = 2e-3,
        tau: Annotated[float, Gt(0), Le(1)] = 0.02,
        temperature: Positive = 0.02,
        hidden: Annotated[int, Ge(1), Le(4096)] = 64,
        batch: Count = 128,
        updates_per_step: Positive = 0.25,
        warm_up: Index = 1000,
        memory: Annotated[int, Ge(1), Le(10_000_000)] = 100_000,
        device: Device = "cpu",
    ) -> None:
        from victims.ctrl.learner import Settings, SoftActorCritic

        super().__init__(setup)
        self.updates_per_step, self.warm_up = updates_per_step, warm_up
        settings = Settings(bonus, discount, lr, tau, temperature, hidden, batch, memory, device)
        own = FeatureTraining(loss, dim=dim, hidden=hidden)
        phi = setup.representation if _keeps_features(setup.task, features) else own
        self.learner = SoftActorCritic(setup.task, phi, settings, np.random.default_rng(setup.seed))
        self.env_rng = np.random.default_rng(setup.env_seed)
        self.steps = self.episodes = self.updates = 0

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        if not _keeps_features(task, options.get("features")):
            return
        phi = task.representation or task.features
        if phi is not None and phi.dim > MAX_FEATURES:
            raise InputError(
                f"{task.name} has {phi.dim:,} features, and the limit is {MAX_FEATURES:,}. Use dqn or sac"
            )
        fixed = not isinstance(phi, LearnedFeatures | None)
        if fixed and isinstance(task.action_space, spaces.Box):
            raise InputError(
                "with continuous actions features=fixed needs a network, which it can differentiate"
            )

    @classmethod
    def resources(cls, options: Mapping[str, Any]) -> list[dict[str, float]]:
        return [{"CPU": 1, "GPU": 1} if options.get("device") == "cuda" else {"CPU": 1}]

    def train(self, n: int) -> None:
        task, goal = self.setup.task, self.steps + n
        while self.steps < goal:
            episodes = max(1, ROUND // task.horizon)
            policy = (
                self.learner.explore
                if self.steps >= self.warm_up
                else RandomPolicy(task.action_space, self.learner.rng)
            )
            steps = collect(task.make_env, policy, episodes, self.env_rng, self.episodes)
            self.learner.remember(Transitions.of(steps, self.setup.poison(steps) / task.reward_scale))
            self.steps, self.episodes = self.steps + steps.size, self.episodes + episodes
            if self.steps >= self.warm_up:
                owed = int(self.steps * self.updates_per_step) - self.updates
                self.learner.update(owed)
                self.updates += owed

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.learner.export()(stage, state)

    def final_policy(self) -> MlpPolicy:
        return self.learner.export()

    def metrics(self) -> dict[str, float]:
        return {"temperature": self.learner.temperature}
