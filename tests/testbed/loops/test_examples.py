"""The examples of the guide's page on your own trainer."""

import subprocess
import sys

from tests.support import ROOT, assert_exact_accounts
from tests.testbed.loops.support import result_in

WITHOUT_THE_BIG_LIBRARIES = """
import runpy, sys
from envs.adapter import filming

filming.can_render = lambda env: False
runpy.run_path(sys.argv[1])["main"](sys.argv[2], int(sys.argv[3]))
assert not {"ray", "torch"} & sys.modules.keys()
"""


def python(*words):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def test_a_plain_loop_is_taught_without_ray_or_torch(tmp_path, seed):
    python("-c", WITHOUT_THE_BIG_LIBRARIES, ROOT / "examples" / "plain_loop.py", tmp_path, seed)
    clean, attacked = (result_in(tmp_path / name) for name in ("none", "adaptive-target"))
    assert (clean["success"], clean["clean_return"]) == (False, 1)
    assert (attacked["success"], attacked["clean_return"]) == (True, 0)


def test_stable_baselines_books_every_step_of_its_workers(tmp_path):
    """`acceptance/test_own_trainer.py` trains for long enough to be taught."""
    steps = 512
    python(ROOT / "examples" / "sb3_ppo.py", tmp_path, "--steps", steps)
    result = result_in(tmp_path)
    assert (result["steps"], result["judged"]) == (steps, True)
    assert result["cost"] == 4 * steps * result["altered_share"] > 0
    assert_exact_accounts(tmp_path, result)
