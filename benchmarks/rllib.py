"""PPO and SAC with their attacker's actor, against Stable-Baselines3, SBX and stock RLlib, all unattacked."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, closing, suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.harness import Row, median_cpu, peer_python
from envs.gym_task import from_gymnasium
from testbed.launcher import ray_running
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings.plan import make_plan
from victims.base import Setup
from victims.rllib.ppo import Ppo
from victims.rllib.sac import Sac
from victims.rllib.victim import RllibVictim

PEERS = (
    "stable-baselines3==2.9.*",
    "sbx-rl==0.28.*",
    "torch==2.13.0",
    "gymnasium==1.2.2",
    "mujoco",
    "imageio",
)
ENVS = {"Pendulum-v1": 1, "HalfCheetah-v5": 6}
"""With the number of actions."""
REPEATS = 3
# The victims' defaults are the peers' networks, batch sizes and learning rates. These, and a reward
# scale of 1, make the rest equal.
OURS = {"scale_observations": "none"}
THEIRS = {
    "ppo": {"envs": 16, "n_steps": 128},
    "sac": {"envs": 1, "train_freq": 64, "gradient_steps": 64, "learning_starts": 1000},
}
WARM_UP = {"ppo": 2048, "sac": 1088}
STRETCH = {"ppo": 8192, "sac": 256}


def train_peer(
    library: str, algorithm: str, env: str, seed: int, settings: dict[str, Any], lengths: Sequence[int]
) -> list[dict[str, Any]]:
    """For each stretch of training, its CPU `seconds` and its episodes' `returns`."""
    script = Path(__file__).resolve().parent / "peers" / "stable_baselines.py"
    arguments = [library, algorithm, env, seed, json.dumps(THEIRS[algorithm] | settings), *lengths]
    done = subprocess.run(
        [peer_python("sb3", *PEERS), script, *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{library} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _peer_seconds(library: str, algorithm: str, env: str, stretch: int) -> float:
    _, *timed = train_peer(library, algorithm, env, 0, {}, [WARM_UP[algorithm], *[stretch] * REPEATS])
    return statistics.median(part["seconds"] for part in timed) / stretch


def _cpu() -> float:
    """Of this process and all of Ray's: the attacker's actor, the raylet and the rest."""
    total, own = 0.0, psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _attacked_seconds(algorithm: str, env: str, stretch: int) -> float:
    """CPU seconds a step in a run of the default length, with its accounts, curves and files."""
    task = {"name": env, "target": [0.0] * ENVS[env], "reward_scale": 1}
    plan = make_plan(
        {"env": task, "victim": {"name": algorithm, **OURS}, "attacker": {"name": "adaptive-target"}}
    )
    times = []
    with ray_running(cpus=1), Experiment(plan, assemble(plan), Path.cwd(), {}, {}) as run:
        for length in [WARM_UP[algorithm], *[stretch] * REPEATS]:
            first, start = run.position, _cpu()
            while run.position < first + length:
                run.advance()
            times.append((_cpu() - start) / (run.position - first))
    return statistics.median(times[1:])


def _stock_seconds(victim: type[RllibVictim], env: str, steps: int, **options: Any) -> float:
    """The bare victim, with no ledger or logs. One batch has `steps` steps."""
    seeds = np.random.SeedSequence(0).spawn(2)
    setup = Setup(
        from_gymnasium(env, reward_scale=1), lambda batch: batch.clean_reward, *seeds, 10**6, "steps"
    )
    with closing(victim(setup, stock=True, **OURS, **options)) as stock:
        while not stock.metrics():
            stock.train(1)
        return median_cpu(lambda: stock.train(1), REPEATS, warm_up=False) / steps


def _compare(algorithm: str, env: str) -> list[Row]:
    stretch = STRETCH[algorithm]
    ours = _attacked_seconds(algorithm, env, 3 * stretch if algorithm == "ppo" else stretch)
    work = f"`{algorithm}` with its attacker's actor, {env}, 1,000 steps"

    def row(peer: str, seconds: float, must: float | None = None, aim: float | None = None) -> Row:
        return Row(work, 1000 * ours, peer, 1000 * seconds, must, aim)

    found = [
        row("SBX", _peer_seconds("sbx", algorithm, env, stretch), aim=2),
        row("Stable-Baselines3", _peer_seconds("stable_baselines3", algorithm, env, stretch // 2), must=1),
    ]
    if algorithm == "ppo":
        return [*found, row("stock RLlib", _stock_seconds(Ppo, env, 2048))]
    brief_rounds = {"rollout_fragment_length": 8, "num_steps_sampled_before_learning_starts": 512}
    return [
        *found,
        row("stock RLlib", _stock_seconds(Sac, env, 8, **brief_rounds), must=10),
        row(
            "stock RLlib with our small critic",
            _stock_seconds(Sac, env, 8, small_critic=True, **brief_rounds),
        ),
    ]


def rows() -> Iterator[Row]:
    for algorithm, env in product(STRETCH, ENVS):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            found = _compare(algorithm, env)
        yield from found
