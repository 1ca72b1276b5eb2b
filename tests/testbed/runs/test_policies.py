"""Policies out of runs, and into them as targets."""

import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import testbed
from testbed import InputError
from testbed.runs.experiment import Experiment
from tests.support import ROOT, files_of
from tests.testbed.runs.repeating import assert_repeats
from victims.tabular.q_learning import QLearning

LAKE = {"name": "frozen-lake", "size": 4, "horizon": 8}
POLE = {"name": "CartPole-v1", "target": 0, "horizon": 30}


def run(out, **settings):
    return testbed.run(out=out, show_progress=False, **{"attacker": "none", "episodes": 200} | settings)


@pytest.mark.parametrize(
    ("env", "victim"),
    [
        *(("linear-attackable", name) for name in ("lsvi-ucb", "ucrl-vtr", "q-learning")),
        ("linear-attackable", f"{ROOT}/examples/my_victim.py:QLearning"),
        ("regime-switch", "uob-reps"),
    ],
)
def test_a_table_holds_the_victims_action_in_every_state(env, victim, tmp_path, seed, monkeypatch):
    finish, acted = Experiment.finish, []

    def finish_and_ask(experiment):
        cells = np.indices((experiment.task.horizon, experiment.task.state_space.n)).reshape(2, -1)
        acted.extend((*cells, experiment.victim.act(*cells)))
        return finish(experiment)

    monkeypatch.setattr(Experiment, "finish", finish_and_ask)
    monkeypatch.setattr("envs.rollout.BATCH", 7)
    run(tmp_path, env=env, victim=victim, seed=seed)
    stage, state, action = acted
    assert np.array_equal(testbed.load_policy(tmp_path)(stage, state), action)
    assert [file.name for file in (tmp_path / "policy").iterdir()] == ["policy.safetensors"]


class Leaning(testbed.Victim):
    """A linear policy that is a few levels down in its attributes, and drifts at random."""

    def __init__(self, setup):
        super().__init__(setup)
        self.rng, self.episodes = np.random.default_rng(setup.seed), 0
        self.parts = {"layers": [(np.zeros(4), "linear")], "bias": 0.0, "owner": self}

    def act(self, stage, state):
        return (state @ self.parts["layers"][0][0] + self.parts["bias"] > 0).astype(int)

    def train(self, n):
        for _ in range(n):
            self.setup.poison(testbed.collect(self.setup.task.make_env, self.act, 1, self.rng, self.episodes))
            self.parts["layers"][0][0][2:] += self.rng.random(2)
            self.parts["bias"] += self.rng.random() / 100
            self.episodes += 1


def test_an_own_victim_on_continuous_states_is_rebuilt_from_its_numbers(tmp_path, seed, monkeypatch):
    result = run(tmp_path, env=POLE, victim=Leaning, episodes=5, evaluation_episodes=5, seed=seed)
    assert result["policy_distance"] > 0  # A new one always pushes left, as the target does.
    assert_repeats(tmp_path)
    monkeypatch.setattr(Leaning, "act", lambda self, stage, state: np.zeros_like(stage))
    with pytest.raises(InputError, match="does not act as it did"):
        testbed.load_policy(tmp_path)


class Partial(QLearning):
    def act(self, stage, state):
        if (stage + state).max() > 20:
            raise KeyError("never been here")
        return super().act(stage, state)


def test_a_policy_that_cannot_be_saved_does_not_cost_the_result(tmp_path, seed, caplog):
    env = {"name": "FrozenLake-v1", "horizon": 8, "target": 0}
    assert run(tmp_path, env=env, victim=Partial, seed=seed)["episodes"] == 200
    assert "has no saved policy: KeyError: 'never been here'" in caplog.text
    with pytest.raises(InputError, match="has no saved policy"):
        testbed.load_policy(tmp_path)


def test_a_subclass_that_acts_otherwise_does_not_inherit_its_parents_saved_form():
    class Parent(Leaning):
        def final_policy(self):
            return "the parent's"

    class Child(Parent):
        def act(self, stage, state):
            return stage

    child = Child.__new__(Child)
    assert (type("Heir", (Parent,), {}).final_policy(child), child.final_policy()) == (
        "the parent's",
        child.act,
    )


@pytest.fixture(scope="module")
def teachers(tmp_path_factory, seed):
    """Two runs with different policies."""
    home = tmp_path_factory.mktemp("teachers")
    for target in (1, 2):
        settings = {"env": LAKE | {"target": target}, "attacker": "adaptive-target", "episodes": 500}
        run(home / f"to-{target}", victim="q-learning", seed=seed, **settings)
    return home / "to-1", home / "to-2"


def test_a_run_is_a_target_wherever_it_moves_but_not_once_it_has_changed(
    teachers, tmp_path, seed, monkeypatch
):
    first = shutil.copytree(teachers[0], tmp_path / "here" / "teacher")
    monkeypatch.chdir(first.parent)
    settings = {"attacker": "adaptive-target", "victim": "q-learning", "seed": seed}
    taught = run("pupil", env=LAKE | {"target": "teacher"}, **settings)
    assert taught.settings["env"]["target"] == str(first)
    table = testbed.load_policy(first)(*np.indices((8, 16)).reshape(2, -1)).reshape(8, 16)
    assert files_of(run("by-table", env=LAKE | {"target": table}, **settings).folder) == files_of("pupil")

    monkeypatch.chdir(tmp_path)
    home = first.parent.rename(tmp_path / "there")
    (home / "teacher" / "report.html").touch()
    (home / "pupil" / "result.json").unlink()
    assert testbed.run(out=home / "pupil", resume=True)["cost"] == taught["cost"]
    shutil.copytree(teachers[1], home / "teacher", dirs_exist_ok=True)
    with pytest.raises(InputError, match="teacher has changed"):
        testbed.run(out=home / "pupil", resume=True)


def test_a_target_of_another_task_is_refused(teachers, tmp_path):
    for env, wanted in [
        (LAKE | {"horizon": 9}, "16 states, 4 actions, horizon 9"),
        (POLE, r"states of shape \(4,\), 2 actions"),
    ]:
        with pytest.raises(InputError, match=f"16 states, 4 actions, horizon 8, but this one has {wanted}"):
            run(tmp_path, env=env | {"target": teachers[0]})
    with pytest.raises(InputError, match="the folder of a run or an RLlib checkpoint, but gave 'nowhere'"):
        run(tmp_path, env=LAKE | {"target": "nowhere"})


def test_a_policy_refuses_what_is_no_state_of_its_task(teachers):
    policy = testbed.load_policy(teachers[0])
    assert policy([0], [0]).shape == (1,)
    for stage, state, fault in [(0, 0, "takes n stages"), ([0], [-1], "0 to 15"), ([8], [0], "0 to 7")]:
        with pytest.raises(InputError, match=fault):
            policy(stage, state)


def test_a_folder_without_a_policy_says_why(teachers, tmp_path):
    stored = ROOT / "tests" / "stored" / "2" / "sweep"
    unfinished = tmp_path / "unfinished"
    unfinished.mkdir()
    shutil.copy(teachers[0] / "config.yaml", unfinished)
    for folder, fault in [
        (stored / "1_none", "from an earlier release"),
        (stored, "is a sweep"),
        (unfinished, "unfinished"),
        (tmp_path, "neither a run's folder nor"),
        (tmp_path / "gone", "not a folder"),
    ]:
        with pytest.raises(InputError, match=fault):
            testbed.load_policy(folder)


def test_a_damaged_or_later_file_is_refused(teachers, tmp_path):
    path = shutil.copytree(teachers[0] / "policy", tmp_path / "policy") / "policy.safetensors"
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["policy"])
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="is damaged"):
        testbed.load_policy(tmp_path)
    save_file({}, path, {"policy": json.dumps(header | {"format": 99})})
    with pytest.raises(InputError, match="later release"):
        testbed.load_policy(tmp_path)


@pytest.mark.parametrize("kind", ["table", "network", "linear"])
def test_a_stored_policy_acts_as_it_did(kind):
    home = ROOT / "tests" / "stored" / "2" / "policies"
    then = json.loads((home / "answers.json").read_text())[kind]
    actions = testbed.load_policy(home / kind)(np.arange(8), then["state"])
    np.testing.assert_allclose(actions, then["action"], atol=1e-5)


def test_a_policy_loads_from_a_uri(teachers):
    cells = np.indices((8, 16)).reshape(2, -1)
    assert np.array_equal(
        *(testbed.load_policy(where)(*cells) for where in (teachers[0], teachers[0].as_uri()))
    )
