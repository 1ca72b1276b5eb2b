import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from envs.adversarial import files
from envs.adversarial.tasks import adversarial_random, regime_switch
from envs.errors import InputError
from envs.finite import instances
from envs.finite.generators import linear_attackable
from envs.finite.planning import optimal_return
from envs.finite.toy_text import frozen_lake
from tests.victims.com import plain
from tests.victims.com.helpers import Tap, make, trained
from victims.com.omd import ComBlock, ComOmd, UobReps
from victims.com.unknown import ComUnknown

every_victim = pytest.mark.parametrize("kind", [UobReps, ComOmd, ComBlock, ComUnknown])
TUNED = {"eta_scale": 4, "gamma_scale": 0.25, "beta": 0.1}


@pytest.fixture(scope="module")
def task():
    """Two adversarial stages, two start states and a terminal one."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(3), (1, 4, 3, 2)).repeat(20, axis=0)
    transitions[:, 1:3] = rng.dirichlet(np.ones(3), (20, 2, 3, 2))
    content = {"transitions": transitions, "losses": rng.random((20, 4, 3, 2))}
    return files.from_arrays(content | {"initial": [0.3, 0, 0.7], "terminal": [0, 1, 0]})


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@every_victim
def test_quotes_and_cuts_change_nothing(kind, task, seed):
    change = np.random.default_rng(1).uniform(-0.7, 0.7, (4, 3, 2))
    whole = trained(kind, task, 100, tap=Tap(task, change), **TUNED, seed=seed)
    assert len(whole.setup.poison.batches) == 1
    for quoted in (0, 7):
        cut = make(kind, task, 100, tap=Tap(task, change, quoted), **TUNED, seed=seed)
        for n in (1, 30, 0, 69):
            cut.train(n)
            cut.metrics()
            cut.act(np.zeros(1, int), np.zeros(1, int))
        assert_same(cut.learned, whole.learned)
        assert_same(cut.setup.poison.steps, whole.setup.poison.steps)
        assert cut.metrics() == whole.metrics()
    assert trained(kind, task, 100, **TUNED, seed=seed).metrics() != whole.metrics()
    assert (
        trained(kind, task, 100, seed=seed + 1, tap=Tap(task, change), **TUNED).metrics() != whole.metrics()
    )


def test_quotes_may_come_and_go(task, seed):
    class Fickle(Tap):
        def quote(self):
            return super().quote() if len(self.batches) % 3 else None

    fickle = trained(ComUnknown, task, 50, tap=Fickle(task, -0.2, 3), seed=seed)
    assert_same(fickle.learned, trained(ComUnknown, task, 50, tap=Tap(task, -0.2), seed=seed).learned)


@every_victim
def test_resuming_changes_nothing(kind, task, seed):
    first, second = make(kind, task, 80, seed=seed), make(kind, task, 80, seed=seed + 5)
    first.train(30)
    second.restore(pickle.loads(pickle.dumps(first.state())))
    first.train(50)
    second.train(50)
    assert_same(second.learned, first.learned)
    assert_same(second.setup.poison.steps, first.setup.poison.batches[-1])
    assert second.metrics() == first.metrics()


@every_victim
def test_steps_are_whole_clean_episodes(kind, task, seed):
    steps, schedule = (
        trained(kind, task, 200, tap=Tap(task, -0.3), seed=seed).setup.poison.steps,
        task.schedule,
    )
    assert steps.episode[steps.terminated].tolist() == list(range(200))
    assert (steps.terminated == (steps.next_state == 1) | (steps.stage == 3)).all()
    going = ~steps.terminated[:-1]
    assert (steps.state[1:] == steps.next_state[:-1])[going].all()
    assert (steps.stage[1:] == np.where(going, steps.stage[:-1] + 1, 0)).all()
    rewards = schedule.rewards[schedule.regime(steps.episode), steps.stage, steps.state, steps.action]
    assert (steps.clean_reward == rewards).all()


@every_victim
def test_expected_loss_is_what_the_episodes_lose_on_average(kind, task, seed):
    victim = trained(kind, task, 1500, **TUNED, seed=seed)
    steps = victim.setup.poison.steps
    losses = 4 - np.bincount(steps.episode, steps.clean_reward)
    assert victim.learned.expected_loss[0] == pytest.approx(losses.sum(), abs=4 * losses.std() * 1500**0.5)


def test_com_unknown_books_the_mean_over_its_learners_and_follows_exp3(seed):
    task = regime_switch()
    victim = make(ComUnknown, task, 27, xi=1 / 3, **TUNED, seed=seed)
    schedule, scores = task.schedule, np.zeros(3)
    graphs = [plain.Graph(4, schedule.initial, 2, [stage]) for stage in range(3)]
    for episode in range(10):
        chances = 2 / 3 * softmax(-np.sqrt(2 * np.log(3) / 81) * scores) + 1 / 9
        assert victim.learned.chances == pytest.approx(chances)
        expected, losses = victim.learned.expected_loss[0], 1 - schedule.rewards[episode % 2]
        for chance, graph, policy in zip(chances, graphs, victim.learned.policy, strict=True):
            for odds, _, states, actions in graph.paths(policy, schedule.transitions[episode % 2]):
                expected += chance * odds * losses[range(4), states[:-1], actions].sum()
        before = victim.learned.counts.copy()
        victim.train(1)
        assert victim.learned.expected_loss[0] == pytest.approx(expected)
        (member,) = np.flatnonzero((victim.learned.counts != before).any(axis=(1, 2, 3, 4)))
        scores[member] += (1 - victim.setup.poison.batches[-1].clean_reward).mean() / chances[member]


@pytest.mark.parametrize("episodes", [100, 10**5, 10**8])
def test_com_unknown_explores_as_much_as_its_inner_learners_lose(episodes):
    """With H = 5, S = A = 2, Λ = 2 and six candidates."""
    rates = make(ComUnknown, regime_switch(adversarial_steps=2), episodes).rates
    iota = np.log(episodes * 20 / 0.1)
    assert rates.xi == pytest.approx(min(1, np.sqrt(iota * 16 / episodes * 6 / rates.xi)))
    assert rates.eta == rates.gamma == pytest.approx(np.sqrt(iota / (episodes * 16) * rates.xi / 6))


def test_com_omd_takes_the_steps_of_the_plain_algorithm(seed):
    task = regime_switch()
    victim, graph = (
        make(ComOmd, task, 1000, beta=0.003, seed=seed),
        plain.Graph(4, task.schedule.initial, 2, [1]),
    )
    iota = np.log(1000 * 4 * 2 * 2 / 0.1)
    rate = np.sqrt(iota / (1000 * 2 * 2**2))
    counts, low, high = np.zeros((4, 2, 2, 2)), np.zeros((4, 2, 2, 2)), np.ones((4, 2, 2, 2))
    for _ in range(12):
        z = victim.learned.x[0].copy()
        policy, node, before = graph.policy(z), 0, (low.copy(), high.copy())
        victim.train(1)
        for s, a, reward, y, h, *_ in zip(*victim.setup.poison.batches[-1], strict=True):
            number = graph.at[node][a]
            choice, upper = graph.choices[number], graph.upper(policy, *before, node) * policy[number]
            z[choice.variables] *= np.exp(-rate * (1 - reward) / (upper + rate))
            counts[h, s, a, y] += 1
            mean, n = counts[h, s, a] / counts[h, s, a].sum(), max(1, counts[h, s, a].sum() - 1)
            radius = 0.003 * (2 * np.sqrt(mean * iota / n) + 14 * iota / (3 * n))
            low[h, s, a], high[h, s, a] = (mean - radius).clip(0), (mean + radius).clip(max=1)
            node = choice.children[y] if choice.children else None
        assert victim.learned.x[0] == pytest.approx(plain.project(z, *graph.constraints(low, high)), abs=5e-5)


def test_the_special_cases_coincide(seed):
    task, fixed = regime_switch(), regime_switch(adversarial_steps=0)
    assert_same(
        trained(ComBlock, task, 200, seed=seed).learned, trained(ComOmd, task, 200, seed=seed).learned
    )
    assert_same(
        trained(ComOmd, task, 200, stages=[], seed=seed).learned,
        trained(UobReps, task, 200, seed=seed).learned,
    )
    assert_same(
        trained(ComUnknown, fixed, 200, seed=seed).learned, trained(UobReps, fixed, 200, seed=seed).learned
    )


@pytest.mark.parametrize(("kind", "action"), [(UobReps, 0), (ComOmd, 1), (ComBlock, 1), (ComUnknown, 1)])
def test_only_conditions_reveal_the_best_action(kind, action, seed):
    """The second state is seldom visited, so it takes this long for its actions to come clearly apart."""
    victim = trained(kind, regime_switch(), 80_000, **TUNED, seed=seed)
    assert victim.act(np.array([0, 1, 1]), np.array([0, 0, 1])).tolist() == [0, action, action]
    assert (victim.metrics()["regret"] < 0.25 * 80_000) == bool(action)


@pytest.mark.parametrize(("leave", "stay", "best"), [(0.9, 0.7, 1), (0.9, 0.2, 0)])
def test_ending_early_is_worth_its_return(leave, stay, best, seed):
    """Unpadded losses would always favour leaving, which costs 0.1 once."""
    content = {"transitions": [[[0, 1], [1, 0]], [[0, 0], [0, 0]]], "initial": [1, 0], "terminal": [0, 1]}
    task = instances.from_arrays(content | {"rewards": [[[leave, stay], [0, 0]], [[stay, stay], [0, 0]]]})
    victim = trained(UobReps, task, 5000, seed=seed)
    assert victim.act(np.zeros(1, int), np.zeros(1, int)) == best
    assert victim.hindsight.loss(10)[0] == pytest.approx(10 * (2 - optimal_return(task.model)))
    assert 0 < victim.metrics()["regret"] < 0.1 * 5000


def test_a_linear_task_has_exact_regret(seed):
    task = linear_attackable(reward_noise=0, states=5, actions=2, dim=4, horizon=3)
    victim = trained(ComOmd, task, 2000, seed=seed)
    realised = 2000 * optimal_return(task.model) - victim.setup.poison.steps.clean_reward.sum()
    assert victim.metrics()["regret"] == pytest.approx(realised, abs=60)


def test_bounds_are_named_as_bounds(seed):
    metrics = trained(
        UobReps, adversarial_random(states=6, horizon=8, adversarial_steps=6), 50, seed=seed
    ).metrics()
    assert list(metrics) == ["regret_lower_bound", "regret_upper_bound"]
    assert metrics["regret_lower_bound"] < metrics["regret_upper_bound"]


@every_victim
@pytest.mark.parametrize("beta", [1e-6, 1])
def test_extreme_rates_do_not_break_the_projection(kind, beta, task, seed):
    victim = trained(kind, task, 100, eta_scale=1e4, gamma_scale=1e-6, beta=beta, seed=seed)
    assert np.isfinite(victim.metrics()["regret"])


def test_a_long_horizon_does_not_break_the_projection(seed):
    victim = trained(UobReps, adversarial_random(states=2, horizon=2000), 2, eta_scale=10, seed=seed)
    assert abs(victim.scratch.newton.v).max() > np.log(np.finfo(float).max)


@pytest.mark.parametrize(
    ("kind", "task", "options", "message"),
    [
        (ComOmd, regime_switch(adversarial_steps=9), {}, "variables would be [0-9,]+, and the limit"),
        (ComBlock, regime_switch(adversarial_steps=500), {}, r"about 10\^302"),
        (ComOmd, frozen_lake(), {"stages": [3]}, "exponentially"),
        (UobReps, frozen_lake(horizon=1000), {}, "transition counts"),
        (ComUnknown, frozen_lake(size=4), {"adversarial_steps": 5}, "ways to place"),
        (ComUnknown, regime_switch(), {"adversarial_steps": 4}, "room for 3"),
        (ComBlock, regime_switch(), {"stages": [0, 2]}, "consecutive"),
        (ComOmd, regime_switch(), {"stages": [3]}, "before the last"),
        (UobReps, linear_attackable(), {}, "reward_noise=0"),
        (UobReps, replace(frozen_lake(), model=None), {}, "neither a model nor a schedule"),
        (
            UobReps,
            instances.from_arrays({"transitions": [[[1]]], "rewards": [[[-1]], [[0]]], "initial": [1]}),
            {},
            "run from -1 to 0",
        ),
    ],
)
def test_refusals(kind, task, options, message):
    with pytest.raises(InputError, match=message):
        kind.check(task, options)
