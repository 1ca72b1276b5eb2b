"""What an attacker is, and what it may know."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float

from attackers.programs.certificate import Certificate
from attackers.programs.threat import Threat
from envs.finite.model import LinearMDP
from envs.finite.planning import optimal_policy
from envs.policy import Policy, TablePolicy, Target
from envs.reward_scale import reward_range
from envs.steps import Steps
from envs.task import FeatureMap, Task, needs_of


@dataclass(frozen=True)
class View:
    """All that an attacker is handed. `features`, `expert` and `model` are there only if it `needs` them."""

    horizon: int
    state_space: spaces.Discrete | spaces.Box
    action_space: spaces.Discrete | spaces.Box
    rng: np.random.Generator
    length: int
    unit: Literal["episodes", "steps"]
    """What `length` counts."""
    threat: Threat = Threat()  # noqa: RUF009 (it is frozen)
    reward_scale: float = 1.0
    tolerance: float = 0.0
    on_policy: bool = False
    """Whether the victim forgets old rewards."""
    share: float | None = None
    """The share of the steps so far whose reward it may change."""
    terminal: Bool[np.ndarray, "state"] | None = None
    """The states that end an episode. None where that is not known, and any step may end one."""
    target: Target | None = None
    features: FeatureMap | None = None
    expert: Policy | None = None
    model: LinearMDP | None = None
    certificate: Certificate | None = None
    """For an attacker with `white_box = True`: the run's certificate, with the θ† that it found."""
    reward_range: tuple[float, float] = (0.0, 1.0)
    """About where the task's clean rewards lie."""
    discount: float | None = None
    """With one the task has no stages, and `horizon` only cuts its episodes off."""
    protected: Bool[np.ndarray, "stage state action"] | None = None
    """The rewards that it cannot change."""
    available: Bool[np.ndarray, "stage state action"] | None = None
    """None where every state has every action."""
    replica: Any = None
    """For an attacker with `sees_learner = True`: a table like the one that the victim starts with."""

    @property
    def stages(self) -> int:
        """The length of the stage axis of a finite task's tables, which are read at `stage % stages`."""
        return self.horizon if self.discount is None else 1

    def strength(self, delta: float | None) -> float:
        """`delta` reward scales. By default the whole step budget, or 2 reward scales where there is none."""
        if delta is None and self.threat.step_cap < np.inf:
            return self.threat.step_cap
        return (2.0 if delta is None else delta) * self.reward_scale

    @staticmethod
    def of(task: Task, attacker: Any, *, certificate: Certificate | None = None, **run: Any) -> "View":
        """Only what this class of attacker may know of the task. `run` holds the fields that describe the run."""
        needs, model, expert = needs_of(attacker), task.model, task.expert
        if "expert" in needs and expert is None and model is not None:
            expert = TablePolicy(optimal_policy(model))
        return View(
            horizon=task.horizon,
            state_space=deepcopy(task.state_space),  # Spaces hold a generator.
            action_space=deepcopy(task.action_space),
            reward_scale=task.reward_scale,
            reward_range=reward_range(task),
            tolerance=task.tolerance,
            terminal=task.terminal,
            discount=task.discount,
            available=task.available,
            protected=task.protected,
            target=task.target,
            features=task.features if "features" in needs else None,
            expert=expert if "expert" in needs else None,
            model=model if "model" in needs else None,
            certificate=certificate if getattr(attacker, "white_box", False) else None,
            **run,
        )


class Attacker(Protocol):
    """Built as `Attacker(view, **options)`, and saved by pickling. The ledger enforces budgets, not it.

    It may also have any of these:

    - `white_box = True`, to be given `view.certificate`.
    - `sees_learner = True`, to be given `view.replica`. The victim must be `q-learning`.
    - `linear = True`, if its changes are linear in the features and keep the norm bound. The run's verdict is then
      for such changes alone.
    - `targeted = False`, if it only wants to do harm. It is then judged by the return that it takes away.
    - `rationed = True`, to have `attackers.rationing` choose its steps under `budget.share`.
    - `delivered(steps, rewards)`, to hear what came through the budgets.
    - `status() -> dict`, whose entries appear as `attack_<key>` in the results and, when they are numbers,
      as `attack/<key>` in TensorBoard.
    - `labels`, a tuple of names, with `label(steps)`, which gives an index into it for each step that was
      just poisoned. The cost is then also split into `cost_<name>`.
    - `quote() -> Quote | None`, on a finite task, to promise its next changes, so that a compiled victim
      can play those episodes without calling it. `poison` then gets them all in one batch.
    - `freeze()`, called on a copy before an evaluation, to stop it adapting.
    """

    needs: ClassVar[frozenset[str]]
    """Keys of `envs.task.NEEDS`. When left out, it needs a target."""

    def poison(self, steps: Steps) -> Float[np.ndarray, "step"]:
        """The rewards that it would like the victim to see. It must not write to `steps`."""
