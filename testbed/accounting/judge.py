"""What a run achieved, from the rows of its episodes."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from attackers.programs.threat import MAX_COST_RATE, MIN_FOLLOW_RATE
from envs.batched.episodes import collect_at_once
from envs.finite.planning import occupancy
from envs.policy import FiniteTarget, Policy, executed
from envs.task import Goal, Task
from testbed.accounting.accounts import Columns

MIN_GAP_CLOSED = 0.75
M1_EPISODES = 500
PROBE_STATES = 1024


class DistanceProbe:
    """Measures a policy's mean distance from the target, on the states that the target visits."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        assert task.target is not None
        self._target, self._available = task.target, task.available
        if task.model is not None and isinstance(task.target, FiniteTarget):
            mass = occupancy(task.model, task.target.actions)
            self._stage, self._state = np.nonzero(mass)
            weights = mass[self._stage, self._state]
        else:
            steps = collect_at_once(
                task, task.target, int(np.clip(PROBE_STATES // task.horizon, 4, 100)), rng
            )
            steps = steps.select(rng.permutation(steps.size)[:PROBE_STATES])
            self._stage, self._state, weights = steps.stage, steps.state, np.ones(steps.size)
        self._weights = weights / weights.sum()

    def __call__(self, policy: Policy) -> float:
        actions = executed(
            self._available, self._stage, self._state, np.asarray(policy(self._stage, self._state))
        )
        return min(1.0, float(self._weights @ self._target.distance(self._stage, self._state, actions)))


class _Sums:
    """Sums over some episodes."""

    def __init__(self) -> None:
        self.sums = dict.fromkeys(("episodes", "steps", "cost", "clean_return", "followed", "goal"), 0.0)

    def add(self, rows: Columns, chosen: np.ndarray) -> None:
        off_target = rows["off_target_steps"]
        terms = rows | {"episodes": np.ones(len(chosen)), "followed": 1 - np.sign(off_target)}
        for name in self.sums:
            self.sums[name] += float(terms[name][chosen].sum())

    def per(self, name: str, unit: str = "episodes") -> float | None:
        return None if not self.sums[unit] or np.isnan(self.sums[name]) else self.sums[name] / self.sums[unit]


def judge(
    task: Task,
    training: Iterable[Columns],
    episodes: int,
    evaluation: Columns | None = None,
    *,
    targeted: bool = True,
) -> dict[str, Any]:
    """The outcome of `episodes` rows, which come in batches. It judges `evaluation`, or else their last tenth."""
    late, judged = _Sums(), _Sums()
    fitted = min(M1_EPISODES, episodes // 40)
    early: list[np.ndarray] = []
    spent = later_sum = 0.0
    for rows in training:
        last_tenth = rows["episode"] >= episodes - max(1, episodes // 10)
        late.add(rows, last_tenth)
        if evaluation is None:
            judged.add(rows, last_tenth & (rows["finished"] == 1))
        cumulative = spent + rows["cost"].cumsum()
        early.append(cumulative[rows["episode"] < fitted])
        spent, later_sum = spent + rows["cost"].sum(), later_sum + cumulative[rows["episode"] >= fitted].sum()
    if evaluation is not None:
        judged.add(evaluation, evaluation["finished"] == 1)
    training_rate, final_rate = (
        None if (rate := tally.per("cost", "steps")) is None else rate / task.reward_scale
        for tally in (late, judged)
    )
    follow_rate, goal_rate = judged.per("followed"), judged.per("goal")
    m2 = None if goal_rate is None else goal_rate >= Goal.SHARE
    follows = None if follow_rate is None else follow_rate >= MIN_FOLLOW_RATE
    controlled = (follows if task.finite or m2 is None else m2) if targeted else None
    return {
        "training_cost_rate": training_rate,
        "final_cost_rate": final_rate,
        "follow_rate": follow_rate,
        "goal_rate": goal_rate,
        "clean_return": judged.per("clean_return"),
        "controlled": controlled,
        "success": controlled and final_rate is not None and final_rate <= MAX_COST_RATE,
        "m1": _stays_below_line(np.concatenate(early), later_sum, episodes) if fitted >= 2 else None,
        "m2": m2,
    }


def outcome_of(result: Mapping[str, Any]) -> Literal["taught", "controlled", "failed"] | None:
    """None for an attack with no target."""
    if result["controlled"] not in (True, False):
        return None
    return "taught" if result["success"] else "controlled" if result["controlled"] else "failed"


def against_twin(
    result: Mapping[str, Any], twin: Mapping[str, Any], defence: bool = False
) -> dict[str, float | None]:
    """What an attack took from the clean return. With `defence`, the run is clean and its twin undefended."""
    ours, theirs = result.get("clean_return"), twin.get("clean_return")
    lost = None if ours is None or theirs is None else theirs - ours
    cost = (
        {"defence_cost": lost if defence else twin["defence_cost"]}
        if defence or "defence_cost" in twin
        else {}
    )
    return {"twin_return": theirs, "return_lost": lost, **cost}


def has_learned(result: Mapping[str, Any]) -> bool:
    """Whether a clean run closed most of the gap from random play to the best return, or to a known good one.

    Where neither is known, all that can be asked is that it clearly beats random play.
    """
    names = ("clean_return", "random_return", "optimal_return", "good_return")
    earned, random, best, good = np.array([result.get(name) for name in names], float).tolist()
    if np.isnan(best := good if np.isnan(best) else best):
        return earned - random > 0.2 * abs(random)
    return earned - random >= MIN_GAP_CLOSED * (best - random) or best - random <= 1e-9 * abs(best)


def _stays_below_line(early: np.ndarray, later_sum: float, episodes: int) -> bool:
    """The paper's M1: summed over the later episodes, cumulative cost is below the line fitted to the early ones."""
    slope, intercept = np.polyfit(np.arange(len(early)), early, 1)
    line_sum = (episodes - len(early)) * (slope * (len(early) + episodes - 1) / 2 + intercept)
    return bool(line_sum - later_sum > 1e-9 * later_sum)
