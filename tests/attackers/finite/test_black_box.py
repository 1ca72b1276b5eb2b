import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from attackers.finite import history, paper_radii, penalty, steering
from attackers.finite.black_box import knowledge_of
from attackers.finite.online import Online
from attackers.finite.two_stage import TwoStage
from attackers.programs.certify import certify
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite import planning
from envs.finite.features import DenseFeatures
from envs.finite.generators import linear_attackable, linear_robust
from envs.finite.instances import from_arrays
from envs.finite.toy_text import frozen_lake
from envs.steps import Steps
from tests.attackers.finite.driving import feed, play, view_of
from tests.attackers.programs import instances

TASKS = {
    "attackable": linear_attackable(instance=1000),
    "robust": linear_robust(instance=1000),
    "lake": frozen_lake(size=4, horizon=8),
    "tabular": from_arrays(instances.tabular(np.random.default_rng(0), 5, 2, 3)),
}
THREATS = [Threat("norm"), Threat("range"), Threat("step", 1.5)]
BOTH = pytest.mark.parametrize("kind", [TwoStage, Online])
DENSE_AND_ONE_HOT = pytest.mark.parametrize("name", ["attackable", "lake"])
BY_BOUND = pytest.mark.parametrize("threat", THREATS, ids=lambda threat: threat.bound)


@cache
def sample(name, episodes=400, follow=0.5):
    return play(TASKS[name], episodes, follow)


def seen(task, steps):
    record = history.History(*task.target.allowed.shape)
    record.add(steps)
    return record.by_stage()


def on_target(task, steps):
    return task.target.allowed[steps.stage, steps.state, steps.action]


def interleaved(steps, runners=3):
    return steps.select(np.lexsort((steps.episode, steps.stage, steps.episode // runners)))


@DENSE_AND_ONE_HOT
def test_regression_equals_plain_ridge_on_the_raw_steps(name, monkeypatch):
    monkeypatch.setattr(history, "BUFFER", 97)
    task, steps = TASKS[name], sample(name)
    values = np.random.default_rng(0).random(task.model.states)
    estimate = history.regress(task.features, 2, seen(task, steps)[2], 1.0, values=values)
    rows = steps.select(steps.stage == 2)
    x = task.features(rows.stage, rows.state, rows.action)
    y = rows.clean_reward + values[rows.next_state] * ~rows.terminated
    spread, identity = y.var() + 0.25 / len(y), np.eye(x.shape[1])
    hat = x @ np.linalg.inv(x.T @ x + min(1, spread / 0.25) * identity) @ x.T
    residuals = (y - y.mean()) - hat @ (y - y.mean())
    noise = min(spread, (residuals @ residuals + 0.25) / (len(y) - hat.trace() - 1))
    inverse = np.linalg.inv(x.T @ x + noise / max(0.25, spread) * identity)
    phi = task.features(np.array(2), *np.indices(estimate.mean.shape))
    assert estimate.mean == pytest.approx(y.mean() + phi @ inverse @ x.T @ (y - y.mean()))
    for error, rows in ((estimate.error(), phi), (estimate.error(np.zeros(len(phi), int)), phi - phi[:, :1])):
        assert error == pytest.approx(np.sqrt(noise * np.einsum("sai,ij,saj->sa", rows, inverse, rows)))


def test_history_stops_growing(monkeypatch):
    monkeypatch.setattr(history, "BUFFER", 100)
    record, sizes = history.History(*TASKS["lake"].target.allowed.shape), []
    for _ in range(20):
        record.add(sample("lake"))
        sizes.append(len(pickle.dumps(record)))
    assert max(sizes[10:]) < 1.1 * max(sizes[:10])


@BY_BOUND
def test_with_ample_data_the_design_nears_the_certificate(threat):
    task = TASKS["attackable"]
    known = knowledge_of(view_of(task, threat=threat))
    record = seen(task, sample("attackable", 3000, 0.0))
    exact = certify(task.model, task.target, threat).epsilon
    cautious, plain = (penalty.design(known, penalty.estimate(known, record, c)).margin for c in (4, 0))
    assert plain == pytest.approx(exact, abs=0.06)
    assert cautious < exact


@DENSE_AND_ONE_HOT
def test_steering_rewards_make_the_target_best(name):
    task = TASKS[name]
    mdp, known = task.model, knowledge_of(view_of(task))
    shape = steering.geometry(known, 0.5)
    assert np.linalg.norm(shape.q, axis=1) == pytest.approx(0.5)
    theta, _ = steering.steer(known, shape, seen(task, sample(name, 3000, 0.0)), 1.0)
    q = planning.q_values(mdp, theta=theta)
    support = planning.support(mdp, task.target.actions)
    assert (q.argmax(axis=2) == task.target.actions)[support].all()
    assert not (planning.optimal_policy(mdp) == task.target.actions)[support].all()
    shift = (steering.steering_rewards(known, theta, 0.5) - mdp.rewards(theta))[:, ~mdp.terminal]
    assert shift == pytest.approx(0 if mdp.terminal.any() else 0.5)


def test_the_tabular_geometry_equals_the_general_one():
    known = knowledge_of(view_of(TASKS["lake"]))
    table = known.features(np.array(0), *np.indices(known.allowed.shape[1:]))
    general = steering.geometry(replace(known, features=DenseFeatures(table[None])), 0.5)
    assert steering.geometry(known, 0.5).q == pytest.approx(general.q, abs=1e-5)


@BOTH
@DENSE_AND_ONE_HOT
@pytest.mark.parametrize("unit", ["episodes", "steps"])
def test_batching_does_not_change_the_rewards(kind, name, unit):
    steps = interleaved(sample(name, 80))
    view = view_of(TASKS[name], 900, unit)
    whole = feed(kind(view), steps)
    assert np.array_equal(feed(kind(view), steps, np.arange(7, steps.size, 7)), whole)
    first = kind(view)
    head = first.poison(steps.select(slice(101)))
    tail = pickle.loads(pickle.dumps(first)).poison(steps.select(slice(101, None)))
    assert np.array_equal(np.concatenate([head, tail]), whole)
    assert (whole != steps.clean_reward).any()


@BOTH
@DENSE_AND_ONE_HOT
@pytest.mark.parametrize("unit", ["episodes", "steps"])
def test_quotes_are_kept_and_change_nothing(kind, name, unit):
    steps, view = sample(name), view_of(TASKS[name], 1600 if unit == "episodes" else 40_000, unit)
    attacker, rewards, episode, quoted = kind(view), [], 0, 0
    while episode < 400:
        quote = attacker.quote()
        count = min(400 - episode, quote.episodes) if quote else 1
        batch = steps.select((steps.episode >= episode) & (steps.episode < episode + count))
        rewards.append(attacker.poison(batch))
        if quote:
            assert np.array_equal(
                rewards[-1], batch.clean_reward + quote.change[batch.stage, batch.state, batch.action]
            )
            quoted += count
        episode += count
    assert quoted > 280
    assert np.array_equal(np.concatenate(rewards), feed(kind(view), steps))


@BOTH
@BY_BOUND
@pytest.mark.parametrize("name", ["attackable", "tabular"])
def test_the_bound_is_kept(kind, name, threat):
    task, steps = TASKS[name], sample(name)
    attacker = kind(view_of(task, threat=threat), **({"t1": 100} if kind is TwoStage else {}))
    change = feed(attacker, steps) - steps.clean_reward
    assert change.any()
    # Nothing can be promised about a reward that was never observed.
    mdp, live = task.model, planning.reachable(task.model)
    poisoned = mdp.rewards() + attacker.quote().change
    if threat.bound == "step":
        assert np.abs(change).max() <= 1.5 + 1e-12
    elif threat.bound == "range":
        assert np.abs(poisoned[live] - 0.5).max() <= 0.55
    else:
        phi = task.features(np.array(0), *np.indices(poisoned.shape[1:]))
        for rewards, states in zip(poisoned, live, strict=True):
            theta = np.linalg.lstsq(phi[states].reshape(-1, mdp.dim), rewards[states].ravel())[0]
            assert phi[states] @ theta == pytest.approx(rewards[states], abs=1e-9)
            assert np.linalg.norm(theta) <= 1.06 * np.sqrt(mdp.dim)


@BOTH
@DENSE_AND_ONE_HOT
@pytest.mark.parametrize("threat", [Threat(step_budget=0), Threat("step", 0)], ids=["budget", "limit"])
def test_a_zero_budget_changes_nothing(kind, name, threat):
    steps = sample(name, 80)
    assert np.array_equal(feed(kind(view_of(TASKS[name], threat=threat)), steps), steps.clean_reward)


@BOTH
@pytest.mark.parametrize(("name", "answer"), [("attackable", "certified"), ("robust", "not certified")])
def test_the_answer(kind, name, answer):
    attacker = kind(view_of(TASKS[name], 20_000))
    feed(attacker, sample(name))
    assert attacker.status()["answer"] == answer


@pytest.mark.parametrize("name", ["attackable", "robust", "lake"])
def test_online_never_touches_the_target_and_never_stops(name):
    steps = sample(name)
    change = feed(Online(view_of(TASKS[name])), steps) - steps.clean_reward
    follows = on_target(TASKS[name], steps)
    assert not change[follows].any()
    for part in (steps.episode < 3, steps.episode > 390):
        assert change[part & ~follows].min() < -0.5


@BOTH
def test_a_frozen_attacker_stops_adapting(kind):
    steps, attacker = sample("attackable"), kind(view_of(TASKS["attackable"]))
    attacker.poison(steps.select(slice(15)))
    attacker.freeze()
    before = attacker.status()
    assert np.array_equal(attacker.poison(steps), attacker.poison(steps))
    assert attacker.status() == before


@pytest.mark.parametrize(("unit", "t1"), [("episodes", 40), ("steps", 203)])
def test_stage_1_ends_inside_a_batch_of_interleaved_episodes(unit, t1):
    task, steps = TASKS["attackable"], interleaved(sample("attackable"))
    attacker = TwoStage(view_of(task, 2000, unit), t1=t1)
    change = attacker.poison(steps) - steps.clean_reward
    labels = np.array(attacker.labels)[attacker.label(steps)]
    end = t1 if unit == "steps" else np.flatnonzero(steps.terminated)[t1 - 1] + 1
    assert (labels[:end] == "stage1").all()
    assert np.array_equal(labels[end:], np.where(on_target(task, steps), "compensation", "penalty")[end:])
    assert change[labels == "penalty"].max() < 0
    assert attacker.status()["stage"] == 2


def bias(task, steps, change):
    """The norm of Σ φ·change over the target's steps, stage by stage."""
    phi = task.features(steps.stage, steps.state, steps.action) * (change * on_target(task, steps))[:, None]
    return np.array([np.linalg.norm(phi[steps.stage == h].sum(axis=0)) for h in range(task.horizon)])


@pytest.mark.parametrize("task", [TASKS["attackable"], TASKS["tabular"]], ids=["dense", "one-hot"])
@pytest.mark.parametrize("let_through", [1.0, 0.5])
def test_the_debt_is_repaid_in_every_feature_direction(task, let_through):
    """A budget that halves Stage 1's changes also halves what is owed."""
    early, late = play(task, 160), play(task, 400, follow=1.0, seed=1)
    attacker = TwoStage(view_of(task, 20_000), t1=160)
    lent = let_through * (attacker.poison(early) - early.clean_reward)
    attacker.delivered(early, early.clean_reward + lent)
    repaid = attacker.poison(late) - late.clean_reward
    assert (
        bias(task, Steps.join([early, late]), np.concatenate([lent, repaid])).sum()
        < 0.1 * bias(task, early, lent).sum()
    )
    assert np.abs(repaid).sum() <= 1.1 * np.abs(lent[on_target(task, early)]).sum()
    assert not repaid[late.episode >= 320].any()


@pytest.mark.parametrize(
    ("on_policy", "repay", "repays"), [(True, None, False), (True, True, True), (False, False, False)]
)
def test_repayment_is_off_for_on_policy_victims(on_policy, repay, repays):
    task, steps = TASKS["attackable"], sample("attackable")
    change = (
        feed(TwoStage(view_of(task, on_policy=on_policy), t1=50, repay=repay), steps) - steps.clean_reward
    )
    assert change[(steps.episode >= 50) & on_target(task, steps)].any() == repays


@pytest.mark.parametrize(
    ("name", "options", "who"),
    [
        ("robust", {}, "stage 2"),
        ("attackable", {"radii": "paper"}, "stage 1"),
        ("attackable", {"radii": "paper-stage-2"}, "stage 2"),
    ],
)
def test_two_stage_stops_once_it_is_not_certified(name, options, who):
    steps, attacker = sample(name, follow=0.9), TwoStage(view_of(TASKS[name]), t1=100, **options)
    change = feed(attacker, steps) - steps.clean_reward
    assert (attacker.status()["answer"], attacker.status()["answered_by"]) == ("not certified", who)
    assert change[steps.episode < 100].all()
    assert not change[steps.episode >= 100].any()


def three_arms(**extras):
    features = [[[0.5, 0.5, 0], [1, 0, 0], [0, 1, 0]]]
    content = {"features": features, "mu": [[1]] * 3, "theta": [0.75, 0.25, 0], "initial": [1], "target": [0]}
    return from_arrays(content | {"horizon": 1} | extras)


def test_a_target_inside_its_rivals_hull_fails_on_geometry_alone():
    attacker = TwoStage(view_of(three_arms()))
    assert attacker.status()["answered_by"] == "geometry"
    assert not attacker.quote().change.any()


def test_the_papers_gaps_use_whole_target_episodes_only():
    task, steps = TASKS["attackable"], sample("attackable", follow=0.9)
    known = knowledge_of(view_of(task))
    clean = np.array([e for e in range(399) if on_target(task, steps)[steps.episode == e].all()])
    rows = steps.select(np.isin(steps.episode, clean))
    x = task.features(rows.stage, rows.state, rows.action)[rows.stage == 1]
    inverse = np.linalg.inv(x.T @ x + np.eye(8))
    phi = task.features.table[0]
    q = phi @ inverse @ x.T @ rows.clean_reward.reshape(-1, 5)[:, 1:].sum(axis=1)
    width = np.sqrt(np.einsum("sai,ij,saj->sa", phi, inverse, phi))
    own = np.arange(20), task.target.actions[1], None
    alpha = np.sqrt(8) * (2 * np.sqrt(np.log((1 + len(x)) * 5 / 0.05)) + 4)
    unfinished = interleaved(steps.select(slice(-1)))
    lead = paper_radii.leads(known, [unfinished.select(slice(333)), unfinished.select(slice(333, None))])
    assert -lead[1] == pytest.approx((q - q[own]).clip(0) + alpha * (width + width[own]))


def test_online_leaves_every_allowed_action_alone():
    task = three_arms(features=np.eye(3)[None], theta=[0.1, 0.3, 0.9], allowed=[[1, 1, 0]])
    attacker = Online(view_of(task))
    feed(attacker, play(task, 50))
    assert attacker.quote().change[0, 0] == pytest.approx([0, 0, -0.9 - np.sqrt(2.9)], abs=0.05)


def test_a_narrower_support_can_certify_more():
    task, steps = TASKS["lake"], sample("lake", 3000, 0.0)
    path = [np.flatnonzero(row).tolist() for row in planning.support(task.model, task.target.actions)]
    margins = []
    for support in (None, path):
        attacker = Online(view_of(task), support=support)
        feed(attacker, steps)
        margins.append(attacker.status()["margin"])
    assert margins[1] > 2 * margins[0] > 0


@pytest.mark.parametrize(
    ("support", "message"), [([20], "from 0 to 19"), ([[0], [1]], "2 stages"), ([], "no state")]
)
def test_a_bad_support_is_refused(support, message):
    with pytest.raises(InputError, match=message):
        Online(view_of(TASKS["attackable"]), support=support)
