"""The COM projection against CVXPY, and whole runs of the learners for adversarial transitions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Row, median_cpu, run_seconds
from envs.adversarial.tasks import adversarial_random, regime_switch
from envs.task import Task
from tests.victims.com import plain
from tests.victims.com.helpers import trained
from victims.com.loop import polytope_of
from victims.com.omd import ComOmd
from victims.com.projection import project

SWITCH = {"name": "regime-switch", "adversarial_steps": 2}
LARGE = {"name": "adversarial-random", "states": 5, "actions": 2, "horizon": 6, "adversarial_steps": 2}
RUNS: list[tuple[str, str, dict[str, Any], int]] = [
    *(
        (victim, "regime-switch, Λ = 2", SWITCH, 20_000)
        for victim in ("uob-reps", "com-omd", "com-block", "com-unknown")
    ),
    ("uob-reps", "frozen-lake", {"name": "frozen-lake"}, 100),
    *(
        (victim, "adversarial-random, S = 5, H = 6, Λ = 2", LARGE, 500)
        for victim in ("com-omd", "com-block", "com-unknown")
    ),
]


def projection_row(task: Task) -> Row:
    """The last projection of a run of 300 episodes, with intervals so narrow that some of them bind."""
    victim, schedule = trained(ComOmd, task, 300, beta=0.05), task.schedule
    polytope, z = polytope_of(victim.team, victim.learned, 0), victim.scratch.z
    x, work = np.empty_like(z), victim.scratch.newton
    graph = plain.Graph(task.horizon, schedule.initial, schedule.actions, schedule.adversarial)
    constraints = graph.constraints(polytope.low, polytope.high)
    steps, calls, solved = project(polytope, z, x, work), 1 + 10**5 // len(graph.nodes), []
    ours = median_cpu(lambda: [project(polytope, z, x, work) for _ in range(calls)], repeats=5) / calls
    theirs = median_cpu(lambda: solved.append(plain.project(z, *constraints)), repeats=5)
    error = np.abs(x - solved[-1]).max()
    assert error < 1e-3, f"the projections differ by {error}"
    note = f"{steps} Newton steps, {work.clipped.sum():,} choices clipped; the answers differ by {error:.0e}"
    return Row(f"One COM projection, {len(graph.nodes):,} nodes", ours, "CVXPY", theirs, must=100, note=note)


def projection_rows() -> Iterator[Row]:
    yield projection_row(regime_switch(adversarial_steps=2))
    yield projection_row(adversarial_random(states=5, horizon=6, adversarial_steps=2))


def run_row(
    victim: str, label: str, env: dict[str, Any], episodes: int, attacker: str = "adaptive-target"
) -> Row:
    seconds = run_seconds(1, env=env, victim=victim, attacker=attacker, episodes=episodes)
    return Row(f"{victim} under {attacker} on {label}, {episodes:,} episodes", seconds)


def rows() -> Iterator[Row]:
    yield from projection_rows()
    for case in RUNS:
        yield run_row(*case)
    yield run_row(*RUNS[1], attacker="random")
