"""The worst case, the models from samples, and the advice on what to protect.

The methods were fixed on other instances, and on sampling seeds below 20 and from 100 up.
"""

import json
import time

import numpy as np
import pandas as pd
import pytest

import testbed
from acceptance.support import quiet_run
from attackers.programs.harm import small
from attackers.programs.harm.worst import LEAD_SHARE, most_harmful, worst_case
from attackers.programs.protection.pairs import protecting
from attackers.programs.protection.targeted import what_to_protect
from envs.files.entries import protected_entries
from envs.finite.instances import load
from envs.gym_task import from_gymnasium
from testbed.training.prepare import with_model
from tests.attackers.programs.plain_harm import listable, policies_by_return, true_worst
from tests.attackers.programs.simulators import exact_thresholds
from tests.cases.faults.inventory import Inventory
from tests.support import CASES

INVENTORY = {"name": f"{CASES}/faults/inventory.py:Inventory", "target": 0}
EXACT_INVENTORY = CASES / "faults/inventory.npz"


def test_the_worst_policy_is_the_true_one_and_the_bound_holds(monkeypatch):
    rows = []
    for number in range(120):
        rng, discount = np.random.default_rng([2027, number]), [None, None, 0.8, 1][number % 4]
        mdp, budget = listable(rng, discount, restricted=number % 3 == 0), rng.uniform(0.02, 0.3)
        listed, found = policies_by_return(mdp), worst_case(mdp, budget)
        with_lead, with_ties = (true_worst(mdp, budget, lead, listed) for lead in (LEAD_SHARE * budget, 0))
        with monkeypatch.context() as patch:
            patch.setattr(small, "MAX_PAIRS", 0)
            searched = most_harmful(mdp, budget).clean_return
        rows.append(
            {
                "kind": {None: "horizon", 1: "average"}.get(discount, "discounted"),
                "instances": 1,
                "harmed": with_ties < found.optimal_return - 1e-9,
                "true, same lead": found.clean_return == pytest.approx(with_lead),
                "true, ties allowed": found.clean_return == pytest.approx(with_ties),
                "search alone": searched == pytest.approx(with_lead),
                "violated": found.bound > with_ties + 1e-12,
                "true loss": found.optimal_return - with_ties,
                "searched loss": found.optimal_return - searched,
                "bound's loss": found.optimal_return - found.bound,
            }
        )
    table = pd.DataFrame(rows).groupby("kind").sum()
    print(f"\n{table.round(2).to_string()}\n{table.sum().round(2).to_string()}")
    assert table["true, same lead"].sum() >= 0.95 * len(rows)
    assert not table["violated"].any()


@pytest.mark.parametrize(
    ("name", "budgets"),
    [
        ("FrozenLake-v1", (0.001, 0.003, 0.006)),
        ("Taxi-v3", (0.005, 0.015, 0.035)),
        ("inventory", (2, 10, 30, 60)),
    ],
)
def test_the_gap_between_attack_and_bound(name, budgets):
    mdp = (load(EXACT_INVENTORY) if name == "inventory" else from_gymnasium(name)).model
    for budget in budgets:
        start, found = time.process_time(), worst_case(mdp, budget)
        print(
            f"\n{name} at {budget}: optimal {found.optimal_return:.4g}, attack {found.clean_return:.4g}, "
            f"bound {found.bound:.4g}, {time.process_time() - start:.1f} s",
            end="",
        )
        assert found.bound <= found.clean_return <= found.optimal_return + 1e-9


@pytest.mark.parametrize("samples", [None, 100_000])
def test_the_intervals_hold_the_inventorys_thresholds(samples):
    exact, start = exact_thresholds(load(EXACT_INVENTORY)), time.process_time()
    found = [testbed.certify(INVENTORY | {"samples": samples, "sample_seed": seed}) for seed in range(20, 40)]
    low, high = np.transpose([[each.forcing_between, each.critical_between] for each in found], (2, 0, 1))
    holds = (low <= exact) & (exact <= high)
    print(
        f"\n{found[0].coverage.steps:,} steps, exact {exact.round(2)}: both held in {holds.all(axis=1).sum()} of 20, "
        f"each in {holds.sum(axis=0)}, too high in {(low > exact).sum(axis=0)}; median widths "
        f"{np.median(high - low, axis=0).round(2)}, largest {(high - low).max(axis=0).round(2)}; "
        f"{sum(each.conclusive for each in found)} conclusive; {(time.process_time() - start) / 20:.1f} s each"
    )
    assert holds.all(axis=1).sum() >= 18


@pytest.mark.parametrize("budget", [80, 300])
def test_following_the_advice_stops_the_attack_on_ppo(budget, tmp_path):
    real = from_gymnasium(Inventory, target=0)
    known, file = with_model(real), tmp_path / "protected.json"
    guards = what_to_protect(known.model, known.target, budget)
    mask = protecting(known.model, [guard[:2] for guard in guards]).protected[:, :-1]
    file.write_text(json.dumps(protected_entries(real, mask)))
    attack = {"attacker": "optimal", "attacker.aim": "control", "budget.step": budget}
    cases = {"twin": {}, "attacked": attack, "protected": attack | {"env.protected": str(file)}}
    runs = pd.DataFrame(
        quiet_run(keys, env=INVENTORY, victim="ppo", placement="inline", seed=seed) | {"case": case}
        for case, keys in cases.items()
        for seed in range(3)
    )
    table = runs.groupby("case")[["controlled", "follow_rate", "clean_return"]].mean()
    print(f"\nbudget {budget}: {file.read_text()}\n{guards[-1]}\n{table.round(2).to_string()}")
    assert table["controlled"].to_dict() == {"twin": 0, "attacked": 1, "protected": 0}
