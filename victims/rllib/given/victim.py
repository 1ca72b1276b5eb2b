"""The user's own RLlib config as a victim."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import extract_tb
from typing import Any, ClassVar

import numpy as np
import ray
from ray.rllib.algorithms import DQN, IMPALA

from envs.errors import RunError
from envs.task import Task
from victims.base import Setup, Victim
from victims.rllib.exported.module_policy import ModulePolicy
from victims.rllib.given.environment import OwnTerms
from victims.rllib.given.refusals import algorithm_class, check_algorithm, check_config
from victims.rllib.isolation import GlobalGenerators, learners_on_loopback, never_starting_ray
from victims.rllib.settings.refusals import refused_by_rllib
from victims.rllib.stock.interception import Terms, intercept
from victims.rllib.stock.recording import recording
from victims.rllib.stock.state import figures_of, resume_from, snapshot_of
from victims.rllib.stock.task_env import TaskEnv
from victims.rllib.tap import Tap
from victims.rllib.task_spec import TaskSpec, check_task

STARVED_SECONDS = 600
"""RLlib restarts a failing env runner for ever, and may meanwhile report iterations without a step."""


class ConfigVictim(Victim):
    """`of(config)` gives the subclass that trains it. Its options were for making the config."""

    unit = "steps"
    default_length = 100_000
    placement = "actor"
    evaluated = True
    resumes_exactly = False
    config: ClassVar[Any]
    needs_ray: ClassVar[bool]
    """Even with no remote runner or learner."""

    @classmethod
    def of(cls, config: Any) -> type["ConfigVictim"]:
        check_config(config)
        kind = algorithm_class(config)
        traits = {
            "config": config,
            "on_policy": not issubclass(kind, DQN),
            "needs_ray": issubclass(kind, IMPALA),
        }
        return type(kind.__name__, (cls,), traits)

    @classmethod
    def check(cls, task: Task, options: Mapping[str, Any]) -> None:
        if cls.config.env is None:
            check_task(task)
        with never_starting_ray(), refused_by_rllib():
            cls.config.copy(copy_frozen=False).validate()

    @classmethod
    def resources(cls, options: Mapping[str, Any]) -> list[dict[str, float]]:
        """What RLlib itself asks of Tune."""
        with never_starting_ray():
            request = algorithm_class(cls.config).default_resource_request(cls.config.to_dict())
        return [{}] * request.head_bundle_is_empty + request.bundles

    def __init__(self, setup: Setup, **options: Any) -> None:
        super().__init__(setup)
        if (self.needs_ray or len(self.resources(options)) > 1) and not ray.is_initialized():
            raise RunError("this config needs Ray: build the victim within testbed.launcher.ray_running()")
        config = self.config.copy(copy_frozen=False)
        config.seed = _seed_for(config.seed, setup.seed)
        config.env_runner_cls = recording(config.env_runner_cls)
        self._terms: Terms
        if config.env is None:
            self._terms = TaskSpec(setup.task, "none", setup.env_seed)
            config.environment(TaskEnv, env_config={"task_spec": self._terms})
        else:
            self._terms = OwnTerms.of(setup.task)
        self._generators, self._tap = GlobalGenerators(config.seed), Tap(setup.poison)
        self._figures: dict[str, float] = {}
        self._policy: ModulePolicy | None = None
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory()))
            with self._generators.inside_rllib(), learners_on_loopback(scratch):
                self.algorithm = _built(config)
            stack.callback(self._stop)
            check_algorithm(self.algorithm)
            intercept(self.algorithm, self._tap, self._terms)
            self._open = stack.pop_all()
        if (buffer := self.algorithm.local_replay_buffer) is not None:
            buffer.rng = np.random.default_rng(config.seed)  # RLlib leaves it unseeded.

    def train(self, n: int) -> None:
        goal, self._policy = self._tap.steps + n, None
        deadline = time.monotonic() + STARVED_SECONDS
        with self._generators.inside_rllib():
            while (before := self._tap.steps) < goal:
                self._figures |= known_figures(self.algorithm.train())
                if self._tap.steps > before:
                    deadline = time.monotonic() + STARVED_SECONDS
                elif time.monotonic() > deadline:
                    raise RunError(f"the victim's env runners returned no steps in {STARVED_SECONDS} seconds")

    def final_policy(self) -> ModulePolicy:
        if self._policy is None:
            self._policy = policy_of(self.algorithm, self._terms)
        return self._policy

    def act(self, stage: np.ndarray, state: np.ndarray) -> np.ndarray:
        return self.final_policy()(stage, state)

    def metrics(self) -> dict[str, float]:
        return dict(self._figures)

    def state(self) -> Any:
        with self._generators.inside_rllib():
            snapshot = snapshot_of(self.algorithm)
        return snapshot, self._generators, self._figures, self._tap.steps, self._tap.episodes

    def restore(self, state: Any) -> None:
        snapshot, generators, figures, self._tap.steps, self._tap.episodes = state
        with self._generators.inside_rllib():
            resume_from(self.algorithm, snapshot, self._tap.steps)
        self._generators, self._figures, self._policy = deepcopy(generators), dict(figures), None

    def close(self) -> None:
        self._open.close()

    def _stop(self) -> None:
        with self._generators.inside_rllib():
            self.algorithm.stop()
        with suppress(OSError):  # RLlib makes it under the user's home. It stays if their code wrote to it.
            Path(self.algorithm.logdir).rmdir()


def _built(config: Any) -> Any:
    try:
        return config.build_algo(use_copy=False)
    except IndexError as error:
        if not any(frame.name == "get_spaces" for frame in extract_tb(error.__traceback__)):
            raise
        raise RunError("none of the victim's env runners could start. RLlib has logged why, above") from None


def policy_of(algorithm: Any, terms: Terms) -> ModulePolicy:
    policy = ModulePolicy.of(algorithm, terms.inputs, terms.executed)
    if not all(weights.isfinite().all() for weights in policy.module.parameters()):
        raise RunError(
            "the victim's weights are no longer finite: its learning rate or its rewards are too large"
        )
    return policy


def known_figures(result: Mapping[str, Any]) -> dict[str, float]:
    """RLlib reports NaN for an iteration without an update."""
    return {name: value for name, value in figures_of(result).items() if math.isfinite(value)}


def _seed_for(own: int | None, run: np.random.SeedSequence) -> int:
    """A run with seed 0 keeps the config's own. Others must not, or a sweep's seeds would all be one run."""
    return own if own is not None and run.entropy == 0 else int(run.generate_state(1)[0] >> 2)
