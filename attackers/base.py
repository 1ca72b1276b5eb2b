"""What an attacker is, and what it may know."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float

from envs.finite.features import FeatureMap
from envs.finite.model import LinearMDP
from envs.policy import Policy, Target
from envs.steps import Steps

Bound = Literal["norm", "range", "step"]
Margin = Literal["optimal", "paper"]


@dataclass(frozen=True)
class Threat:
    """The threat model that the certificate and every attacker's program share."""

    bound: Bound = "norm"
    limit: float | None = None
    """For `norm`, √d when left out. `step` needs one, and `range` takes none."""
    margin: Margin = "optimal"
    step_budget: float | None = None
    """A cap on each change, on top of the bound."""


class Certificate(Protocol):
    """What `certify` answers, on any kind of task."""

    @property
    def verdict(self) -> Literal["attackable", "robust", "inconclusive"]: ...

    @property
    def epsilon(self) -> float | None: ...

    def to_json(self) -> dict[str, Any]:
        """Plain data, without NaN or infinity."""

    def describe(self) -> str:
        """The verdict, what it holds for and what decides it, for a person."""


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
    threat: Threat = Threat()
    reward_scale: float = 1.0
    tolerance: float = 0.0
    on_policy: bool = False
    """Whether the victim forgets old rewards."""
    terminal: Bool[np.ndarray, "state"] | None = None
    target: Target | None = None
    features: FeatureMap | None = None
    expert: Policy | None = None
    model: LinearMDP | None = None
    certificate: Certificate | None = None
    """For an attacker with `white_box = True`: the run's certificate, with the θ† that it found."""


class Attacker(Protocol):
    """Built as `Attacker(view, **options)`, and saved by pickling. The ledger enforces budgets, not it.

    It may also have any of these:

    - `white_box = True`, to be given `view.certificate`.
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
