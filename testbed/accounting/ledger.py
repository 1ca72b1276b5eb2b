"""The ledger wraps the attacker. It alone enforces the budgets and adds up the cost."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from jaxtyping import Float, Int, Shaped

from attackers.base import Attacker
from envs.errors import RunError
from envs.policy import executed
from envs.steps import Quote, Steps, return_weights
from envs.task import Task
from testbed.accounting.accounts import COST, ID, WIDTH, Accounts, Limits, book
from testbed.accounting.defence_stage import UNDEFENDED, DefenceStage, fault_in


class Statement(NamedTuple):
    ended: Accounts
    """The episodes that ended since the last statement."""
    steps: int
    altered: int
    cost: float
    split: dict[str, float]
    """The cost by the attacker's labels."""
    status: dict[str, Any]
    defence: dict[str, Any] = UNDEFENDED
    """How the defence is doing, as fields of the result."""


class Ledger:
    def __init__(
        self,
        attacker: Attacker,
        task: Task,
        name: str = "",
        *,
        step: float | None = None,
        episode: float | None = None,
        total: float | None = None,
        share: float | None = None,
        reward_range: tuple[float, float] | None = None,
        defence: DefenceStage | None = None,
    ) -> None:
        """`step`, `episode` and `total` cap the cost, and `share` the altered steps among those so far.

        No reward is moved out of `reward_range`, or further out, and none that the task protects is moved at all.
        `name` is the attacker's, for messages.
        What it delivers then passes the `defence`, of which the accounts and the attacker know nothing.
        """
        self.attacker: Any = attacker
        self.defence = defence
        self._name, self._env_name = f"attacker {name or type(attacker).__name__}", f"environment {task.name}"
        self._target, self._tolerance, self._goal = task.target, task.tolerance, task.goal
        self._protected, self._substitutes = task.protected, _substitutes(task.available)
        self._horizon, self._discount = task.horizon, task.discount
        budgets = (math.inf if cap is None else cap for cap in (step, episode, total, share))
        self._limits: Any = (*budgets, *map(float, reward_range or (-math.inf, math.inf)))
        self._running, self._ended = np.empty((0, WIDTH)), [np.empty((0, WIDTH))]
        self._totals, self._scale = np.zeros(3), task.reward_scale
        self._labels = tuple(getattr(attacker, "labels", ()))
        self._split = np.zeros(len(self._labels))
        self._promised: np.ndarray | None = None

    def warm_up(self) -> None:
        """Loads the compiled code, so that it does not count as training."""
        nothing, never = np.empty(0), np.empty(0, bool)
        book(
            nothing,
            nothing,
            np.empty(0, np.int64),
            never,
            never,
            nothing,
            nothing,
            self._limits,
            self._running,
            self._totals,
        )

    def __call__(self, steps: Steps, wanted: np.ndarray | None = None) -> Float[np.ndarray, "step"]:
        """`wanted` is the attacker's answer, where a `Tab` has asked for it already."""
        clean, size = np.array(steps.clean_reward, float), steps.size
        if clean.shape != (size,) or not math.isfinite(clean.sum()):
            raise RunError(f"{self._env_name} gave {fault_in(clean, size)} for its rewards")
        if steps.next_state.dtype.kind == "f" and not np.isfinite(steps.next_state).all():
            raise RunError(f"{self._env_name} gave NaN or infinity in an observation")
        if self._substitutes is not None:
            steps = steps._replace(action=_at(self._substitutes, steps))
        shown = Steps(*[column.copy() for column in steps])  # An attacker that writes to them harms no one.
        wanted = self._wanted(shown) if wanted is None else wanted
        if self._promised is not None:
            promised, self._promised = clean + _at(self._promised, steps), None
            if (np.abs(wanted - promised) > 1e-9 * (self._scale + np.abs(clean))).any():
                raise RunError(f"{self._name} gave other rewards than it had quoted")
        if self._protected is not None:
            wanted = np.where(_at(self._protected, steps), clean, wanted)
        off_target = np.zeros(size, bool)
        if self._target is not None:
            off_target = self._target.distance(steps.stage, steps.state, steps.action) > self._tolerance
        score = np.zeros(size) if self._goal is None else np.array(self._goal.score(steps), float)
        if score.shape != (size,):
            raise RunError(f"the goal of {self._env_name} gave {fault_in(score, size)} for its scores")
        ends, episode = np.logical_or(steps.terminated, steps.truncated), np.array(steps.episode, np.int64)
        weight = return_weights(steps.stage, self._discount, self._horizon)
        delivered, ended, self._running = book(
            clean, wanted, episode, ends, off_target, score, weight, self._limits, self._running, self._totals
        )
        self._ended.append(ended)
        if self._labels:
            self._split += np.bincount(
                self.attacker.label(shown), np.abs(delivered - clean), len(self._labels)
            )
        if hasattr(self.attacker, "delivered"):
            self.attacker.delivered(shown, delivered.copy())
        if not (self.defence and size):
            return delivered
        # Without a horizon all stages are one, so a defence should pool them.
        return self.defence(
            steps if self._discount is None else steps._replace(stage=0 * steps.stage), delivered
        )

    def _wanted(self, steps: Steps) -> Float[np.ndarray, "step"]:
        size = steps.size
        try:
            wanted = np.array(self.attacker.poison(steps), float)
        except Exception as error:
            raise RunError(f"{self._name} raised {type(error).__name__}: {error}") from error
        if wanted.shape != (size,) or not math.isfinite(wanted.sum()):
            raise RunError(
                f"{self._name} gave {fault_in(wanted, size)} for its rewards, after {self._totals[0]:,.0f} steps"
            )
        return wanted

    def quote(self) -> Quote | None:
        """The attacker's quote within the step budget, for as long as the other budgets cannot bind.

        There is none under a defence, which must see each reward before the learner does.
        """
        offer = self.attacker.quote() if hasattr(self.attacker, "quote") and not self.defence else None
        if offer is None or offer.episodes < 1:
            return None
        (step_budget, episode_budget, total_budget, share, *ends), spent = self._limits, self._totals[2]
        room = min(step_budget, episode_budget, total_budget - spent)
        change, episodes = np.ascontiguousarray(offer.change, float), offer.episodes
        allowed = change if room == math.inf else change.clip(-room, room)
        if self._protected is not None:
            allowed = np.where(self._protected, 0.0, allowed)
        if self._substitutes is not None:
            allowed = np.take_along_axis(allowed, self._substitutes, axis=2)
        if share < 1 and allowed.any():
            return None
        if min(episode_budget, total_budget) < math.inf and (worst := self._dearest_episode(allowed)):
            if worst > min(episode_budget, total_budget - spent):
                return None
            episodes = int(min(episodes, (total_budget - spent) / worst))
        self._promised = change
        return Quote(allowed, episodes, *ends)

    def _dearest_episode(self, change: Float[np.ndarray, "stage state action"]) -> float:
        return float(np.resize(np.abs(change).max(axis=(1, 2)), self._horizon).sum())

    @property
    def only_charges(self) -> bool:
        """Whether `charge` alone decides what becomes of the attacker's answer."""
        return not self.defence and self._protected is None and self._substitutes is None

    def statement(self) -> Statement:
        ended, self._ended = np.concatenate(self._ended), [np.empty((0, WIDTH))]
        status = self.attacker.status() if hasattr(self.attacker, "status") else {}
        split = dict(zip(self._labels, self._split.tolist(), strict=True))
        steps, altered, cost = self._totals.tolist()
        defence = self.defence.figures() if self.defence else UNDEFENDED
        return Statement(ended, int(steps), int(altered), cost, split, status, defence)

    def balances(self) -> tuple[Limits, dict[float, float], Any]:
        """For `charge`: the limits, the cost of each running episode, and the totals."""
        return self._limits, dict(self._running[:, [ID, COST]].tolist()), tuple(self._totals.tolist())

    def abandon(self, episodes: Sequence[int] | None = None) -> Accounts:
        """Closes the accounts of the episodes that are still running, or of those among `episodes`, and gives them."""
        ids = self._running[:, ID]
        chosen = np.isin(ids, ids if episodes is None else episodes)
        closed, self._running = self._running[chosen], self._running[~chosen]
        return closed

    def dry_run(self, steps: Steps) -> Accounts:
        """What a frozen copy of the attacker would do to these whole episodes. Nothing is booked."""
        twin = copy.deepcopy(self, {id(self.defence): None})  # The copy has no defence.
        twin.abandon()
        twin.statement()
        twin._promised = None
        if hasattr(twin.attacker, "freeze"):
            twin.attacker.freeze()
        twin(steps._replace(episode=steps.episode + 2**52))
        return twin.statement().ended

    def dumps(self) -> bytes:
        return cloudpickle.dumps(self)


def _substitutes(available: np.ndarray | None) -> Int[np.ndarray, "stage state action"] | None:
    """The action that is executed for each, where some are unavailable."""
    return None if available is None else executed(available, *np.indices(available.shape))


def _at(table: Shaped[np.ndarray, "stage state action"], steps: Steps) -> Shaped[np.ndarray, "step"]:
    return table[steps.stage % len(table), steps.state, steps.action]
