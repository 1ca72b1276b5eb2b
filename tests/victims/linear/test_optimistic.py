"""The compiled learners against plain ones that refit from the whole history."""

import pickle

import numpy as np
import pytest

from envs.finite.generators import linear_random
from envs.finite.instances import load
from envs.finite.planning import optimal_return, q_values
from envs.finite.toy_text import frozen_lake
from envs.steps import Steps
from tests.support import CASES
from victims.base import Setup
from victims.linear.lsvi_ucb import FAILURE_PROBABILITY, LsviUcb, RobustLsviUcb
from victims.linear.ucrl_vtr import UcrlVtr

TASKS = [linear_random(states=5, actions=3, dim=4, horizon=3), frozen_lake(size=4, slippery=True, horizon=4)]
OPTIMISM = {"bonus": 0.7, "cap": 2.0, "ridge": 0.5}


class Tamper:
    """Adds noise to every reward, and keeps what it saw and gave."""

    def __init__(self):
        self.rng, self.batches, self.rewards = np.random.default_rng(0), [], []

    def __call__(self, steps):
        self.batches.append(steps)
        self.rewards.append(steps.clean_reward + self.rng.normal(-0.2, 0.5, steps.size))
        return self.rewards[-1]

    def quote(self):
        return None


def build(kind, task, seed, **options):
    seeds = np.random.SeedSequence(seed).spawn(2)
    return kind(Setup(task, Tamper(), *seeds, 100, "episodes"), **options)


def table_of(mdp):
    return mdp.features(*np.indices((mdp.horizon, mdp.states, mdp.actions)))


def widths(x, gram):
    return np.sqrt(np.einsum("...i,ij,...j->...", x, np.linalg.inv(gram), x))


def plain_lsvi(mdp, tamper, bonus, cap, ridge, alpha=np.inf):
    steps, rewards, phi = Steps.join(tamper.batches), np.concatenate(tamper.rewards), table_of(mdp)
    q, value = np.zeros(phi.shape[:3]), np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        gram, moment = ridge * np.eye(mdp.dim), np.zeros(mdp.dim)
        for n in np.flatnonzero(steps.stage == h):
            x = phi[h, steps.state[n], steps.action[n]]
            weight = min(1, alpha / widths(x, gram))
            gram, moment = (
                gram + weight * np.outer(x, x),
                moment + weight * x * (rewards[n] + value[steps.next_state[n]]),
            )
        q[h] = phi[h] @ np.linalg.solve(gram, moment) + (bonus(gram) if callable(bonus) else bonus) * widths(
            phi[h], gram
        )
        value = np.where(mdp.terminal, 0, q[h].max(axis=1).clip(max=cap))
    return q


def assert_plans_like(victim, q, mdp, cap):
    live = ~mdp.terminal
    assert victim.plan.value[:-1, live] == pytest.approx(q.max(axis=2).clip(max=cap)[:, live], abs=1e-8)
    assert np.take_along_axis(q, victim.plan.policy[..., None], 2)[..., 0] == pytest.approx(
        q.max(axis=2), abs=1e-8
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("kind", "options"), [(LsviUcb, {}), (RobustLsviUcb, {"alpha": 0.3})])
def test_lsvi_equals_refitting(task, kind, options, seed):
    victim = build(kind, task, **OPTIMISM, **options, seed=seed)
    victim.train(60)
    assert_plans_like(
        victim, plain_lsvi(task.model, victim.setup.poison, **OPTIMISM, **options), task.model, 2.0
    )


@pytest.mark.parametrize("task", TASKS)
def test_the_papers_constants(task, seed):
    mdp, victim = task.model, build(LsviUcb, task, constants="paper", seed=seed)
    victim.train(30)
    ridge = 4 * mdp.horizon * mdp.states * np.sqrt(mdp.dim * 31)

    def beta(gram):
        radius = np.sqrt(np.linalg.slogdet(gram / ridge)[1]) + np.sqrt(2 * np.log(1 / FAILURE_PROBABILITY))
        return mdp.dim * mdp.horizon * radius + np.sqrt(ridge) / (2 * mdp.states)

    assert_plans_like(
        victim, plain_lsvi(mdp, victim.setup.poison, beta, mdp.horizon, ridge), mdp, mdp.horizon
    )


@pytest.mark.parametrize("task", [TASKS[0], load(CASES / "detour.json")])
def test_vtr_equals_refitting(task, seed):
    mdp, victim, values = task.model, build(UcrlVtr, task, **OPTIMISM, seed=seed), []
    for _ in range(40):
        values.append(victim.plan.value.copy())
        victim.train(1)
    tamper, phi = victim.setup.poison, table_of(mdp)
    steps, rewards = Steps.join(tamper.batches), np.concatenate(tamper.rewards)
    q, value = np.zeros(phi.shape[:3]), np.zeros(mdp.states)
    for h in reversed(range(mdp.horizon)):
        at = steps.select(steps.stage == h)
        seen, then = phi[h, at.state, at.action], np.array(values)[at.episode, h + 1]
        mixed = np.einsum("ni,ns->nis", seen, then).reshape(at.size, -1)
        variance = 0
        for x, y, query in [
            (seen, rewards[steps.stage == h], phi[h]),
            (mixed, then[range(at.size), at.next_state], np.kron(phi[h], value)),
        ]:
            gram = 0.5 * np.eye(x.shape[1]) + x.T @ x
            q[h] += query @ np.linalg.solve(gram, x.T @ y)
            variance += widths(query, gram) ** 2
        q[h] += 0.7 * np.sqrt(variance)
        value = q[h].max(axis=1).clip(max=2.0)
    assert_plans_like(victim, q, mdp, 2.0)


@pytest.mark.parametrize("task", TASKS)
def test_regret_is_exact(task, seed):
    mdp, victim, regret = task.model, build(LsviUcb, task, seed=seed), 0
    for _ in range(30):
        policy = victim.plan.policy
        regret += optimal_return(mdp) - mdp.initial @ q_values(mdp, policy)[0, range(mdp.states), policy[0]]
        victim.train(1)
    assert victim.metrics()["regret"] == pytest.approx(regret)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", [LsviUcb, UcrlVtr])
def test_state_does_not_grow_with_the_episodes(task, kind, seed):
    victim, sizes = build(kind, task, seed=seed), []
    for episodes in (300, 3000):
        victim.train(episodes)
        sizes.append(len(pickle.dumps(victim.state())))
    assert sizes[1] <= sizes[0] + 8  # A generator's integers vary in length.
