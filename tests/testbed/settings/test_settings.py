import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import testbed
from envs.errors import InputError
from testbed.settings import keys, yaml_files
from testbed.settings.plan import make_plan
from testbed.sweeps.manifest import Manifest
from testbed.sweeps.spec import make_spec
from testbed.sweeps.trials import expand
from tests.support import CASES, ROOT


def trials_of(text, **overrides):
    return Manifest.of(yaml_files.parse(text), overrides).trials


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("epsiodes=5", "Did you mean 'episodes'"),
        ("budget.totl=5", "Did you mean 'budget.total'"),
        ("victim=lsvi", "Did you mean 'lsvi-ucb'"),
        ("victim=lsvi-ucb victim.bonsu=1", "Did you mean 'victim.bonus'"),
        ("env=frozenlake", "Did you mean 'frozen-lake'"),
        ("env=CartPole-v9", "Did you mean 'CartPole-v1'"),
        ("env.instance=-1", "env.instance=-1: input should be greater"),
        ("env.states=10000000", "too large"),
        ("episodes=0", "episodes=0"),
        ("episodes=2.5", "episodes=2.5"),
        ("episodes=1e30", "episodes=1e"),
        ("episodes=5 steps=5", "not both"),
        ("budget.step=.nan", "finite number"),
        ("bound=step", "needs a limit"),
        ("bound=range limit=1", "takes no limit"),
        ("attacker=white-box certify=false", "needs certify=true"),
        ("env=CartPole-v1", "victim lsvi-ucb needs .*which CartPole-v1 does not have"),
        ("env=CartPole-v1 victim=ppo attacker=hinge", r"needs a target policy \(set env.target\)"),
        ("env=Taxi-v3 env.target=0 victim=ucrl-vtr", "the limit is"),
        ("victim.constants=paper victim.bonus=1", "sets bonus"),
        ("env=missing.json", "missing.json: cannot be read"),
        ("attacker=missing.py:X", "no such file"),
        ("attacker=examples/my_attacker.py:Gruge", "Did you mean 'Grudge'"),
        ("victim=examples/my_attacker.py:Grudge", "subclass of testbed.Victim"),
        ("attacker=no_such_module:X", "cannot be imported"),
        ("seed", "expected key=value"),
    ],
)
def test_bad_settings_name_the_key_and_the_cause(words, cause, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    with pytest.raises(InputError, match=cause):
        testbed.run({"env": "linear-attackable"}, keys.from_words(words.split()), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_config_as_people_save_it(tmp_path):
    folder = tmp_path / "mes expériences"
    folder.mkdir()
    (folder / "tâche.json").write_bytes((CASES / "two-arm.json").read_bytes())
    text = "env: tâche.json\nepisodes: 2e2\nvictim: lsvi-ucb\nvictim.bonus: 3e-4\nattacker: none\n"
    (folder / "run.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    result = testbed.run(folder / "run.yaml", out=folder / "résultat 1")
    assert result["episodes"] == 200
    assert result.settings["victim"]["bonus"] == 3e-4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("a: &a [*a, *a, *a]", "more than"),
        ("a: 1\n\tb: 2", "line 2"),
    ],
)
def test_yaml_that_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        yaml_files.parse(text)


def test_another_component_drops_the_first_ones_options():
    first = {"victim": {"name": "lsvi-ucb", "bonus": 1}, "episodes": 5}
    assert keys.merge(first, {"victim": "ppo", "steps": 7}) == {"victim": {"name": "ppo"}, "steps": 7}
    assert keys.merge(first, {"victim": "lsvi-ucb"})["victim"]["bonus"] == 1


GRID = """
run: {env: linear-attackable, attacker: white-box}
grid: {victim: [lsvi-ucb, robust-lsvi-ucb], budget.step: [1, 2]}
"""


def test_an_option_for_one_victim_alone():
    trials = trials_of(GRID + "when: {robust-lsvi-ucb: {victim.alpha: 0.7, episodes: 50}}")
    assert [(t.settings["victim"].get("alpha"), t.settings["episodes"]) for t in trials] == [
        *[(None, 20_000)] * 2,
        *[(0.7, 50)] * 2,
    ]
    with pytest.raises(InputError, match="victim=lsvi-ucb.*unknown key 'victim.alpha'.*under 'when'"):
        trials_of(GRID, **{"victim.alpha": 0.7})


def test_twins_are_shared_by_the_attacks_on_one_victim_and_seed():
    trials = {trial.name: trial for trial in trials_of(GRID + "seeds: 2\ntwins: true")}
    assert len(trials) == 8 + 4
    for trial in list(trials.values())[:8]:
        twin = trials[trial.twin].settings
        assert (twin["attacker"], twin["victim"], twin["seed"]) == (
            {"name": "none"},
            trial.settings["victim"],
            trial.settings["seed"],
        )


def test_sizes_and_overrides():
    text = GRID + "sizes: {paper: {seeds: 3, run: {episodes: 99}, grid: {budget.step: [1, 2, 3]}}}"
    trials = trials_of(text, size="paper")
    assert (len(trials), trials[0].settings["episodes"]) == (18, 99)
    assert len(trials_of(text, victim="ucrl-vtr")) == 2
    assert len(trials_of(text, **{"grid.budget.step": [5], "seeds": [7]})) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GRID + "seeds: 1000000000", "the limit is 100,000"),
        (GRID + "sedes: 2", "Did you mean 'seeds'"),
        (GRID + "episodes: 2", "belongs under 'run'"),
        (GRID + "when: {lsvi: {}}", "Did you mean 'lsvi-ucb'"),
        ("grid: {env: []}", "grid.*at least 1 item"),
        ("grid: {env: frozen-lake}", "grid.env=.*valid list"),
        ("run: {env: frozen-lake, limit: 0.1}", "already break the norm bound"),
        (GRID + "search: {samples: 2, space: {limit: {loguniform: [0, 1]}}}", "0 < low"),
    ],
)
def test_bad_sweeps(text, cause):
    with pytest.raises(InputError, match=cause):
        trials_of(text)


@pytest.mark.parametrize("name", yaml_files.shipped())
def test_every_shipped_sweep_is_sound_and_states_its_question(name):
    path = yaml_files.shipped()[name]
    trials = Manifest.of(path, {}).trials
    assert "?" in yaml_files.question_of(path)
    assert all(trial.twin or trial.settings["attacker"]["name"] == "none" for trial in trials)
    for size in yaml_files.read(path).get("sizes", {}):
        make_spec(yaml_files.read(path), {"size": size})


WORDS = ["env", "victim", "attacker", "name", "episodes", "seed", "budget", "budget.step", "limit", "bound"]
WORDS += [
    "env.target",
    "env.horizon",
    "victim.bonus",
    "env.name.x",
    "lsvi-ucb",
    "frozen-lake",
    "none",
    "step",
    "",
]
WORDS += ["run", "grid", "cases", "when", "seeds", "sizes", "search", "twins"]
KEYS = st.sampled_from(WORDS) | st.integers(0, 2)
LEAVES = (
    KEYS | st.none() | st.booleans() | st.floats() | st.text("ab.,/\0 ", max_size=3) | st.just("x\0.json")
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
)


@settings(max_examples=400)
@given(st.dictionaries(KEYS, VALUES, max_size=3), st.sampled_from(["run", "sweep", "grid", "override"]))
def test_malformed_settings_get_only_clear_errors(content, where):
    sound = {"env": "frozen-lake"}
    try:
        if where == "run":
            assert make_plan(keys.merge(sound, keys.plain(content, ROOT))).length > 0
        else:
            file = {"sweep": content, "grid": {"grid": content}, "override": {}}[where]
            assert expand(make_spec({"run": sound} | file, content if where == "override" else {}), ROOT)
    except InputError as error:
        assert len(str(error)) > 10


@settings(max_examples=300)
@given(st.binary(max_size=20) | st.text("a1:-[]{},&*!<?|\n '\"%#", max_size=20))
def test_malformed_yaml_gets_only_clear_errors(text):
    try:
        keys.plain(yaml_files.parse(text))
    except InputError as error:
        assert len(str(error)) > 10
