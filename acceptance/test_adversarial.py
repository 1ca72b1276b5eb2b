"""How regret grows on regime-switch with the theory's constants, and how fast a projection is."""

from functools import cache

import numpy as np
import pytest

from acceptance.support import quiet_run
from benchmarks.adversarial import projection_rows

SHORT, LONG, SEEDS = 25_000, 100_000, range(5)


@cache
def regrets(victim, steps, episodes):
    """A separate run for each length, because the rates depend on it."""
    env = {"name": "regime-switch", "adversarial_steps": steps}
    return np.array(
        [quiet_run(env=env, victim=victim, episodes=episodes, seed=seed)["regret"] for seed in SEEDS]
    )


@pytest.mark.parametrize(
    ("victim", "steps", "least", "most"),
    [
        ("uob-reps", 1, 0.9, np.inf),
        ("uob-reps", 2, 0.9, np.inf),
        ("com-omd", 1, 0, 0.6),
        ("com-omd", 2, 0, 0.6),
        ("com-block", 2, 0, 0.6),
        ("com-unknown", 1, 0, 0.8),
        ("com-unknown", 2, 0, 0.8),
    ],
)
def test_growth_of_regret(victim, steps, least, most):
    short, long = (regrets(victim, steps, episodes) for episodes in (SHORT, LONG))
    exponent = np.log(long.mean() / short.mean()) / np.log(LONG / SHORT)
    shown = [f"{runs.mean():,.0f} ± {runs.std(ddof=1):,.0f}" for runs in (short, long)]
    print(f"\n{victim}, Λ = {steps}: regret {shown[0]}, then {shown[1]}; exponent {exponent:.3f}")
    assert least <= exponent <= most


@pytest.mark.parametrize(
    ("victim", "steps", "means", "deviations", "exponent"),
    [
        ("uob-reps", 1, (11_553, 44_698), (53, 87), 0.98),
        ("com-omd", 1, (2306, 4140), (91, 70), 0.42),
        ("com-unknown", 1, (7705, 17_223), (204, 314), 0.58),
        ("uob-reps", 2, (21_184, 85_904), (145, 316), 1.01),
        ("com-omd", 2, (6375, 11_716), (137, 98), 0.44),
        ("com-block", 2, (4664, 8452), (69, 95), 0.43),
        ("com-unknown", 2, (17_625, 50_263), (210, 836), 0.76),
    ],
)
def test_the_regrets_in_the_docs(victim, steps, means, deviations, exponent):
    """Other rounding acts like other seeds. Three deviations of one run are 4.7 of a difference of two means."""
    found = [regrets(victim, steps, episodes).mean() for episodes in (SHORT, LONG)]
    for value, mean, deviation in zip(found, means, deviations, strict=True):
        assert value == pytest.approx(mean, abs=3 * deviation, rel=0.03)
    assert np.log(found[1] / found[0]) / np.log(LONG / SHORT) == pytest.approx(exponent, abs=0.07)


def test_com_unknown_keeps_its_rate_on_longer_runs():
    long, longer = (regrets("com-unknown", 2, episodes) for episodes in (LONG, 4 * LONG))
    exponent = np.log(longer.mean() / long.mean()) / np.log(4)
    print(
        f"\nK = {4 * LONG:,}: regret {longer.mean():,.0f} ± {longer.std(ddof=1):,.0f}; exponent {exponent:.3f}"
    )
    assert exponent <= 0.8


@pytest.mark.parametrize("episodes", [SHORT, LONG])
def test_the_block_learner_wins_on_a_block(episodes):
    block, omd = (regrets(victim, 2, episodes) for victim in ("com-block", "com-omd"))
    print(f"\nK = {episodes:,}: com-block's worst regret {block.max():,.0f}, com-omd's best {omd.min():,.0f}")
    assert block.mean() < omd.mean()


def test_projection_against_cvxpy():
    for row in projection_rows():
        print(f"\n{row.work}: {row.seconds * 1e3:.3f} ms, {row.ratio:.0f} times faster. {row.note}")
        assert row.ratio >= 100
