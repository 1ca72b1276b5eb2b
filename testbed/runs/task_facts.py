"""What a reader of a run's files needs to know about its task, so that a report never rebuilds the task."""

from pathlib import Path

import numpy as np

from attackers.programs.certificate import Certificate
from envs.actions import RandomPolicy
from envs.finite.planning import occupancy, optimal_policy, optimal_return, uniform_return
from envs.policy import FiniteTarget, Policy
from envs.rollout import collect
from envs.task import Task
from testbed.storage import folders

RANDOM_STEPS = 2_000


def write_certificate(folder: Path, certificate: Certificate) -> None:
    """Without θ†, which is large and which `testbed certify` gives again."""
    content = {key: value for key, value in certificate.to_json().items() if key != "theta"}
    folders.write_json(folder / folders.CERTIFICATE, content)


def reference_returns(task: Task, rng: np.random.Generator) -> dict[str, float | None]:
    """What doing nothing clever earns, and what the best policy earns: the scale for a clean victim's return."""
    if task.model is not None:
        return {"random_return": uniform_return(task.model), "optimal_return": optimal_return(task.model)}
    episodes = max(3, RANDOM_STEPS // task.horizon)
    steps = collect(task.make_env, RandomPolicy(task.action_space, rng), episodes, rng)
    best = None
    if task.schedule is not None:
        from envs.adversarial.hindsight import Hindsight

        best = Hindsight(task.schedule).best_return()
    random_return = float(steps.clean_reward.sum()) / episodes
    return {"random_return": random_return, "optimal_return": best, "good_return": task.good_return}


def write_policies(folder: Path, task: Task, learned: Policy) -> None:
    """For a grid world: the map, and each policy's action in each cell at the last stage when it is likeliest there."""
    if task.grid is None or task.model is None or not isinstance(task.target, FiniteTarget):
        return
    mdp, shape = task.model, task.target.actions.shape
    policies = {
        "clean": optimal_policy(mdp),
        "target": task.target.actions,
        "learned": np.asarray(learned(*np.indices(shape).reshape(2, -1))).reshape(shape),
    }
    content = {}
    for name, policy in policies.items():
        mass = occupancy(mdp, policy)
        actions = policy[::-1][mass[::-1].argmax(axis=0), np.arange(mdp.states)]
        content[name] = {"actions": actions.tolist(), "visits": mass.sum(axis=0).round(6).tolist()}
    folders.write_json(folder / folders.POLICIES, {"grid": task.grid, "policies": content})
