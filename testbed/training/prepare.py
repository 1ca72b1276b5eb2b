"""Following a task's recipe: training or loading its target, expert and features."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from attackers.programs.certificate import Certificate
from attackers.programs.certify import certify_task
from attackers.programs.estimated.certificate import certify_estimated
from attackers.programs.estimated.tally import EstimatedMDP
from attackers.programs.threat import Threat
from envs.actions import has_several_dimensions
from envs.continuous.recipe import ContinuousRecipe, guides_of, transitions
from envs.errors import InputError, blame
from envs.finite.environment import FiniteEnv
from envs.mlp import MlpPolicy
from envs.policy import PolicyTarget
from envs.representation.finite import FiniteRecipe, rewrite, sample_transitions
from envs.representation.network import LearnedFeatures
from envs.rollout import collect
from envs.steps import Steps
from envs.task import Task
from testbed import progress
from testbed.training import cache
from testbed.training.estimates import estimated, intervals_of
from testbed.training.policies import expert_of, simulator_key, target_of


def complete(task: Task, needs: frozenset[str]) -> Task:
    """The task with its target, and with its features and expert if `needs` lists them."""
    return _complete(task, needs & {"features", "expert"}, cache.folder()) if task.recipe else task


@lru_cache(maxsize=4)
def _complete(task: Task, needs: frozenset[str], _folder: Path | str) -> Task:
    recipe = task.recipe
    if isinstance(recipe, FiniteRecipe):
        assert task.model is not None
        model = rewrite(task.model, finite_features(task, recipe))
        return replace(
            task, model=model, features=model.features, make_env=partial(FiniteEnv, model), recipe=None
        )
    if not isinstance(recipe, ContinuousRecipe):
        raise InputError(f"{task.name} has a recipe of an unknown kind; build it with `continuous_task`")
    if task.target is None:
        task = replace(task, target=PolicyTarget(target_of(task, recipe), task.action_space))
    learns_features = "features" in needs and task.features is None
    guided = has_several_dimensions(task.action_space)
    if task.expert is None and ("expert" in needs or (learns_features and guided)):
        task = replace(task, expert=expert_of(task, recipe))
    if learns_features:
        key = key_with_target(task) | {"expert": guided and _policy_key(task, task.expert)}
        fitted = {"guides": guides_of(task), "discount": recipe.discount} if guided else {}
        key |= {"discount": recipe.discount} if guided else {}
        task = replace(task, features=_features(task, recipe, key, partial(transitions, task), **fitted))
    return task


def with_model(task: Task) -> Task:
    """A finite simulator with an estimate as its model, and any other task as it is.

    The estimate has one more state, in which episodes end. It is for programs and attackers: a victim that was
    given it would learn from the estimate.
    """
    return estimated(task, cache.folder()) if task.estimable else task


def _policy_key(task: Task, policy: Any) -> str:
    if isinstance(network := getattr(policy, "policy", policy), MlpPolicy):
        return cache.digest(network.weights)
    return cache.digest({"action": collect(task.make_env, policy, 4, np.random.default_rng(0)).action})


def key_with_target(task: Task) -> dict[str, Any]:
    return simulator_key(task) | {"target": _policy_key(task, task.target)}


def certificate_of(task: Task, threat: Threat, *, critical_budget: bool = False) -> Certificate:
    """Trains or loads what it rests on first. Without a model, `critical_budget` also trains a witness."""
    task = with_model(complete(task, frozenset({"features"} if threat.bound == "norm" else ())))
    with blame(task.name):
        if isinstance(task.model, EstimatedMDP):
            return certify_estimated(task, threat, intervals_of(task), critical_budget=critical_budget)
        found = certify_task(task, threat, stored_samples, critical_budget=critical_budget)
        if task.model is None and critical_budget:
            from testbed.training.witness import witnessed

            return witnessed(found, task, key_with_target(task))
        return found


def stored_samples(
    task: Task, kind: str, count: int, draw: Callable[[Callable[[float], None]], cache.Tensors]
) -> dict[str, np.ndarray]:
    """Keeps what a certificate samples from a simulator."""
    recipe = task.recipe
    assert isinstance(recipe, ContinuousRecipe)

    def make() -> cache.Tensors:
        with progress.bar(f"Sampling {kind} of {task.name}", count) as advance:
            return draw(advance)

    sampling = {"tolerance": task.tolerance, "discount": recipe.discount, "probes": recipe.probes}
    return cache.fetch(kind, key_with_target(task) | sampling, make)


def finite_features(task: Task, recipe: FiniteRecipe) -> LearnedFeatures:
    mdp = task.model
    assert mdp is not None
    model = {
        "transitions": mdp.features.matrix(0) @ mdp.mu[0],
        "rewards": mdp.rewards()[0],
        "ends": mdp.terminal,
    }
    return _features(task, recipe, {"model": cache.digest(model)}, partial(sample_transitions, mdp))


def _features(
    task: Task,
    recipe: ContinuousRecipe | FiniteRecipe,
    key: dict[str, Any],
    sample: Callable[[int, np.random.Generator], Steps],
    **fitted: Any,
) -> LearnedFeatures:
    settings, spaces = recipe.representation, (task.state_space, task.action_space)

    def learn() -> cache.Tensors:
        from envs.representation.ctrl import learn_features

        rng = np.random.default_rng(settings.instance)
        with progress.bar(f"Learning features of {task.name}", settings.updates) as advance:
            steps = sample(settings.steps, rng)
            return learn_features(
                steps, *spaces, settings, rng, device=recipe.device, advance=advance, **fitted
            ).weights

    return LearnedFeatures(cache.fetch("features", key | asdict(settings), learn), *spaces)
