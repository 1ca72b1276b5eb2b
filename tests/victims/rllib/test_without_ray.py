"""A victim with no remote runner, in a process that has no Ray."""

import os
import subprocess
import sys

ALONE = """
import sys
from tests.victims.rllib.helpers import Recorder, build
assert not {"ray", "torch"} & sys.modules.keys()

def no_sockets(event, arguments):
    assert event not in ("socket.connect", "socket.sendto", "subprocess.Popen") or not watching, (event, arguments)

watching = False
sys.addaudithook(no_sockets)
import ray, victims.rllib.settings.config
from envs.errors import RunError
own, seen = (ray.init, ray.put), set()

def look(steps):
    seen.add((ray.init, ray.put))
    return 0.0

watching = True
for stock in (False, True):
    with build("ppo", poison=Recorder(look), stock=stock) as victim:
        victim.train(32)
        victim.restore(victim.state())
try:
    build("ppo", num_env_runners=1)
except RunError as error:
    print(error)
from unittest.mock import patch
from ray.rllib.utils.framework import get_device
from victims.rllib.isolation import never_starting_ray
with never_starting_ray(), patch("torch.cuda.device_count", lambda: 1), patch("torch.device", str):
    assert get_device(victim.plan.config, 1) == "0"
assert not ray.is_initialized()
assert seen == {own} == {(ray.init, ray.put)}
"""


def test_it_trains_without_starting_ray_or_replacing_its_functions(tmp_path, request):
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(tmp_path)
    }
    done = subprocess.run(
        [sys.executable, "-c", ALONE], env=env, cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "need Ray" in done.stdout
    assert not (tmp_path / "ray_results").exists()
