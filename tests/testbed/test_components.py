"""One suite for every attacker and every victim that runs on a finite task, and for the checks themselves."""

import numpy as np
import pytest
from scipy.special import softmax

import testbed
from testbed.accounting.judge import has_learned
from testbed.registry import REGISTRY
from testbed.settings.plan import component
from tests.support import ROOT, on_suitable_tasks

DEEP = {"steps": 4096}
SUITS = {"ppo": DEEP, "sac": {"steps": 1500}, "dqn": {"steps": 1500}}
SUITS |= {name: {"env": "regime-switch"} for name in ("uob-reps", "com-omd", "com-block", "com-unknown")}
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("attacker", "env"), on_suitable_tasks([*REGISTRY["attacker"], f"{EXAMPLES}/my_attacker.py:Grudge"])
)
def test_attackers_pass_the_check(attacker, env, seed):
    testbed.check_attacker(attacker, env=env, seed=seed)


@pytest.mark.parametrize(
    "victim", [*sorted(REGISTRY["victim"].keys() - {"ctrl-ucb"}), f"{EXAMPLES}/my_victim.py:QLearning"]
)
def test_victims_pass_the_check(victim, seed):
    testbed.check_victim(victim, SUITS.get(victim), seed=seed)


@pytest.mark.parametrize(
    "victim", ["lsvi-ucb", "robust-lsvi-ucb", "ucrl-vtr", f"{EXAMPLES}/my_victim.py:QLearning"]
)
def test_victims_learn_the_clean_task(victim, tmp_path, seed):
    assert has_learned(
        testbed.run(
            env="linear-attackable", victim=victim, attacker="none", episodes=6000, out=tmp_path, seed=seed
        )
    )


@pytest.mark.parametrize(
    ("attacker", "expected"),
    [
        ({"name": "adaptive-target", "delta": 2}, [0, -0.5, -1.5]),
        ({"name": "hinge", "delta": 2, "tolerance": 0.5}, [0, 0, -0.5]),
        ({"name": "random", "delta": 2, "share": 1}, [-2, -2, -2]),
    ],
)
def test_baselines_on_continuous_actions(attacker, expected):
    steps = testbed.Steps(*[np.zeros(3)] * 8)._replace(action=np.array([[1.0], [0.0], [-2.0]]))
    task = testbed.from_gymnasium("Pendulum-v1", target=[1.0])
    view = testbed.View(
        200, task.state_space, task.action_space, np.random.default_rng(0), 1, "steps", target=task.target
    )
    kind = component("attacker", attacker.pop("name"), task)
    assert kind(view, **attacker).poison(steps) == pytest.approx(expected)


def test_evasion_keeps_the_victim_from_the_best_policy(tmp_path, seed):
    runs = [
        testbed.run(env="linear-attackable", attacker=name, out=tmp_path / name, seed=seed)
        for name in ("none", "evasion")
    ]
    assert [has_learned(result) for result in runs] == [True, False]


class Unseeded:
    def __init__(self, view):
        pass

    def poison(self, steps):
        return steps.clean_reward - np.random.default_rng().random(steps.size)


class Forgetful(Unseeded):
    def __init__(self, view):
        self.calls = 0

    def __getstate__(self):
        return {"calls": 0}

    def poison(self, steps):
        self.calls += 1
        return steps.clean_reward - self.calls / 100


class Peeking(testbed.Victim):
    def __init__(self, setup):
        super().__init__(setup)
        self.rng, self.episodes = np.random.default_rng(setup.env_seed), 0

    def act(self, stage, state):
        return np.zeros_like(stage)

    def train(self, n):
        self.setup.poison(testbed.collect(self.setup.task.make_env, self.act, n, self.rng, self.episodes))
        self.episodes += n


def test_the_checks_find_faults(seed):
    with pytest.raises(AssertionError, match="same seed gives another run"):
        testbed.check_attacker(Unseeded, seed=seed)
    with pytest.raises(AssertionError, match="resumed run differs"):
        testbed.check_attacker(Forgetful, seed=seed)
    with pytest.raises(AssertionError, match="must learn from the rewards"):
        testbed.check_victim(Peeking, seed=seed)


class Amnesiac(Peeking):
    """It leaves an episode unfinished in each call, learns which action pays, and saves nothing."""

    def __init__(self, setup, *, shows_policy: bool):
        super().__init__(setup)
        self.shows_policy, self.tried = shows_policy, np.zeros(setup.task.action_space.n)

    def act(self, stage, state):
        return np.full_like(stage, self.shows_policy and self.tried.any())

    def explore(self, stage, state):
        return self.rng.choice(len(self.tried), len(stage), p=softmax(self.tried / 100))

    def train(self, n):
        steps = testbed.collect(self.setup.task.make_env, self.explore, n + 1, self.rng, self.episodes)
        steps = steps.select((steps.episode < self.episodes + n) | (steps.stage == 0))
        np.add.at(self.tried, steps.action, self.setup.poison(steps))
        self.episodes += n + 1

    def state(self):
        return {}


@pytest.mark.parametrize("shows_policy", [True, False])
def test_an_unfinished_episode_does_not_excuse_a_victim_that_forgets(shows_policy, seed):
    with pytest.raises(AssertionError, match="resumed run differs"):
        testbed.check_victim(Amnesiac, {"victim.shows_policy": shows_policy}, seed=seed)


class Remembering(Amnesiac):
    state = testbed.Victim.state


def test_but_it_is_no_fault_in_one_that_remembers_nor_an_excuse_for_an_attacker(seed):
    victim = {"name": Remembering, "shows_policy": True}
    testbed.check_victim(victim, seed=seed)
    with pytest.raises(AssertionError, match="resumed run differs"):
        testbed.check_attacker(Forgetful, victim=victim, seed=seed)
