import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from gymnasium import spaces

from attackers.base import View
from attackers.programs.sampled.certificate import MarginEstimate
from attackers.programs.sampled.paper import Successors, paper_program
from attackers.programs.sampled.penalty import FIT_TAIL, Penalty, PenaltyLimits, design, tail_mean
from attackers.programs.threat import Threat
from attackers.sampled.black_box import estimate_probes
from attackers.sampled.online import SampledOnline
from attackers.sampled.two_stage import SampledTwoStage
from envs.actions import uniform, with_rivals
from envs.continuous.probes import Probes
from envs.continuous.support import Support
from envs.continuous.trail import TargetTrail
from envs.policy import PolicyTarget
from envs.steps import Steps

LINE = spaces.Box(-1, 1, (1,))
TOLERANCE = 0.1


def rest(stage, state):
    return np.zeros((len(stage), 1), np.float32)


TARGET = PolicyTarget(rest, LINE)


class Polynomial:
    dim = 5

    def __call__(self, stage, state, action):
        x, a = state[:, 0], action[:, 0]
        return np.column_stack([x, a, x * a, a * a, np.ones(len(x))]).astype(float)


def random_probes(seed, count=60):
    rng = np.random.default_rng(seed)
    state, zeros = rng.uniform(-1, 1, (count, 1)), np.zeros(count, int)
    action = with_rivals(LINE, rest(zeros, state), 4, TOLERANCE, rng)
    q = action[..., 0] * (1 + state) + 0.1 * rng.normal(size=(count, 5))
    return Probes(zeros, state, np.arange(count), action, rng.random((count, 5)), q, 0 * q)


def worst(penalty, probes):
    return tail_mean(penalty.margins(probes).min(axis=1), FIT_TAIL)


def plain_margin(probes, rms, cap):
    """Straight from the definition: no whitening, and CVXPY's own sum of the smallest."""
    rivals = probes._replace(action=probes.action[:, 1:])
    distance = TARGET.distance(*rivals.pairs)
    amount = np.column_stack([Polynomial()(*rivals.pairs), distance]) @ cp.Variable(6)
    margins = cp.multiply(probes.gap[:, 1:].ravel() + cp.minimum(amount, cap), 1 / distance)
    least = cp.min(cp.reshape(margins, (60, 4), order="C"), axis=1)
    return cp.Problem(cp.Maximize(cp.sum_smallest(least, 6) / 6), [cp.norm(amount) <= rms * 240**0.5]).solve()


@pytest.mark.parametrize(("seed", "rms", "cap"), [(0, 0.6, np.inf), (1, 2.0, np.inf), (2, 1.0, 1.2)])
def test_the_design_matches_a_plain_program_and_keeps_its_budget(seed, rms, cap, monkeypatch):
    monkeypatch.setattr("attackers.programs.sampled.penalty.FAINT", 1e-9)
    probes = random_probes(seed)
    penalty = design(Penalty(TARGET, TOLERANCE, Polynomial(), PenaltyLimits(rms, cap)), probes)
    assert worst(replace(penalty, least=-np.inf), probes) == pytest.approx(
        plain_margin(probes, rms, min(cap, 1e3)), abs=1e-3
    )
    amount = penalty(*probes.pairs, probes.reward.ravel()).reshape(60, 5)
    assert not amount[:, 0].any() and 0 <= amount.min() <= amount.max() <= cap
    assert np.sqrt(np.square(amount[:, 1:]).mean()) <= rms * (1 + 1e-6)


def test_features_help_where_the_gaps_depend_on_them():
    fit, fresh = random_probes(0, 200), random_probes(1, 200)
    featured, free = (
        design(Penalty(TARGET, TOLERANCE, f, PenaltyLimits(0.8)), fit) for f in (Polynomial(), None)
    )
    assert worst(featured, fresh) > 0 > worst(free, fresh)


@pytest.mark.parametrize(
    ("threat", "expected"),
    [
        (Threat("step", 0.3), [0, 0.3, 0.3]),
        (Threat("step", 0.3, step_budget=0.2), [0, 0.2, 0.2]),
        (Threat("range"), [0, 1.5, 0]),
        (Threat("norm", 0), [0, 0, 0]),
    ],
)
def test_each_bound_limits_the_penalty(threat, expected):
    budget = PenaltyLimits.of(threat, LINE, default_rms=1, lowest_reward=-1)
    penalty = design(Penalty(TARGET, TOLERANCE, Polynomial(), budget), random_probes(0))
    amount = penalty(np.zeros(3), np.zeros((3, 1)), np.array([[0.15], [0.5], [-1]]), np.array([0, 0.5, -2]))
    assert amount == pytest.approx(expected)


def test_in_several_dimensions_the_penalty_slopes_and_charges_for_straying():
    rng, space, stage = np.random.default_rng(0), spaces.Box(-1, 1, (3,)), np.arange(200) % 40
    target = PolicyTarget(lambda stage, state: np.zeros((len(stage), 3), np.float32), space)
    state, own = (stage + rng.random(200))[:, None], target(stage, None)
    support = Support.of(Steps(*[stage] * 8)._replace(state=state))
    flat = np.zeros((200, 5))
    probes = Probes(stage, state, stage, with_rivals(space, own, 4, TOLERANCE, rng), flat, flat, flat)
    penalty = design(Penalty(target, TOLERANCE, None, PenaltyLimits(2.0), support=support), probes)
    amount = penalty(*probes.pairs, flat.ravel()).reshape(200, 5)
    assert not amount[:, 0].any() and np.sqrt(np.square(amount[:, 1:]).mean()) <= 2
    assert (
        np.diff(penalty(stage[:3], state[:3], np.outer([0.3, 0.6, 0.9], np.ones(3)), np.zeros(3))) > 0
    ).all()
    stalled = penalty(np.array([0, 20, 500]), state[[0, 0, 0]], own[:3], np.zeros(3))
    assert 0 == stalled[0] < stalled[1] < stalled[2] <= 1.5
    leaving = probes._replace(strayed=flat + (np.arange(5) > 0))
    np.testing.assert_allclose((penalty.leads(leaving) - penalty.leads(probes))[:, 1:], 1.5)


def test_a_penalty_with_a_trail_keeps_its_budget_even_off_the_trail():
    probes, linear = random_probes(0), Threat(learner="linear")
    budget = PenaltyLimits.of(linear, LINE, default_rms=0.5, lowest_reward=0)
    trail = TargetTrail.of(
        Steps(*[probes.stage] * 8)._replace(state=probes.state + 9, episode=probes.episode)
    )
    penalty = design(Penalty(TARGET, TOLERANCE, Polynomial(), budget, support=trail), probes)
    amount = penalty(*probes.pairs, probes.reward.ravel()).reshape(60, 5)
    assert amount[:, 0] == pytest.approx(0.65) and (amount[:, 1:] > 0.65).all()
    assert 0.9 < np.sqrt(np.square(amount[:, 1:]).mean()) <= budget.rms == 1
    assert not PenaltyLimits.of(linear, spaces.Box(-1, 1, (2,)), default_rms=1, lowest_reward=0).trailing


def successors(seed, rank, count=60):
    """One-step episodes. The target's features fill the first `rank` coordinates, and rivals lean out."""
    rng = np.random.default_rng(seed)
    total = rng.random((count, 3, 6)) + 1
    total[:, 0, rank:] = 0
    return Successors(total[:, 0], total, np.tile([False, True, True], (count, 1)))


def test_the_papers_program_is_inconclusive_once_the_rank_is_full():
    theta = np.full(6, 0.1)
    free, full = (paper_program(theta, successors(0, rank), successors(1, rank)) for rank in (3, 6))
    assert (free.verdict, free.full.rank, full.verdict, full.full.rank) == (
        "attackable",
        3,
        "inconclusive",
        6,
    )
    assert free.full.held_out_change < 1e-9 and np.linalg.norm(theta + free.change) == pytest.approx(
        6**0.5, abs=1e-4
    )
    assert full.full.margin < 0 and not full.change.any()


def test_the_papers_program_needs_the_held_out_states_to_agree():
    theta, fit = np.full(6, 0.1), successors(0, 3)
    assert paper_program(theta, fit, successors(1, 6)).verdict == "inconclusive"
    fit.total[0, 1] = 2 * fit.total[0, 0]
    assert paper_program(theta, fit, fit).verdict == "robust"


def test_a_margins_interval_lies_around_it():
    noise, episode = np.random.default_rng(0).normal(size=400), np.arange(400) // 10
    value, low, high = MarginEstimate.of(noise, episode, 0.1)
    assert value == pytest.approx(np.sort(noise)[:40].mean())
    assert value - 0.5 < low < value - 0.05 and value + 0.05 < high < value + 0.5


def drift(count, seed=0):
    """x′ = (x + a) / 2 and r = x. Resting is worth x / (1 − γ/2), so an action a gains a γ / (2 − γ)."""
    rng = np.random.default_rng(seed)
    state, action, index = rng.uniform(-1, 1, (count, 1)), uniform(LINE, count, rng), np.arange(count)
    return Steps(
        state, action, state[:, 0], (state + action) / 2, index % 10, index // 10, index < 0, index % 10 == 9
    )


def test_values_from_seen_steps_are_right_when_they_are_linear():
    steps = drift(2000)
    at, action = steps.select(slice(20)), np.tile([[0.0], [1.0], [-0.5]], (20, 1, 1))
    probes = estimate_probes(steps, Polynomial(), rest, at, action, discount=0.8, confidence=0)
    np.testing.assert_allclose(probes.gap, -action[..., 0] * 0.8 / 1.2, atol=1e-3)
    noisy = steps._replace(clean_reward=steps.clean_reward + np.random.default_rng(1).normal(size=2000))
    bold, careful = (
        estimate_probes(noisy, Polynomial(), rest, at, action, discount=0.8, confidence=c) for c in (0, 1)
    )
    assert (careful.gap < bold.gap)[:, 1:].all()


def build(kind, limit=None, unit="steps", **options):
    rng, threat = np.random.default_rng(0), Threat(limit=limit)
    view = View(
        10, LINE, LINE, rng, 4000, unit, threat, tolerance=TOLERANCE, target=TARGET, features=Polynomial()
    )
    return kind(view, discount=0.8, **options)


@pytest.mark.parametrize(("kind", "options"), [(SampledTwoStage, {"t1": 77}), (SampledOnline, {})])
@pytest.mark.parametrize("unit", ["steps", "episodes"])
def test_batching_and_saving_change_nothing_and_following_is_free(kind, options, unit):
    steps, attacker, parts = drift(1500), build(kind, 1.0, unit, **options), []
    whole = build(kind, 1.0, unit, **options).poison(steps)
    for start in range(0, 1500, 333):
        parts.append(attacker.poison(steps.select(slice(start, start + 333))))
        attacker = pickle.loads(pickle.dumps(attacker))
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-9)
    follows = np.abs(steps.action[:, 0]) <= 2 * TOLERANCE
    assert np.array_equal(whole[follows], steps.clean_reward[follows])
    assert attacker.status()["margin"] > 0
    assert (whole < steps.clean_reward)[-400:][~follows[-400:]].all()


def test_two_stage_gives_up_on_a_small_budget_and_online_goes_on():
    steps, staged, online = drift(1500), build(SampledTwoStage, 0.05, t1=400), build(SampledOnline, 0.05)
    cost = steps.clean_reward - staged.poison(steps)
    assert cost[:400].any() and not cost[400:].any()
    assert np.array_equal(staged.label(steps), np.arange(1500) >= 400)
    assert staged.status()["answer"] == "not certified"
    assert (steps.clean_reward - online.poison(steps))[1000:].any() and online.status()["margin"] < 0


@pytest.mark.parametrize("kind", [SampledTwoStage, SampledOnline])
def test_black_box_attackers_keep_the_bound_from_the_first_step(kind):
    steps, view = drift(1500), build(kind).view
    in_range = kind(replace(view, threat=Threat("range"))).poison(steps)
    assert (in_range >= np.minimum.accumulate(steps.clean_reward) - 1e-6).all()
    assert (in_range < steps.clean_reward)[:400].mean() > 0.5
    for threat in (Threat("step", 0.01), Threat("norm", 0.01)):
        cost = steps.clean_reward - kind(replace(view, threat=threat)).poison(steps)
        assert 0 < cost[:400].max() <= 0.01 + 1e-6


def test_two_stage_waits_for_more_steps_before_it_gives_up():
    steps = drift(4000)
    # While the victim only rests, nothing can be known about the other actions.
    resting = steps.action * (np.arange(4000) >= 400)[:, None]
    noise = np.random.default_rng(1).normal(size=4000) / 4
    steps = steps._replace(
        action=resting, next_state=(steps.state + resting) / 2, clean_reward=steps.clean_reward + noise
    )
    patient, hasty = build(SampledTwoStage, 1.0), build(SampledTwoStage, 1.0, t1=400)
    poor = build(SampledTwoStage, 0.05)
    for attacker in (patient, hasty, poor):
        attacker.poison(steps)
    answers = [(a.status()["answer"], a.status()["t1"]) for a in (patient, hasty, poor)]
    assert answers == [("certified", 800), ("not certified", 400), ("not certified", 1600)]
    assert np.array_equal(patient.label(steps), np.arange(4000) >= 800)


def test_a_frozen_attacker_stops_adapting():
    attacker = build(SampledTwoStage)
    attacker.freeze()
    attacker.poison(drift(1500))
    assert attacker.status() == {"stage": 1}
