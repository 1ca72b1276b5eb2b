"""A user's own subclass or callback, in whole runs."""

import pytest

import testbed
from testbed.settings import yaml_files
from tests.victims.rllib.helpers import SMALL
from victims.rllib.ppo import Ppo

RUN = {
    "env": "frozen-lake",
    "steps": 64,
    "placement": "inline",
    "evaluation_episodes": 2,
    "show_progress": False,
}
TINY = SMALL["ppo"] | {"num_envs_per_env_runner": 2}


class Hasty(Ppo):
    def __init__(self, setup, *, haste: float = 2.0, gamma: float = 0.5, **options):
        super().__init__(setup, lr=haste / 1000, gamma=gamma, **options)

    def metrics(self):
        return {"used_lr": self.algorithm.config.lr, "used_gamma": self.algorithm.config.gamma}


class Closed(Hasty):
    def __init__(self, setup, *, haste: float = 4.0):
        super().__init__(setup, haste=haste, **TINY)


def test_a_subclass_has_options_and_defaults_of_its_own(tmp_path, seed):
    result = testbed.run(victim={"name": Hasty, "haste": 3, **TINY}, out=tmp_path / "a", **RUN, seed=seed)
    assert (result["used_lr"], result["used_gamma"]) == (0.003, 0.5)
    assert testbed.run(victim=Closed, out=tmp_path / "b", **RUN, seed=seed)["used_lr"] == 0.004


@pytest.mark.parametrize(
    ("options", "message"), [({"haste": "much"}, "victim.haste"), ({"lamda_": 1}, "Did you mean 'lambda_'")]
)
def test_a_subclass_has_its_options_and_rllibs_checked(options, message, tmp_path):
    with pytest.raises(testbed.InputError, match=message):
        testbed.run(victim={"name": Hasty, **options}, out=tmp_path, **RUN)


CALLBACKS = """
from pathlib import Path
from ray.rllib.callbacks.callbacks import RLlibCallback

class Marking(RLlibCallback):
    def on_train_result(self, **_):
        Path(__file__).with_name("trained").touch()

def mark(**_):
    Path(__file__).with_name("sampled").touch()
"""


def test_callbacks_are_named_by_file(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CALLBACKS)
    code = {"callbacks_class": "mine.py:Marking", "callbacks_on_sample_end": ["mine.py:mark"]}
    testbed.run(victim={"name": "ppo", **TINY, **code}, out="out", **RUN, seed=seed)
    assert (tmp_path / "trained").exists() and (tmp_path / "sampled").exists()
    assert yaml_files.read(tmp_path / "out" / "config.yaml")["victim"]["callbacks_class"].endswith(
        "mine.py:Marking"
    )


def test_a_subclass_passes_the_check_also_when_no_episode_is_in_play_at_the_checkpoint(seed):
    testbed.check_victim(Closed, {"env.horizon": 4, "victim.haste": 30}, steps=256, seed=seed)
