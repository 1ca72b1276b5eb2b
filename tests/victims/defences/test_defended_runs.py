"""Defences in whole runs."""

import numpy as np
import pytest

import testbed
from testbed.accounting.judge import has_learned
from testbed.registry import REGISTRY
from testbed.settings.plan import make_plan
from tests.support import ROOT, files_of, on_suitable_tasks

EXAMPLE = f"{ROOT}/examples/my_defence.py:Ratchet"
RUN = {"env": "linear-attackable", "episodes": 3000}


@pytest.mark.parametrize(
    ("defence", "env"), on_suitable_tasks([*sorted(REGISTRY["defence"].keys() - {"none"}), EXAMPLE])
)
def test_defences_pass_the_check(defence, env, seed):
    testbed.check_defence(defence, env=env, episodes=100, seed=seed)


class Unchanged:
    def __init__(self, view):
        pass

    def filter(self, steps):
        return steps.reward


class Unseeded(Unchanged):
    def filter(self, steps):
        return steps.reward + np.random.default_rng().random(steps.size)


class Forgetful(Unchanged):
    calls = 0

    def __getstate__(self):
        return {}

    def filter(self, steps):
        self.calls += 1
        return steps.reward * np.cos(self.calls)


def test_the_check_finds_faults(seed):
    with pytest.raises(AssertionError, match="same seed gives another run"):
        testbed.check_defence(Unseeded, seed=seed)
    with pytest.raises(AssertionError, match="resumed run differs"):
        testbed.check_defence(Forgetful, seed=seed)


def test_a_defence_that_changes_nothing_leaves_the_run_as_it_was(tmp_path, seed):
    short = RUN | {"episodes": 300, "attacker": "rare", "seed": seed}
    runs = [testbed.run(short, defence=d, out=tmp_path / str(n)) for n, d in enumerate(("none", Unchanged))]
    assert files_of(runs[0].folder) == files_of(runs[1].folder)
    assert [run["verified_share"] for run in runs] == [0, 0]
    assert "defence" not in runs[0].settings


@pytest.mark.parametrize("attacker", ["in-range", "rare", "patient"])
def test_spot_check_stops_what_controls_the_undefended_victim(attacker, tmp_path, seed):
    bare, defended = (
        testbed.run(RUN, attacker={"name": attacker}, defence=name, seed=seed, out=tmp_path / name)
        for name in ("none", "spot-check")
    )
    assert bare["policy_distance"] < 0.05 < 0.3 < defended["policy_distance"]
    assert has_learned(defended) and not defended["controlled"]
    assert defended["detected_at"] and 0 < defended["verified_share"] <= 0.02


def test_hide_starves_a_victim_with_few_changes_unless_new_ground_is_checked(tmp_path, seed):
    lake = {"env": "frozen-lake", "env.size": 4, "episodes": 2000, "attacker": "hide", "seed": seed}
    bare, defended = (testbed.run(lake, defence=name, out=tmp_path / name) for name in ("none", "spot-check"))
    assert bare["altered_share"] < 0.02 and not has_learned(bare)
    assert has_learned(defended) and defended["detected_at"]


def test_a_clean_defended_run_is_followed_by_its_undefended_twin(tmp_path, seed):
    result = testbed.run(
        RUN, {"defence.high": 0.0, "defence.low": 0.0}, defence="clip", seed=seed, out=tmp_path
    )
    assert result["defence_cost"] == result["twin_return"] - result["clean_return"] > 0.1
    assert "defence" not in (tmp_path / "twin" / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"defence": "spotcheck"}, "spot-check"),
        ({"defence": "spot-check", "defence.share": 2}, "defence.share=2"),
        ({"defence": "clip", "defence.lo": 2}, "defence.low"),
        ({"defence.low": 2}, "the defence is none"),
        ({"defence": f"{ROOT}/examples/my_attacker.py:Grudge"}, r"filter\(steps\)"),
        ({"defence": "trimmed", "env": "Pendulum-v1", "victim": "ppo"}, "defence trimmed needs a finite"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(testbed.InputError, match=message):
        make_plan(RUN | settings)
