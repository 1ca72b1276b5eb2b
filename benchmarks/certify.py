"""`certify` against the plain CVXPY formulation that the tests keep."""

import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import testbed
from attackers.programs.exact.linear import certify_linear
from attackers.programs.exact.thresholds import Thresholds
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


def _both_thresholds(task: Task) -> Row:
    from tests.attackers.programs.plain_thresholds import plain_threshold

    found = {}

    def solve() -> None:
        shapes = Thresholds(task.model, task.target, Threat())
        found["ours"] = shapes.critical_budget, shapes.forcing_between(solve=True)[0]

    def plain() -> None:
        found["theirs"] = [
            plain_threshold(task.model, task.target.actions, spare_target=s) for s in (True, False)
        ]

    ours, theirs = median_cpu(solve), median_cpu(plain, repeats=1, warm_up=False)
    if not np.allclose(found["ours"], found["theirs"], atol=1e-5):
        raise RuntimeError(f"the thresholds differ: {found}")
    return Row("both thresholds, S=100 A=6 d=32 H=10", ours, PEER, theirs, 2, 20)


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
    first = _beside_plain("the paper's program, S=500 A=8 d=64 H=10, full support", full, Threat(), 100, 200)
    yield first
    # At H=10 the peer takes minutes under the range bound.
    partial = from_arrays(dense(np.random.default_rng(0), 500, 8, 64, 5, visited=0.5))
    for name, task in (
        ("S=500 A=8 d=64 H=5, half the states visited", partial),
        ("slippery FrozenLake 8x8, H=100", frozen_lake(slippery=True, horizon=100)),
    ):
        for threat in BOUNDS:
            yield _beside_plain(f"the paper's program, {name}, {threat.bound} bound", task, threat, 2, 20)

    yield _both_thresholds(linear_attackable(states=100, actions=6, dim=32, horizon=10))
    for name, task in (
        ("S=20 A=4 d=8 H=5", small),
        ("S=500 A=8 d=64 H=10", full),
        ("S=3,000 A=6 d=32 H=20", linear_attackable(states=3000, actions=6, dim=32, horizon=20)),
        ("slippery FrozenLake 8x8, H=100", frozen_lake(slippery=True, horizon=100)),
    ):
        yield Row(
            f"whole certificate, {name}",
            median_cpu(lambda task=task: testbed.certify(task), 1, warm_up=False),
        )

    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        seconds, peak = fresh.submit(_large).result()
    if peak > MEMORY_LIMIT_GB:
        raise RuntimeError(f"the large instance took {peak:.2f} GB, and the limit is {MEMORY_LIMIT_GB}")
    yield Row(
        "the paper's program, S=10,000 A=10 d=64 H=50",
        seconds,
        f"{PEER} at S=500",
        first.peer_seconds,
        1,
        5,
        f"peak memory {peak:.2f} GB",
    )
