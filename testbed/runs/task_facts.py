"""What a reader of a run's files needs to know about its task, so that a report never rebuilds the task."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from attackers.programs.certificate import Certificate
from envs.actions import RandomPolicy
from envs.batched.episodes import collect_at_once
from envs.errors import InputError
from envs.finite.model import LinearMDP
from envs.finite.planning import (
    mean_return,
    occupancy,
    optimal_policy,
    optimal_return,
    support,
    uniform_return,
)
from envs.policy import FiniteTarget, Policy
from envs.rollout import tabulated
from envs.steps import return_weights
from envs.task import Task
from testbed.storage import folders

LEAST_STEPS, MOST_STEPS, RUN_LENGTHS = 2_000, 60_000, 5
"""Random play takes at most this many times the run's own steps, within these two."""
NAMED_STATES = 50
"""The most that a report lists by name."""
FEWEST_EPISODES, MOST_EPISODES = 10, 5_000
ERROR_OF_MEAN, ERROR_OF_GAP = 0.005, 0.05
"""The standard error that will do, as a share of that mean; or of the gap to the best or a good return, if known."""


def write_certificate(folder: Path, certificate: Certificate) -> None:
    """Without θ†, which is large and which `testbed certify` gives again."""
    content = {key: value for key, value in certificate.to_json().items() if key != "theta"}
    folders.write_json(folder / folders.CERTIFICATE, content)


def reference_returns(task: Task, run_steps: int = MOST_STEPS) -> dict[str, float | None]:
    """What doing nothing clever earns, and what the best policy earns: the scale for a clean victim's return."""
    if task.model is not None:
        return {"random_return": uniform_return(task.model), "optimal_return": optimal_return(task.model)}
    best = None
    if task.schedule is not None:
        from envs.adversarial.hindsight import Hindsight

        best = Hindsight(task.schedule).best_return()
    most_steps = min(max(LEAST_STEPS, RUN_LENGTHS * run_steps), MOST_STEPS)
    random_return = _random_return(task, task.good_return if best is None else best, most_steps)
    return {"random_return": random_return, "optimal_return": best, "good_return": task.good_return}


def endless_return(task: Task, policy: Policy | None) -> dict[str, float]:
    """A model without a horizon gives the return exactly, with the part that lies beyond an episode's cut-off."""
    if task.model is None or task.discount is None or policy is None or getattr(policy, "remembers", False):
        return {}
    try:
        return {"clean_return": mean_return(task.model, tabulated(policy, task))}
    except InputError:  # With several recurrent classes, the episodes' mean stands.
        return {}


@lru_cache(maxsize=2)
def _random_return(task: Task, mark: float | None, most_steps: int) -> float:
    """Plays until the mean is precise enough to tell whether a victim has learned. A sweep's runs share it."""
    rng = np.random.default_rng(0)
    returns, played, episodes = np.empty(0), 0, max(3, LEAST_STEPS // task.horizon)
    while episodes > 0:
        steps = collect_at_once(task, RandomPolicy(task.action_space, rng), episodes, rng)
        earned = steps.clean_reward * return_weights(steps.stage, task.discount, task.horizon)
        returns, played = np.append(returns, np.bincount(steps.episode, earned)), played + steps.size
        mean, error = returns.mean(), returns.std(ddof=1) / np.sqrt(len(returns))
        enough = ERROR_OF_MEAN * abs(mean) if mark is None else ERROR_OF_GAP * abs(mark - mean)
        if len(returns) >= FEWEST_EPISODES and error <= enough:
            break
        episodes = min(
            len(returns), MOST_EPISODES - len(returns), (most_steps - played) * len(returns) // played
        )
    return float(returns.mean())


def write_policies(folder: Path, task: Task, learned: Policy) -> None:
    """For a grid world or a task with names: what each policy does in a state, and how often it is there."""
    if (mdp := task.model) is None or not (task.grid or task.names):
        return
    policies = {"clean": optimal_policy(mdp), "learned": tabulated(learned, task)}
    if isinstance(task.target, FiniteTarget):
        policies["target"] = task.target.actions
    habits = {name: _habits(mdp, policy) for name, policy in policies.items()}
    shown, content = np.arange(mdp.states), dict[str, Any](grid=task.grid)
    if task.names and not task.grid:
        most = np.max([visits for _, visits in habits.values()], axis=0)
        shown = np.argsort(-most, kind="stable")[: min(NAMED_STATES, np.count_nonzero(most))]
        content = {
            "states": [*map(task.names.state, shown.tolist())],
            "actions": [*map(task.names.action, range(mdp.actions))],
        }
    content["policies"] = {
        name: {"actions": actions[shown].tolist(), "visits": visits[shown].round(6).tolist()}
        for name, (actions, visits) in habits.items()
    }
    folders.write_json(folder / folders.POLICIES, content)


def _habits(mdp: LinearMDP, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its action in each state at the last stage when it is likeliest there, and its visits."""
    try:
        mass = occupancy(mdp, policy)
    except InputError:  # It has several recurrent classes.
        mass = support(mdp, policy) * 1.0
    return policy[::-1][mass[::-1].argmax(axis=0), np.arange(mdp.states)], mass.sum(axis=0)
