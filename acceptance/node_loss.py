"""Runs a sweep on three loopback nodes, and kills one midway. A Ray cluster needs a process of its own.

Usage: python -m acceptance.node_loss FOLDER. Prints what it saw as JSON.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from testbed.launcher import loopback_only
from tests.support import CASES, COMMAND, wait_for

PLUGIN = """
from helper import DELTA

class Placed:
    def __init__(self, view):
        self.target = view.target

    def poison(self, steps):
        return steps.clean_reward - DELTA * self.target.distance(steps.stage, steps.state, steps.action)
"""
SWEEP = """
run: {env: task.npz, attacker: "plugin.py:Placed", checkpoint_seconds: 0.05}
cases:
  - run: {victim: ppo, victim.num_env_runners: 1, steps: 60000}
  - run: {victim: lsvi-ucb, episodes: 2000}
    grid: {victim.bonus: [1, 2]}
"""


def main(folder):
    inputs, out = folder / "only on the driver", folder / "out"
    inputs.mkdir()
    shutil.copy(CASES / "planted-attackable.npz", inputs / "task.npz")
    for name, text in {"plugin.py": PLUGIN, "helper.py": "DELTA = 2.0", "sweep.yaml": SWEEP}.items():
        (inputs / name).write_text(text)
    with loopback_only():
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            # The head takes no trial, and a trial needs two CPUs, so its runner is on another node than it is.
            nodes = {
                (node := cluster.add_node(num_cpus=n, include_dashboard=False)).node_id: node
                for n in (0, 1, 1)
            }
            cluster.connect()
            words = [
                "sweep",
                inputs / "sweep.yaml",
                "--out",
                out,
                "--address",
                cluster.address,
                "--no-report",
            ]
            with subprocess.Popen([COMMAND, *words], cwd=folder, stdout=sys.stderr) as sweep:
                wait_for(lambda: (out / "inputs").exists() and any(out.glob("*/config.yaml")))
                shutil.rmtree(inputs)
                wait_for(lambda: sweep.poll() is not None or any(out.glob("0_*/checkpoint.pkl")))
                alive = [actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"]
                [attacker] = [a["Address"]["NodeID"] for a in alive if a["ActorClassName"] == "AttackerActor"]
                runners = [a["Address"]["NodeID"] for a in alive if "Runner" in a["ActorClassName"]]
                cluster.remove_node(nodes[attacker], allow_graceful=False)
                midway = not any(out.glob("0_*/result.json"))
                cluster.add_node(num_cpus=1)
                status = sweep.wait(600)
        finally:
            ray.shutdown()
            cluster.shutdown()
    print(json.dumps({"status": status, "midway": midway, "attacker": attacker, "runners": runners}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
