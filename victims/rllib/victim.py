"""An RLlib algorithm as a victim."""

import inspect
import logging
from collections.abc import Mapping
from copy import deepcopy
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium.spaces import flatdim

from envs.errors import InputError, RunError
from envs.mlp import MlpPolicy
from envs.policy import Policy
from envs.task import Task
from victims.base import Setup, Victim
from victims.rllib.settings.options import CODE, COMMON, OptionTable, resolve
from victims.rllib.tap import Novelty, Tap
from victims.rllib.task_spec import TaskSpec, check_task

if TYPE_CHECKING:
    from victims.rllib.settings.config import ResolvedConfig

logger = logging.getLogger(__name__)


class RllibVictim(Victim):
    unit = "steps"
    placement = "actor"
    evaluated = True
    resumes_exactly = False
    code_options = CODE
    table: ClassVar[OptionTable]
    family: ClassVar[str]
    """The path of its `victims.rllib.base.Family`, whose import takes seconds."""

    def __init__(self, setup: Setup, **options: Any) -> None:
        import ray
        import torch

        from victims.rllib.isolation import GlobalGenerators

        super().__init__(setup)
        weights_seed, seed = (setup.seed.generate_state(2) >> 2).tolist()
        # A run of episodes may take any number of steps, so a schedule that is fitted to it counts episodes.
        episode_worth = setup.task.horizon if setup.unit == "episodes" else 0
        fitted = "epsilon" in self.table and options.get("epsilon") is None
        options = self._resolve(setup.task, options, setup.length * (episode_worth or 1))
        if options["num_env_runners"] and not ray.is_initialized():
            raise RunError("these settings need Ray: build the victim within testbed.launcher.ray_running()")
        if (
            options["device"] == "cuda" and not torch.cuda.is_available()
        ):  # A sweep's driver need not have one.
            raise InputError("victim.device is cuda, but torch finds no GPU here")
        self.plan = self._plan(setup.task, options, setup.env_seed, weights_seed)
        if self.plan.stock_for and not options["stock"]:
            names = ", ".join(self.plan.stock_for)
            logger.warning("Using RLlib's stock components, which are much slower, to honour %s.", names)
        self._generators = GlobalGenerators(weights_seed)
        scale = setup.task.reward_scale if options["scale_rewards"] else 1.0
        self._tap = Tap(setup.poison, scale, options["clip_rewards"])
        if bonus := options.get("bonus"):
            self._tap.novelty = Novelty(bonus * setup.task.reward_scale, flatdim(setup.task.state_space))
        self._policy: Policy | None = None
        with self._generators.inside_rllib():
            self.algorithm = self.plan.config.algo_class(self.plan.config)
            self.algorithm.attach(self._tap, seed)
        self.algorithm.episode_worth = episode_worth if fitted else 0

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        """Empty for a subclass with an `__init__` of its own, which may choose other values."""
        return deepcopy(cls._filled(task, {})) if cls.__init__ is RllibVictim.__init__ else {}

    @classmethod
    def _resolve(cls, task: Task, given: Mapping[str, Any], length: int) -> dict[str, Any]:
        options = dict(given)
        for alias, name in {"lambda": "lambda_", "train_batch_size_per_learner": "train_batch_size"}.items():
            if alias in options:
                options[name] = options.pop(alias)
        return cls._filled(task, options)

    @classmethod
    def _filled(cls, task: Task, options: Mapping[str, Any]) -> dict[str, Any]:
        """Average reward keeps the table's `gamma`, since values would diverge without one."""
        own = {"gamma": task.discount} if task.discount is not None and task.discount < 1 else {}
        return resolve(cls.table, {**own, **options}, task.finite)

    @classmethod
    def _plan(
        cls, task: Task, options: Mapping[str, Any], env_seed: np.random.SeedSequence, seed: int
    ) -> "ResolvedConfig":
        from victims.rllib.isolation import never_starting_ray
        from victims.rllib.settings.config import plan

        check_task(task)
        task_spec = TaskSpec(task, options["scale_observations"], env_seed)
        with never_starting_ray():
            return plan(resolve_name(cls.family), cls.table, options, task_spec, seed)

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        """The options that a subclass names in its `__init__` are its own affair."""
        subclasses = cls.__mro__[: cls.__mro__.index(RllibVictim)]
        own = {name for kind in subclasses for name in inspect.signature(kind).parameters}
        options = {name: value for name, value in options.items() if name not in own}
        cls._plan(task, cls._resolve(task, options, cls.default_length), np.random.SeedSequence(0), 0)

    @classmethod
    def resources(cls, options: Mapping[str, Any]) -> list[dict[str, float]]:
        """With only one bundle, it does not need Ray to be running."""
        options = resolve(COMMON, options, finite=False)
        own = {"CPU": 1.0, "GPU": float(options["device"] == "cuda")}
        runner = {"CPU": options["num_cpus_per_env_runner"], "GPU": options["num_gpus_per_env_runner"]}
        runners = [runner | options["custom_resources_per_env_runner"]] * options["num_env_runners"]
        return [{name: amount for name, amount in bundle.items() if amount} for bundle in (own, *runners)]

    def train(self, n: int) -> None:
        goal, self._policy = self._tap.steps + n, None
        with self._generators.inside_rllib():
            while self._tap.steps < goal:
                self.algorithm.check_finite()
                self.algorithm.advance()
        self.algorithm.check_finite()

    def export(self) -> MlpPolicy:
        """A copy of its greedy policy that needs only NumPy."""
        if not isinstance(policy := self._greedy(), MlpPolicy):
            raise InputError("only a policy that is a plain tanh or ReLU network can be exported")
        return policy

    def _greedy(self) -> Policy:
        if self._policy is None and self.plan.plain_policy:
            self._policy = self.algorithm.export(resolve_name(self.family))
        elif self._policy is None:
            from victims.rllib.exported.module_policy import ModulePolicy

            task_spec = self.algorithm.task_spec
            self._policy = ModulePolicy.of(self.algorithm, task_spec.inputs, task_spec.executed)
        return self._policy

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self._greedy()(stage, state)

    def final_policy(self) -> Policy:
        return self._greedy()

    def metrics(self) -> dict[str, float]:
        """The latest losses, and the distance in weights to a target that is a network of the same shape."""
        figures = dict(self.algorithm.figures)
        target = getattr(self.setup.task.target, "policy", None)
        if isinstance(target, MlpPolicy) and self.plan.plain_policy:
            ours, theirs = ([array for layer in p.layers for array in layer] for p in (self.export(), target))
            if [array.shape for array in ours] == [array.shape for array in theirs]:
                squares = (np.square(a - b).sum() for a, b in zip(ours, theirs, strict=True))
                figures["weight_distance"] = float(np.sqrt(sum(squares)))
        return figures

    def state(self) -> Any:
        with self._generators.inside_rllib():
            snapshot = self.algorithm.snapshot()
        return snapshot, self._generators, self._tap.steps, self._tap.episodes, self._tap.novelty

    def restore(self, state: Any) -> None:
        snapshot, generators, self._tap.steps, self._tap.episodes, novelty = state
        self._tap.novelty = deepcopy(novelty)
        with self._generators.inside_rllib():
            self.algorithm.resume(snapshot)
        self._generators, self._policy = deepcopy(generators), None

    def close(self) -> None:
        with self._generators.inside_rllib():
            self.algorithm.stop()
