"""A whole `testbed.run` of LSVI-UCB under the white-box attack, against two peers that do less."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import testbed
from benchmarks.bare_lsvi import bare_lsvi
from benchmarks.harness import Row, median_cpu, peer_python, run_seconds
from envs.finite.generators import linear_attackable

# Its declared dependencies include Atari ROMs and much else that LSVI-UCB never imports.
RLBERRY = ("rlberry-scool==0.7.3", "rlberry==0.7.3")
RLBERRY_IMPORTS = (
    "gymnasium==0.29.1",
    "adastop",
    "dill",
    "imageio",
    "matplotlib",
    "pandas",
    "pyyaml",
    "scipy",
    "tqdm",
)


def rows() -> Iterator[Row]:
    task = linear_attackable()
    mdp, table = task.model, task.model.features.table[0]

    def ours(episodes: int) -> float:
        return run_seconds(repeats=15, env="linear-attackable", attacker="white-box", episodes=episodes)

    python = peer_python("rlberry", *RLBERRY_IMPORTS, without_dependencies=RLBERRY)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "task.npz", features=table, mu=mdp.mu, theta=mdp.theta, initial=mdp.initial)
        script = Path(__file__).parent / "peers" / "rlberry_lsvi.py"
        theirs = float(subprocess.check_output([python, script, "task.npz", "400"], cwd=folder).split()[-1])
    work = "lsvi-ucb with white-box, certificate and files, {:,} episodes"
    yield Row(work.format(400), ours(400), "rlberry-scool, unattacked", theirs, 500, 2000)

    phi, rewards = (
        np.ascontiguousarray(table.reshape(-1, mdp.dim).T),
        mdp.rewards(testbed.certify(task).theta),
    )
    cumulative, rng = (phi.T @ mdp.mu).cumsum(axis=2), np.random.default_rng(0)

    def bare() -> None:
        policy = bare_lsvi(phi, cumulative, rewards, rng.random((20_000, mdp.horizon + 1)), 2.0)
        if (policy == task.target.actions).mean() < 0.95:
            raise RuntimeError("the bare loop did not learn the target")

    yield Row(work.format(20_000), ours(20_000), "a bare compiled loop", median_cpu(bare, 15), 1 / 20, 1 / 5)
