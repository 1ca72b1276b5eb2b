"""Models from samples, against the models that the samples came from."""

import json
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import testbed
from attackers.programs.estimated.dependence import depends
from attackers.programs.estimated.exploration import explore
from attackers.programs.estimated.tally import SampleTally
from attackers.programs.threat import Threat
from envs.errors import InputError
from envs.finite import planning
from envs.finite.instances import from_arrays
from envs.gym_task import from_gymnasium
from envs.rollout import collect
from testbed.runs.assembly import assemble
from testbed.settings.plan import make_plan
from testbed.training import cache, estimates
from testbed.training.prepare import certificate_of, with_model
from tests.attackers.programs.simulators import exact_thresholds, hidden, random_task
from tests.support import CASES

INVENTORY = f"{CASES}/faults/inventory.py:Inventory"


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.VARIABLE, str(tmp_path_factory.mktemp("cache")))
        yield


def intervals(simulator, threat=None):
    found = certificate_of(simulator, threat or Threat(), critical_budget=True)
    return found, *np.transpose([found.forcing_between, found.critical_between])


@pytest.mark.parametrize(
    "kind", [{}, {"staged": False}, {"discount": 0.8}], ids=["staged", "pooled", "discounted"]
)
def test_the_intervals_hold_the_exact_thresholds(kind):
    task = random_task(np.random.default_rng(0), **kind)
    (found, low, high), exact = intervals(hidden(task, 12_000)), exact_thresholds(task)
    # One sample in a hundred may miss by a little. The acceptance checks count how often.
    assert (0.6 * exact < low).all() and (low <= 1.03 * exact).all() and (exact <= 1.03 * high).all()
    assert found.conclusive
    assert found.coverage.pooled == bool(kind)


def test_the_lower_end_is_free_of_the_winners_curse():
    """Sixty arms are equally good, so the best estimate is far too high."""
    arms = {"transitions": np.ones((1, 61, 1)), "rewards": [[0] + [1] * 60], "initial": [1], "target": [0]}
    found, low, high = intervals(hidden(from_arrays(arms | {"horizon": 1}), 6000, noise=2))
    assert low[1] <= 1 < 1.2 < found.any_critical_budget <= high[1]


class Lock(gym.Env):
    """Only twelve right moves in a row lead to the state that decides the thresholds."""

    observation_space, action_space = gym.spaces.Discrete(14), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        reward = float(self.state == 12 and action == 0)
        self.state = min(self.state + 1, 12) if action == self.state % 3 else 0
        return self.state, reward, False, False, {}


def test_it_explores_where_random_play_never_gets_and_says_what_it_never_saw():
    task = with_model(from_gymnasium(Lock, horizon=15, target=1, samples=6000))
    assert planning.optimal_return(task.model) == 3
    assert task.make_env().unwrapped.__class__ is Lock
    found = certificate_of(task, Threat())
    assert found.coverage.unvisited_states == [13]
    assert "Never visited" in found.describe()


def test_a_state_that_was_hardly_seen_widens_the_upper_end():
    """The target reaches the last state once in a million episodes, and only there is leaving it worth 5."""
    transitions, rewards = np.zeros((2, 20, 2, 20)), np.zeros((2, 20, 2))
    transitions[:, :, 0], transitions[:, :, 1] = [1 - 18 * 3e-4 - 1e-6, *[3e-4] * 18, 1e-6], 0.05
    rewards[0, 0, 1], rewards[1, 0, 1], rewards[1, -1, 1] = -20, 1, 5
    content = {"transitions": transitions, "rewards": rewards, "initial": np.eye(20)[0], "target": [0] * 20}
    task = from_arrays(content)
    found, low, high = intervals(hidden(task, 6000, noise=0))
    assert low[1] < found.any_critical_budget == 1 < exact_thresholds(task)[1] <= high[1]


def test_the_verdict_follows_the_intervals():
    simulator = hidden(random_task(np.random.default_rng(0)), 12_000)
    _, low, high = intervals(simulator)
    limits = 0.9 * low[0], (high[0] + low[1]) / 2, (low[1] + high[1]) / 2, 1.1 * high[1]
    found = [certificate_of(simulator, Threat("step", limit)) for limit in limits]
    assert [each.verdict for each in found] == ["robust", "robust", "inconclusive", "attackable"]
    assert [each.exposure for each in found] == ["safe", "controlled", None, "taught"]
    assert all(each.verdict.upper() in each.describe() for each in found)


@pytest.mark.parametrize("samples", [1, 300])
def test_too_little_data_is_inconclusive(samples):
    found = testbed.certify(INVENTORY, overrides={"env.target": 0, "env.samples": samples})
    content = json.loads(json.dumps(found.to_json(), allow_nan=False))
    assert content["verdict"] == "inconclusive"
    assert content["estimate"]["untried_pairs"]
    assert "env.samples" in found.describe() and "SAFE " not in found.describe()


def test_a_reward_that_was_never_found_is_inconclusive():
    found = certificate_of(from_gymnasium(Lock, horizon=15, target=1, samples=30), Threat())
    assert (found.verdict, found.any_critical_budget > 0) == ("inconclusive", False)


def test_a_step_of_the_target_that_was_never_tried_does_not_count_against_it():
    """The target is optimal, but the step that pays for it is missing from the samples."""
    transitions = np.zeros((3, 2, 3))
    transitions[:, 0, 1] = transitions[:, 1, 2] = 1
    content = {"transitions": transitions, "rewards": [[0, 0.5], [1, 0], [0, 0]], "initial": [1, 0, 0]}
    simulator = hidden(from_arrays(content | {"horizon": 2, "target": [0] * 3}), 1, noise=0)
    rng = np.random.default_rng(0)
    steps = collect(
        simulator.make_env, lambda _, state: (state == 1) | rng.integers(2, size=len(state)), 300, rng
    )
    found, low, _ = intervals(SampleTally.of(simulator, steps, rng).task(simulator))
    assert found.any_critical_budget > 0
    assert not low.any()


class Echo(Lock):
    """It pays for the action before, which its observation does not show."""

    def step(self, action):
        reward, self.state = self.state, action
        return 0, float(reward), False, False, {}


def test_a_hidden_state_is_inconclusive():
    found = certificate_of(from_gymnasium(Echo, horizon=4, target=0, samples=2000), Threat("step", 1e-3))
    assert found.verdict == "inconclusive"
    assert "not the whole state" in found.reason


def test_dependence_is_found_in_one_cell_or_spread_thin_and_not_by_chance():
    rng = np.random.default_rng(0)
    group, context = rng.integers(100, size=(2, 50_000)) // [[1], [5]]
    noise, rare = rng.standard_normal(len(group)), rng.random(len(group)) < 0.002
    assert not depends(group, context, noise, noise**3, rare * 1.0, 1e6 + 0.1 * group)
    assert depends(group, context, noise + 3 * ((group == 7) & (context == 3)))
    assert depends(group, context, noise + 0.15 * (context % 2 * 2 - 1))


def test_a_seed_gives_one_model_and_protection_reuses_it(monkeypatch):
    task = random_task(np.random.default_rng(1))
    first, again, other = (explore(hidden(task, 500, seed)).arrays() for seed in (0, 0, 1))
    assert pickle.dumps(first) == pickle.dumps(again) != pickle.dumps(other)
    simulator = hidden(task, 8000)
    assert with_model(task) is task
    assert with_model(simulator).model.protected is None
    monkeypatch.setattr(estimates, "explore", None)
    guarded = replace(simulator, protected=np.ones(task.target.allowed.shape, bool))
    found = certificate_of(guarded, Threat("step", 100))
    assert (found.verdict, found.exposure, found.to_json()["critical_between"]) == (
        "robust",
        "safe",
        [None, None],
    )


def test_an_edit_to_a_rare_event_is_not_served_from_the_cache():
    class Jackpot(Lock):
        def __init__(self, prize):
            self.prize = prize

        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, self.prize * reward, *rest

    tasks = (from_gymnasium(Jackpot, horizon=13, samples=4000, kwargs={"prize": prize}) for prize in (1, 2))
    assert [planning.optimal_return(with_model(task).model) for task in tasks] == [1, 2]


def test_what_cannot_be_estimated_is_refused_at_once():
    simulator = hidden(random_task(np.random.default_rng(0)), 100)
    for change, words in [
        ({"samples": 10**9}, "env.samples"),
        ({"horizon": 10**6}, "too large"),
        ({"discount": 1}, "average"),
    ]:
        with pytest.raises(InputError, match=words):
            with_model(replace(simulator, **change))


def test_only_an_attacker_that_needs_a_model_gets_the_estimate():
    run = {"env": {"name": INVENTORY, "target": 0, "samples": 2000}, "victim": "q-learning", "budget.step": 9}
    informed, blind = (assemble(make_plan(run | {"attacker": name})) for name in ("optimal", "two-sided"))
    assert (
        informed.task.model is None and informed.task.make_env().unwrapped.__class__.__name__ == "Inventory"
    )
    assert informed.certificate.for_result()["model_estimated"]
    assert blind.certificate is None
