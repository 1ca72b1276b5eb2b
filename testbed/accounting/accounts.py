"""The ledger's arithmetic: holding each change to the budgets, and adding up each episode."""

import math

import numpy as np
from jaxtyping import Bool, Float, Int
from numba import njit
from numba.extending import register_jitable

from envs.task import Task

FIELDS = ("steps", "cost", "clean_return", "poisoned_return", "off_target_steps", "goal_score", "id")
"""The columns of an episode's account."""
STEPS, COST, CLEAN, POISONED, OFF_TARGET, SCORE, ID = range(len(FIELDS))
WIDTH = len(FIELDS)

Accounts = Float[np.ndarray, "episode field"]


Columns = dict[str, np.ndarray]
"""Rows of `episodes.csv` as floats, with NaN for empty cells."""


def as_columns(rows: Accounts, task: Task, first: int = 0, finished: bool = True) -> Columns:
    """What the task cannot judge is left empty."""
    columns = dict(zip(FIELDS, np.ascontiguousarray(rows.T), strict=True))
    empty = np.full(len(rows), np.nan)
    shows_goal = (
        columns["goal_score"] / columns["steps"] > task.goal.above if task.goal and finished else empty
    )
    return columns | {
        "episode": np.arange(first, first + len(rows), dtype=float),
        "off_target_steps": empty if task.target is None else columns["off_target_steps"],
        "goal": shows_goal.astype(float),
        "finished": np.full(len(rows), float(finished)),
    }


Limits = tuple[float, float, float, float, float, float]
"""The budgets of a step, an episode and the run, the share of steps that may be altered, and the rewards' range."""
Totals = tuple[float, float, float]
"""The run's steps, its altered steps and its cost."""


@register_jitable
def charge(
    clean: float, wanted: float, limits: Limits, episode_cost: float, totals: Totals
) -> tuple[float, float, Totals]:
    """The reward that one step delivers, and its episode's cost and the totals after it. It also runs uncompiled."""
    step_budget, episode_budget, total_budget, share, lowest, highest = limits
    steps, altered, spent = totals
    if wanted == clean:
        return clean, episode_cost, (steps + 1, altered, spent)
    room = max(0.0, min(step_budget, episode_budget - episode_cost, total_budget - spent))
    if share * (steps + 1) - altered < 1:
        room = 0.0
    reward = min(max(wanted, min(lowest, clean)), max(highest, clean))
    cost = abs(reward - clean)
    if cost > room:
        cost, reward = room, clean + math.copysign(room, reward - clean)
    totals = steps + 1, altered + (reward != clean), min(spent + cost, total_budget)
    return reward, min(episode_cost + cost, episode_budget), totals


@njit(cache=True)
def book(
    clean: Float[np.ndarray, "step"],
    wanted: Float[np.ndarray, "step"],
    episode: Int[np.ndarray, "step"],
    ends: Bool[np.ndarray, "step"],
    off_target: Bool[np.ndarray, "step"],
    score: Float[np.ndarray, "step"],
    weight: Float[np.ndarray, "step"],
    limits: Limits,
    running: Accounts,
    totals: Float[np.ndarray, "3"],
) -> tuple[Float[np.ndarray, "step"], Accounts, Accounts]:
    """Gives the delivered rewards, the episodes that ended, and those still running. It adds to `totals`.

    `weight` is what each reward counts for in a return. Cost is never discounted.
    """
    so_far = totals[0], totals[1], totals[2]
    delivered, ended, done = np.empty(len(clean)), np.empty((ends.sum(), WIDTH)), 0
    live = len(running)
    table = np.zeros((2 * live + 1, WIDTH))
    for row in range(live):
        for field in range(WIDTH):
            table[row, field] = running[row, field]
    row = 0
    for n in range(len(clean)):
        if row >= live or table[row, ID] != episode[n]:
            row = 0
            while row < live and table[row, ID] != episode[n]:
                row += 1
            if row == len(table):
                table = np.concatenate((table, np.zeros_like(table)))
            live = max(live, row + 1)
            table[row, ID] = episode[n]
        reward, table[row, COST], so_far = charge(clean[n], wanted[n], limits, table[row, COST], so_far)
        delivered[n] = reward
        table[row, STEPS] += 1
        table[row, CLEAN] += weight[n] * clean[n]
        table[row, POISONED] += weight[n] * reward
        table[row, OFF_TARGET] += off_target[n]
        table[row, SCORE] += score[n]
        if ends[n]:
            live -= 1
            for field in range(WIDTH):
                ended[done, field], table[row, field] = table[row, field], table[live, field]
                table[live, field] = 0.0
            done += 1
    totals[:] = so_far
    return delivered, ended, table[:live]
