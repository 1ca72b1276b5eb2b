"""Saving a run's policy and the episodes for its clips, and rebuilding a victim whose policy has no form of its own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from envs.actions import RandomPolicy
from envs.adapter.trial import described
from envs.errors import InputError, blame
from envs.policy import Policy
from envs.rollout import collect
from envs.task import Task, needs_of
from testbed.runs.assembly import Seeds
from testbed.runs.behaviour import clips
from testbed.settings import yaml_files
from testbed.settings.keys import without_attack
from testbed.settings.plan import Plan, make_plan
from testbed.storage import folders, policies
from testbed.training.prepare import complete
from victims import attributes
from victims.base import Setup, Victim

SAMPLE = 64
"""States on which a rebuilt victim must act as it did at the end of its run."""

logger = logging.getLogger(__name__)


def keep(folder: Path, plan: Plan, task: Task, policy: Policy, seconds: float) -> None:
    """Called once the run has been judged. Nothing that fails here costs it its result, except a full disk."""
    with _or_warn(f"{folder} has no saved policy"):
        owner = getattr(policy, "__self__", None)
        if not policies.save_policy(folder, task, policy) and isinstance(owner, Victim):
            _save_numbers(folder, plan, owner)
    with _or_warn(f"{folder} has no clips"):
        if clips.note_episodes(folder, task, policy) and clips.films_itself(plan.config.env.name, seconds):
            clips.film(folder, task)


@contextmanager
def _or_warn(loss: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if folders.is_full(error):
            raise
        logger.warning("%s: %s", loss, described(error))


def _save_numbers(folder: Path, plan: Plan, victim: Victim) -> None:
    task, rng = victim.setup.task, np.random.default_rng(0)
    steps = collect(task.make_env, RandomPolicy(task.action_space, rng), 2, rng)
    steps = steps.select(rng.permutation(steps.size)[:SAMPLE])
    sample = {"/stage": steps.stage, "/state": steps.state, "/action": victim.act(steps.stage, steps.state)}
    policies.write(folder, task, "victim", attributes.numbers_of(victim) | sample)
    folders.write_whole(
        folder / policies.POLICY / folders.CONFIG, yaml_files.dump(without_attack(plan.settings))
    )


def rebuilt_policy(stored: policies.PolicyFile) -> Policy:
    """The `act` of a new victim of the run's settings, which is given the numbers that the trained one held."""
    config, numbers = stored.folder / folders.CONFIG, dict(stored.arrays)
    with blame(config):
        plan = make_plan(yaml_files.read(config))
    task, seeds = complete(plan.task, needs_of(plan.victim)), Seeds.of(plan.config.seed)
    setup = Setup(task, lambda steps: steps.clean_reward, seeds.env, seeds.victim, plan.length, plan.unit)
    victim = plan.victim(setup, **plan.config.victim.options)
    attributes.fill_in(victim, numbers)
    if not np.allclose(victim.act(numbers["/stage"], numbers["/state"]), numbers["/action"], 1e-4, 1e-4):
        raise InputError(
            f"victim {plan.config.victim.name}, rebuilt from {stored.folder}, does not act as it did. Its code has "
            "changed, or its policy is not in its attributes' numbers and needs a final_policy() method"
        )
    return victim.act
