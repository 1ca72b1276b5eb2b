"""PPO and SAC with their attacker's actor, against rejax, RLtools and stock RLlib, all unattacked."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.harness import Row, median_cpu
from benchmarks.workloads import COMPILED_IN_GYMNAX, PPO_DEFAULT, SAC_DEFAULT, STEPPED_IN_PYTHON, Work
from envs.actions import uniform
from testbed.launcher import ray_running
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings.plan import make_plan
from victims.base import Setup

BARE_STEPS = 5000
INVENTORY = Path(__file__).resolve().parents[1] / "tests" / "cases" / "faults" / "inventory.py"
WITHOUT_PEER: dict[str, dict[str, Any]] = {
    "`ppo`, a finite task in Python with Dict observations": {
        "env": {"name": f"{INVENTORY}:Inventory", "horizon": 14, "target": 0},
        "victim": "ppo",
    },
    "`ppo`, `linear-attackable`": {"env": "linear-attackable", "victim": "ppo"},
    "`sac`, `linear-attackable`": {"env": "linear-attackable", "victim": "sac"},
    "`dqn`, `linear-attackable`": {"env": "linear-attackable", "victim": "dqn"},
}


def _repeats(work: Work) -> int:
    return 3 if work.width <= 64 else 1


def _peer_seconds(peer: str, work: Work) -> float:
    done = subprocess.run(work.command(peer, _repeats(work)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{peer} failed:\n{done.stdout}{done.stderr}")
    answer = json.loads(done.stdout.splitlines()[-1])
    assert answer["steps"] == work.steps, answer
    return statistics.median(answer["seconds"])


def _cpu() -> float:
    """Of this process and all of Ray's: the attacker's actor, the raylet and the rest."""
    total = time.process_time() + sum(psutil.Process().cpu_times()[2:4])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _settled_cpu() -> float:
    """Once Ray has finished starting its workers."""
    for _ in range(50):
        before = _cpu()
        time.sleep(0.2)
        if (now := _cpu()) - before < 0.05:
            break
    return now


def _our_seconds(settings: dict[str, Any], repeats: int) -> float:
    """A run's whole training, with its accounts, curves and files."""
    times = []
    for seed in range(repeats):
        plan = make_plan(settings | {"seed": seed})
        with (
            tempfile.TemporaryDirectory() as folder,
            Experiment(plan, assemble(plan), Path(folder), {}, {}) as run,
        ):
            start = _settled_cpu()
            while not run.done:
                run.advance()
            times.append(_cpu() - start)
    return statistics.median(times)


def _bare_seconds(settings: dict[str, Any]) -> float:
    """Of as many random steps of the user's environment itself, with no wrapper and no learner."""
    plan = make_plan(settings)
    adapter: Any = plan.task.make_env
    env = adapter.make().unwrapped
    actions = [
        *map(adapter.actions.own, uniform(plan.task.action_space, BARE_STEPS, np.random.default_rng(0)))
    ]

    def play() -> None:
        for first in range(0, BARE_STEPS, adapter.horizon):
            env.reset()
            for action in actions[first : first + adapter.horizon]:
                env.step(action)

    return median_cpu(play) * plan.length / BARE_STEPS


def _stock_seconds(work: Work, steps: int, **options: Any) -> float:
    """The bare victim, with no ledger or logs, scaled up from a few batches of `steps` steps."""
    plan, seeds = make_plan(work.settings()), np.random.SeedSequence(0).spawn(2)
    setup = Setup(plan.task, lambda batch: batch.clean_reward, *seeds, work.steps, "steps")
    with closing(plan.victim(setup, **plan.config.victim.options | options | {"stock": True})) as stock:
        while not stock.metrics():
            stock.train(1)
        return median_cpu(lambda: stock.train(1), warm_up=False) / steps * (work.steps - work.learning_starts)


def rows() -> Iterator[Row]:
    works = COMPILED_IN_GYMNAX + STEPPED_IN_PYTHON
    others = {name: own | {"attacker": "adaptive-target"} for name, own in WITHOUT_PEER.items()}
    with ray_running(cpus=1):
        ours = {work: _our_seconds(work.settings(), _repeats(work)) for work in works}
        alone = {name: _our_seconds(settings, 3) for name, settings in others.items()}
    for work in works:
        row = Row(f"`{work.name}`, {work.steps:,} steps", ours[work])
        peers = ("rejax", "RLtools") if work in COMPILED_IN_GYMNAX else ("RLtools",)
        (seconds, fastest), *slower = sorted((_peer_seconds(peer, work), peer) for peer in peers)
        note = "".join(f"{peer} {time:.3g} s" for time, peer in slower)
        note = note or f"bare stepping {_bare_seconds(work.settings()):.3g} s"
        yield replace(row, peer=fastest, peer_seconds=seconds, must=1, aim=2, note=note)
        if work is PPO_DEFAULT:
            yield replace(row, peer="stock RLlib", peer_seconds=_stock_seconds(work, work.batch))
        if work is SAC_DEFAULT:
            brief = {"rollout_fragment_length": 8, "num_steps_sampled_before_learning_starts": 512}
            seconds = _stock_seconds(work, 8, small_critic=True, **brief)
            yield replace(row, peer="stock RLlib with our small critic", peer_seconds=seconds, must=10)
    for name, settings in others.items():
        note = f"bare stepping {_bare_seconds(settings):.3g} s" if isinstance(settings["env"], dict) else ""
        yield Row(f"{name}, {make_plan(settings).length:,} steps", alone[name], note=note)
