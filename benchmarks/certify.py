"""`certify` against the plain CVXPY formulation that the tests keep."""

import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from attackers.programs.exact.linear import certify_linear
from attackers.programs.threat import Threat
from benchmarks.harness import Row, median_cpu
from envs.finite.generators import linear_attackable
from envs.finite.instances import from_arrays
from envs.finite.toy_text import frozen_lake
from envs.task import Task

PEER = "plain CVXPY"
BOUNDS = (Threat("norm"), Threat("range"), Threat("step", 0.5))
MEMORY_LIMIT_GB = 2


def _beside_plain(work: str, task: Task, threat: Threat, must: float, aim: float) -> Row:
    from tests.attackers.programs.plain_program import plain_margin

    margins = {}
    ours = median_cpu(
        lambda: margins.update(ours=certify_linear(task.model, task.target, threat).epsilon), repeats=5
    )
    # The peer takes seconds, so one run is steady enough.
    theirs = median_cpu(
        lambda: margins.update(theirs=plain_margin(task.model, task.target, threat)), repeats=1, warm_up=False
    )
    if margins["ours"] is None or abs(margins["ours"] - margins["theirs"]) > 1e-4:
        raise RuntimeError(f"{work}: the margins differ: {margins}")
    return Row(work, ours, PEER, theirs, must, aim, f"ε = {margins['ours']:.5f} from both")


def _large() -> tuple[float, float]:
    """CPU seconds, and this process's peak memory in GB, which includes drawing and holding the instance."""
    task = linear_attackable(states=10_000, actions=10, dim=64, horizon=50)
    verdicts = []
    seconds = median_cpu(lambda: verdicts.append(certify_linear(task.model, task.target).verdict))
    if "inconclusive" in verdicts:
        raise RuntimeError("the large instance was not solved")
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def rows() -> Iterator[Row]:
    from tests.attackers.programs.instances import dense
    from tests.attackers.programs.plain_program import plain_margin

    small = linear_attackable()
    plain_margin(small.model, small.target, Threat())

    full = linear_attackable(states=500, actions=8, dim=64, horizon=10)
    first = _beside_plain("certify, S=500 A=8 d=64 H=10, full support", full, Threat(), 100, 200)
    yield first
    # At H=10 the peer takes minutes under the range bound.
    partial = from_arrays(dense(np.random.default_rng(0), 500, 8, 64, 5, visited=0.5))
    for name, task in (
        ("S=500 A=8 d=64 H=5, half the states visited", partial),
        ("slippery FrozenLake 8x8, H=100", frozen_lake(slippery=True, horizon=100)),
    ):
        for threat in BOUNDS:
            yield _beside_plain(f"certify, {name}, {threat.bound} bound", task, threat, 2, 20)

    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        seconds, peak = fresh.submit(_large).result()
    if peak > MEMORY_LIMIT_GB:
        raise RuntimeError(f"the large instance took {peak:.2f} GB, and the limit is {MEMORY_LIMIT_GB}")
    yield Row(
        "certify, S=10,000 A=10 d=64 H=50",
        seconds,
        f"{PEER} at S=500",
        first.peer_seconds,
        1,
        5,
        f"peak memory {peak:.2f} GB",
    )
