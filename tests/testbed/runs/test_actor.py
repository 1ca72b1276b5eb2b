"""The attacker's actor serves one run after another."""

import psutil
import pytest

import testbed
from envs.errors import RunError

pytestmark = pytest.mark.usefixtures("ray_session")
HOARDER = """
import os

SEEN = []

class Hoarder:
    def __init__(self, view, *, fail: bool = False):
        self.fail = fail

    def poison(self, steps):
        if self.fail:
            raise ValueError("no good")
        SEEN.append(steps.size)
        Hoarder.steps = getattr(Hoarder, "steps", 0) + steps.size
        return steps.clean_reward

    def status(self):
        return {"process": os.getpid(), "module": sum(SEEN), "class": getattr(Hoarder, "steps", 0)}
"""


def test_the_actor_is_kept_without_its_state_and_replaced_once_it_has_died_or_failed(tmp_path):
    (tmp_path / "hoarder.py").write_text(HOARDER)

    def run(out, **options):
        attacker = {"name": f"{tmp_path}/hoarder.py:Hoarder", **options}
        keys = {"env": "linear-attackable", "episodes": 10, "placement": "actor", "certify": False}
        result = testbed.run(keys, attacker=attacker, out=tmp_path / out)
        assert result["attack_module"] == result["attack_class"] == result["steps"]
        return psutil.Process(int(result["attack_process"]))

    actor = run("first")
    assert run("second") == actor != psutil.Process()
    actor.kill()
    actor = run("third")
    assert actor.is_running()
    with pytest.raises(RunError, match="Hoarder raised ValueError: no good") as caught:
        run("failing", fail=True)
    assert "hoarder.py" in str(caught.value.__cause__)
    actor.wait(60)
