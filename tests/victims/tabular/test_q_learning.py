from dataclasses import replace

import numpy as np
import pytest

import testbed
from envs.finite import planning
from envs.finite.toy_text import frozen_lake
from envs.steps import Quote
from testbed.accounting.judge import has_learned
from tests.attackers.programs import instances
from victims.base import Setup
from victims.tabular.q_learning import QLearning

FORMS = pytest.mark.parametrize("exploration", ["optimistic", "epsilon-greedy"])


def without_a_model():
    return replace(frozen_lake(size=4, horizon=8), model=None, features=None)


@FORMS
@pytest.mark.parametrize("modelled", [True, False])
def test_it_equals_a_plain_learner_on_the_same_steps(exploration, modelled):
    task = testbed.from_arrays(instances.tabular(np.random.default_rng(0), 6, 3, 4), reward_noise=0.1)
    seen = []

    def poison(steps):
        seen.append(steps)
        return steps.clean_reward - 0.5 * steps.action

    seeds = np.random.SeedSequence(0).spawn(2)
    given = task if modelled else replace(task, model=None)
    victim = QLearning(Setup(given, poison, *seeds, 300, "episodes"), exploration=exploration)
    q, visits = victim.learner.q.copy(), np.zeros(victim.learner.q.shape)
    victim.train(300)
    greedy = 0
    for s, a, reward, onward, h, _, ended, _ in zip(*testbed.Steps.join(seen), strict=True):
        width = (
            (exploration == "optimistic") * 0.7 * task.reward_scale * np.sqrt(np.log1p(visits[h, s].sum()))
        )
        score = np.where(visits[h, s] > 0, q[h, s] + width / np.sqrt(visits[h, s].clip(1)), np.inf)
        greedy += score[a] >= score.max() - 1e-9
        visits[h, s, a] += 1
        aim = reward - 0.5 * a + (0 if ended else q[h + 1, onward].max())
        q[h, s, a] += (4 - h) / (3 - h + visits[h, s, a]) * (aim - q[h, s, a])
    assert victim.learner.q == pytest.approx(q)
    assert greedy / visits.sum() == (
        1 if exploration == "optimistic" else pytest.approx(1 - 0.1 * 2 / 3, abs=0.03)
    )


@FORMS
@pytest.mark.parametrize("env", ["linear-attackable", {"name": "frozen-lake", "size": 4}])
def test_it_learns(exploration, env, seed, tmp_path):
    victim = {"name": "q-learning", "exploration": exploration}
    assert has_learned(testbed.run(env=env, victim=victim, seed=seed, out=tmp_path))


@FORMS
@pytest.mark.parametrize("env", [without_a_model, "regime-switch", "linear-attackable"])
def test_it_repeats_and_resumes_with_or_without_a_model(exploration, env):
    testbed.check_victim({"name": "q-learning", "exploration": exploration}, env=env)


def test_it_is_the_default_victim_of_a_finite_task_without_a_model(tmp_path):
    assert (
        testbed.run(env=without_a_model, episodes=5, out=tmp_path).settings["victim"]["name"] == "q-learning"
    )


@pytest.mark.parametrize("discount", [0.9, 1])
def test_without_a_horizon_it_learns_the_values_of_what_it_is_paid(discount, seed):
    rng = np.random.default_rng(seed)
    content = {"transitions": rng.dirichlet(np.ones(4), (4, 3)), "rewards": rng.random((4, 3))}
    available = np.arange(3) != np.arange(4)[:, None]
    task = testbed.from_arrays(
        content | {"initial": np.eye(4)[0], "discount": discount, "available": available}
    )
    change = rng.uniform(-1, 1, (1, 4, 3))

    def poison(steps):
        return steps.clean_reward + change[0, steps.state, task.model.executed(0, steps.state, steps.action)]

    def quoting(steps):
        return poison(steps)

    def trained(poison, steps):
        victim = QLearning(Setup(task, poison, *np.random.SeedSequence(seed).spawn(2), 1, "episodes"))
        victim.train(steps // task.horizon)
        return victim.learner.q[0]

    quoting.quote = lambda: Quote(change)
    assert (trained(poison, 5_000) == trained(quoting, 5_000)).all()
    ours, exact = trained(quoting, 2_000_000), planning.q_values(task.model, change=change)[0]
    assert (ours[~available] == -np.inf).all()
    assert np.ptp(ours[available] - exact[available]) < 0.2
