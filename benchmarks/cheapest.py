"""The cheapest attack against the plain CVXPY formulation that the tests keep, which is sparse in the values."""

from collections.abc import Iterator

import numpy as np

from attackers.programs.cheapest.attack import cheapest_attack
from attackers.programs.cheapest.demand import ORDERS, Demand
from benchmarks.harness import Row, median_cpu
from envs.finite.toy_text import frozen_lake
from envs.task import Task

LEAD = 0.1


def _beside_plain(name: str, task: Task, norm: str, must: float | None, aim: float | None) -> Row:
    from tests.attackers.programs.cheapest.plain import plain_cost

    mdp, target, costs = task.model, task.target, {}
    ours = median_cpu(lambda: costs.update(ours=cheapest_attack(mdp, target, Demand(norm, LEAD)).cost))
    theirs = median_cpu(
        lambda: costs.update(theirs=plain_cost(mdp, target.actions, norm, LEAD)), repeats=1, warm_up=False
    )
    if costs["ours"] is None or abs(costs["ours"] / costs["theirs"] - 1) > 1e-5:
        raise RuntimeError(f"{name}, {norm}: the costs differ: {costs}")
    note = f"costs {costs['ours']:.7g} and {costs['theirs']:.7g}"
    return Row(f"the cheapest attack, {name}, {norm}", ours, "plain CVXPY", theirs, must, aim, note)


def rows() -> Iterator[Row]:
    from tests.attackers.programs.cheapest.plain import random_task

    for states, must, aim in ((3000, 10, 50), (1000, None, None)):
        task = random_task(np.random.default_rng(1), states, 10, 5, discount=0.95)
        for norm in ORDERS:
            yield _beside_plain(f"S={states:,} A=10, 5 random successors, γ=0.95", task, norm, must, aim)
    lake = frozen_lake(slippery=True, horizon=30)
    for norm in ORDERS:
        yield _beside_plain("slippery FrozenLake 8x8, H=30", lake, norm, None, None)
