"""The COM victims through `testbed.run`."""

import json

import numpy as np
import pytest

import testbed
from envs.adversarial.tasks import regime_switch
from envs.errors import InputError, RunError
from envs.steps import Quote
from tests.victims.com.helpers import Tap, trained
from victims.com.omd import ComOmd

SCHEDULE = {
    "transitions": [[[[[0, 1], [1, 0]]] * 2] * 2, [[[[1, 0], [0, 1]]] * 2] * 2],
    "losses": [[[[0, 0], [0, 0]], [[0, 0], [1, 1]]], [[[0, 0], [0, 0]], [[1, 1], [0, 0]]]],
    "initial": [1, 0],
    "target": [0, 0],
}


def run(tmp_path, name="run", **settings):
    return testbed.run(**{"episodes": 300, **settings}, out=tmp_path / name, show_progress=False)


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_a_users_schedule(tmp_path, suffix, seed):
    path = tmp_path / f"mine.{suffix}"
    np.savez(path, **SCHEDULE) if suffix == "npz" else path.write_text(json.dumps(SCHEDULE))
    result = run(tmp_path, env=str(path), victim="com-omd", attacker="none", episodes=1000, seed=seed)
    assert 0 < result["regret"] < 250
    assert result["clean_return"] > 1.9


def test_an_attack_is_held_to_the_reward_range(tmp_path, seed):
    huge, enough = (
        run(
            tmp_path,
            str(delta),
            env="regime-switch",
            victim="com-omd",
            attacker={"name": "adaptive-target", "delta": delta},
            seed=seed,
        )
        for delta in (100, 1)
    )
    assert 0 < huge["cost"] == enough["cost"]
    assert huge["regret"] == enough["regret"]


def test_a_refusal_comes_before_the_run(tmp_path):
    with pytest.raises(InputError, match="reward_noise=0"):
        run(tmp_path, env="linear-attackable", victim="com-omd", attacker="none")
    assert not (tmp_path / "run").exists()


def test_a_misshapen_quote_never_reaches_compiled_code():
    class Misshapen(Tap):
        def quote(self):
            return Quote(np.zeros((1, 2, 2)))

    with pytest.raises(RunError, match="quoted shape"):
        trained(ComOmd, regime_switch(), 5, tap=Misshapen(regime_switch()))
