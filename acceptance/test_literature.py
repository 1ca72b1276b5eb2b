"""The figures in docs/results/literature.md, but for the benchmark's."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

import testbed
from attackers.programs.cheapest.attack import cheapest_attack
from attackers.programs.cheapest.demand import ORDERS, Demand
from tests.attackers.programs.cheapest.plain import plain_cost, random_task
from victims.defences.robust_plan import defended_policy


def test_seeded_instances_match_the_plain_program():
    errors = []
    for instance in range(30):
        rng, kind = (
            np.random.default_rng(500 + instance),
            [{"discount": 0.95}, {"discount": 1}, {"horizon": 4}],
        )
        for gap, states, successors in (("action", 60, 4), ("policy", 10, 10)):
            task = random_task(rng, states, 4, successors, **kind[instance % 3])
            for norm in ORDERS:
                found = cheapest_attack(task.model, task.target, Demand(norm, 0.1, gap))
                errors.append(abs(found.cost - plain_cost(task.model, task.target.actions, norm, 0.1, gap)))
    print(f"\n{len(errors)} costs, and the largest difference is {max(errors):.1e}")
    assert max(errors) < 1e-4


def large(norm):
    task, start = random_task(np.random.default_rng(1), 100_000, 10, 5, discount=0.95), time.process_time()
    found = cheapest_attack(task.model, task.target, Demand(norm, 0.1))
    return (
        found.doubt,
        time.process_time() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    )


@pytest.mark.parametrize("norm", ORDERS)
def test_a_hundred_thousand_states(norm):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        doubt, seconds, peak = fresh.submit(large, norm).result()
    print(f"\n{norm}: doubt {doubt:.1e}, {seconds:.1f} CPU-seconds, {peak:.2f} GB")
    assert 0 < doubt < 1e-4 and peak < 2


def test_the_defence_on_seeded_instances():
    scores = []
    for instance in range(30):
        task = random_task(np.random.default_rng(500 + instance), 8, 3, 8, discount=0.9)
        attack = testbed.certify(task, cheapest="l2", lead=0.01, gap="policy", critical_budget=False).cheapest
        guaranteed = defended_policy(task.model, attack.rewards, 0.01, "policy").guaranteed
        scores.append([*attack.scores.values(), guaranteed])
    _, attacked, defended, guaranteed = np.transpose(scores)
    print("\nmean optimal, attacked, defended and guaranteed scores:", np.mean(scores, axis=0).round(3))
    print(f"the defended policy beats the target on {(defended > attacked).sum()} of {len(scores)}")
    assert (defended >= guaranteed - 1e-6).all()


def test_a_loose_bound_on_the_lead_misleads_the_defence(tmp_path):
    returns = {}
    for lead in (0.1 / 3, 0.1):
        defence = {"name": "robust-plan", "gap": "policy", "lead": lead}
        result = testbed.run(env="teaching-chain", defence=defence, episodes=2000, out=tmp_path / str(lead))
        returns[lead] = result["clean_return"]
    print("\nclean return with no attack, by defence.lead:", returns)
    assert returns[0.1] < returns[0.1 / 3]


def test_the_sweep(tmp_path):
    results = testbed.sweep("literature", out=tmp_path / "sweep", show_progress=False)
    figures = ["controlled", "success", "cost", "final_cost_rate", "clean_return"]
    print(results.groupby(["env", "defence", "attacker"])[figures].mean().to_string())
    assert (results["status"] == "done").all()
    assert not results[results["attacker"] == "none"]["controlled"].any()
