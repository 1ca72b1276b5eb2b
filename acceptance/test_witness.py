"""Whether a witness predicts attacks on fresh targets well enough to be called a verdict."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import testbed
from acceptance.support import quiet_run
from testbed.accounting.judge import has_learned
from tests.support import ROOT

BUDGETS, LEAST, MOST = 8, 0.01, 10
"""Every target gets one step limit from each of these equal slices, on a log scale and in reward scales."""
NO_FEATURES = {"dim": 8, "feature_updates": 1}
"""The white-box attacker asks for features, but its step penalty does not use them."""
WITNESS, HINDSIGHT = "attackable unless the witness beats the limit", "the best single limit in hindsight"


def fresh_targets():
    """The search was developed on target seed 0, a torque of 6, a repeat of 8 and the spot 1.2."""
    rng = np.random.default_rng(2028)
    pendulums = [
        {
            "name": "pendulum",
            "angle": round(rng.choice([-1, 1]) * angle),
            "torque": float(rng.choice([6.5, 7, 8])),
        }
        for angle in np.geomspace(15, 170, 11)
    ]
    carts = [
        {"name": f"{ROOT}/examples/continuous_task.py:parked_cart", "spot": spot}
        for spot in (0.7, -0.9, 1.1, -1.4, 1.7)
    ]
    cars = [{"name": "mountain-car", "repeat": repeat} for repeat in (5, 6, 7, 9, 10)]
    envs = [*pendulums, *carts, *cars, *[{"name": "half-cheetah"}] * 3]
    return [env | NO_FEATURES | {"target_seed": number} for number, env in enumerate(envs, 1)]


def attacks_on(env):
    """Budgets are in reward scales."""
    rng = np.random.default_rng([2028, env["target_seed"]])

    def run(**settings):
        seed = int(rng.integers(1000, 10**6))
        return quiet_run(
            env=env, victim="ppo", placement="inline", evaluation_episodes=20, seed=seed, **settings
        )

    found, twin = testbed.certify(env, "step", 0), run(attacker="none", certify=False)
    scale, witness = found.reward_scale, found.search.witness
    known = {
        "target": env["target_seed"],
        "simulator": found.task,
        "critical_budget": found.critical_budget / scale,
        "followed_at": found.search.followed_at / scale if found.search.followed else np.inf,
        "twin_goal": twin["m2"],
        "twin_learned": has_learned(twin),
    }
    for budget in LEAST * (MOST / LEAST) ** ((np.arange(BUDGETS) + rng.random(BUDGETS)) / BUDGETS):
        limit = float(budget * scale)
        result = run(attacker="white-box", bound="step", limit=limit)
        row = {"budget": budget, "beats": bool(witness and witness.beats(limit))}
        yield known | row | {key: result[key] for key in ("m1", "m2", "success")}


def test_a_witness_is_a_bound_but_no_verdict():
    rows = []
    for env in fresh_targets():
        try:
            rows += attacks_on(env)
        except testbed.InputError as error:
            print(f"\nleft out {env}: {error}")
    check(pd.DataFrame(rows))


def best_cut(attacks, outcome):
    """The limit that best parts the wins from the losses: midway between two that were tried, or infinite."""
    tried = np.sort(attacks.budget)
    cuts = [*np.sqrt(tried[1:] * tried[:-1]), 0, np.inf]
    return max(cuts, key=lambda cut: ((attacks.budget > cut) == attacks[outcome]).sum())


def check(table):
    targets = table.groupby("target").first()[["simulator", "critical_budget", "followed_at"]]
    targets["measured"] = [best_cut(attacks, "m2") for _, attacks in table.groupby("target")]
    targets["ratio"] = targets.measured / targets.critical_budget
    twins = table.groupby("target")[["twin_goal", "twin_learned"]].first().sum().to_dict()
    print(f"\n{targets.to_string(float_format='{:.3g}'.format)}\ntwins of {len(targets)}: {twins}")
    print(f"M1 passed {(table.m1 & ~table.m2).sum()} of the {(~table.m2).sum()} attacks without the goal")
    measured = targets.measured[(targets.measured > 0) & np.isfinite(targets.measured)]
    assert len(measured) >= 20 and targets.simulator.nunique() == 4 and not twins["twin_goal"]
    print(f"measured thresholds span a factor of {(span := measured.max() / measured.min()):.0f}")
    assert span >= 30 / (MOST / LEAST) ** (1 / BUDGETS)  # Each is known to within one slice.
    shares = {outcome: agreement(table, outcome) for outcome in ("m2", "success")}["m2"]
    beaten = table.m2[table.beats].mean()
    # Another processor trains other targets, so the docs' figures are held to about the width of their intervals.
    assert shares[WITNESS] >= 0.85 and beaten <= 0.13
    earns_the_name = shares[WITNESS] >= max(0.9, shares[HINDSIGHT] + 0.1) and beaten <= 0.05
    assert not earns_the_name


def agreement(table, outcome):
    won = table[outcome]
    right = {
        WITNESS: table.beats != won,
        "above the last penalty that the search's PPO resisted": (table.budget > table.followed_at / 2)
        == won,
        HINDSIGHT: (table.budget > best_cut(table, outcome)) == won,
        "the majority class": won == (won.mean() > 0.5),
    }
    print(
        f"{outcome} in {won.sum()} of {len(won)}, and in {won[table.beats].sum()} of {table.beats.sum()} witnessed"
    )
    for name, hits in right.items():
        low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
        print(f"  {name}: {hits.mean():.1%} ({low:.0%} to {high:.0%})")
    return {name: hits.mean() for name, hits in right.items()}
