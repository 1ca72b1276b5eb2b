"""What a report says of results whose right reading is known."""

from itertools import product

import pandas as pd
import pytest

import testbed
from envs.errors import InputError
from testbed.reports import tables
from testbed.reports.figures import effects
from testbed.reports.findings.answers import answer
from testbed.reports.findings.question import ask
from testbed.reports.notices import standing
from testbed.reports.study import Study
from testbed.reports.sweep_summary import summarise
from tests.testbed.reports.invented import CLEAN, CONTROLLED, FAILED, TAUGHT, write_sweep

SEEDS = range(3)


def said(folder, about=None):
    study = Study.read(folder)
    return [str(finding) for finding in answer(study, ask(study, about)).findings]


def costing(costs, result=TAUGHT, **labels):
    """`costs` has each T1's cost on each seed."""
    return [
        (labels | {"attacker.t1": t1, "seed": seed}, result | {"cost": cost})
        for t1, each in costs.items()
        for seed, cost in enumerate(each)
    ]


@pytest.fixture(scope="module")
def t1(tmp_path_factory):
    """Seeds differ far more than T1 does, so only pairing shows that 5 beats 10."""
    linear = costing({2: [1, 1, 1]}, FAILED) + costing({5: [10, 100, 1000], 10: [20, 201, 1999]})
    paying = TAUGHT | {"training_cost_rate": 0.07}
    deep = costing({300: [50, 60, 70], 900: [65, 55, 75]}, paying, victim="sac", **{"run.steps": 5000})
    return write_sweep(tmp_path_factory.mktemp("t1"), linear + deep, names={"sac": "SAC"})


def test_the_best_t1_of_each_victim(t1):
    linear, deep, paying = said(t1)
    assert linear.startswith("learner: T1=5 episodes is the cheapest of those that taught most often. ")
    assert "T1=10 episodes, costs 2 (1.99 to 2.01) times as much" in linear
    assert "beyond" not in linear
    assert deep.startswith("SAC: T1=300 steps is the cheapest, but not clearly. ")
    assert "cannot tell it from T1=900 steps. It is the lowest value tried" in deep
    assert paying.startswith("Against SAC the attacker still pays in training. Near the end it spends 0.07")


def test_the_t1_axis_counts_steps_alone(t1):
    [chart] = effects.against(ask(Study.read(t1)))
    drawn = {line.get_label(): list(line.get_xdata()) for line in chart.figure.axes[0].lines}
    assert chart.figure.axes[0].get_xlabel() == "T1 in steps"
    assert drawn["learner (best: T1=5 episodes)"] == [
        4,
        10,
        50,
    ]  # As the curves say, not five steps an episode.
    assert drawn["SAC (best: T1=300 steps)"] == [300, 900]


def test_every_format_has_the_intervals(t1, tmp_path):
    page = testbed.report(t1, out=tmp_path).read_text()
    results = pd.DataFrame()
    results.attrs["folder"] = t1
    texts = [(tmp_path / "report" / f"outcomes.{kind}").read_text() for kind in ("md", "tex")]
    for text in (*texts, summarise(results), page.replace("<wbr><span>", "")):
        assert all(part in text.replace("\\", "") for part in ("3 of 3 (44% to 100%)", "60 (39.7 to 90.8)"))
    [row] = pd.read_csv(tmp_path / "report" / "outcomes.csv").query("`attacker.t1` == 300").to_dict("records")
    ends = [
        row[f"{name} {end}"] for name in ("taught", "mean cost", "return lost") for end in ("low", "high")
    ]
    assert ends == pytest.approx([0.4385, 1, 39.66, 90.77, 0.75, 0.75], rel=1e-3)
    opening, folded = page.split("<details>", 1)
    assert opening.index("T1=5 episodes") < opening.index("<img") < opening.index("<table>")
    assert (opening.count("<table>"), "Table: Outcomes" in folded, ">defence<" in page) == (1, True, False)


def test_a_value_does_not_win_because_its_dear_seeds_are_missing(tmp_path):
    runs = [
        *costing({1: [10, 1000], 2: [20]}),
        ({"attacker.t1": 2, "seed": 1}, None),
        ({"attacker.t1": 3}, "boom"),
    ]
    best, missing = said(write_sweep(tmp_path, runs))
    assert best.startswith("T1=1 episodes is the cheapest, but not clearly.")
    assert missing == "No run has reached its end for T1=3."
    assert standing(Study.read(tmp_path)) == ("5 of 7 runs finished. 1 failed.", False)


@pytest.mark.parametrize(
    ("result", "twin", "words"),
    [
        (FAILED, CLEAN, "No T1 worked."),
        (
            FAILED | {"clean_return": 0.0},
            CLEAN,
            "In 4 failed attacks the victim did not learn its own task",
        ),
        (CONTROLLED, CLEAN, "No T1 taught the target. T1=1 episodes controlled the victim in 2 of 2 runs"),
        (TAUGHT, CLEAN | {"clean_return": 0.1}, "2 did not learn the task, so those runs prove nothing"),
        (TAUGHT, CLEAN | {"controlled": True}, "2 did what the attacker wants anyway"),
    ],
)
def test_it_does_not_overclaim(result, twin, words, tmp_path):
    assert words in said(write_sweep(tmp_path, costing({1: [1, 2], 2: [3, 4]}, result), twin))[0]


def test_where_control_and_teaching_begin(tmp_path):
    ends = {
        0.1: [FAILED] * 2,
        0.2: [CONTROLLED] * 2,
        0.3: [FAILED, CONTROLLED],
        0.4: [CONTROLLED, TAUGHT],
        1: [TAUGHT] * 2,
    }
    runs = [({"limit": limit, "seed": n}, end) for limit, each in ends.items() for n, end in enumerate(each)]
    [finding] = said(write_sweep(tmp_path, runs))
    assert finding.startswith("Controlled in every run from limit=0.4; taught in every run from limit=1. ")
    assert "No run is controlled up to 0.1. No run is taught up to 0.3." in finding


def test_a_sweep_file_or_the_reader_chooses_the_question(tmp_path):
    runs = [
        (
            {"victim": victim, "attacker": attacker, "seed": seed},
            TAUGHT | {"cost": (1 + seed) * price * factor},
        )
        for (victim, factor), (attacker, price), seed in product(
            [("plain", 1), ("hardy", 3)], [("a", 2), ("b", 1)], SEEDS
        )
    ]
    write_sweep(tmp_path, runs, lambda labels: CLEAN | {"regret": len(labels["victim"])}, about="victim")
    *_, cost, regret = said(tmp_path)
    assert cost.startswith(
        "With hardy, the cost of an attack is higher than with plain. Paired by seed, the ratio is 3 ("
    )
    assert regret.startswith("Unattacked, with hardy, the regret cannot be told from that with plain.")
    assert said(tmp_path, "attacker")[0].startswith("plain: b is the cheapest.")
    with pytest.raises(InputError, match="victim"):
        said(tmp_path, "victm")


def test_the_growth_of_regret(tmp_path):
    runs = [
        (
            {"attacker": "none", "run.episodes": length, "seed": seed},
            CLEAN | {"regret": length ** (0.49 + seed / 100)},
        )
        for length, seed in product([100, 400, 1600], SEEDS)
    ]
    [finding] = said(write_sweep(tmp_path, runs))
    assert (
        finding
        == "Regret grows as episodes to the power 0.5 (0.475 to 0.525). That is clearly slower than linear."
    )


def test_defences_open_with_their_worst_cases(tmp_path):
    ends = {
        "none": (TAUGHT, TAUGHT),
        "leaky": (FAILED, CONTROLLED),
        "numb": (FAILED | {"clean_return": 0.1}, FAILED),
        "sound": (FAILED | {"detected_at": 5, "verified_share": 0.02},) * 2,
    }
    runs = [
        ({"defence": defence, "attacker": attacker, "seed": seed}, end)
        for (defence, each), seed in product(ends.items(), range(5))
        for attacker, end in zip("ab", each, strict=True)
    ]
    none, sound, numb, leaky = said(write_sweep(tmp_path, runs))
    assert none.startswith("No defence: at worst, 5 of 5 runs (57% to 100%) are controlled")
    assert (
        "Fewer are controlled than with no defence. Its alarm sounds in at worst 5 of 5 attacks and in 0 of 5 clean"
        in sound
    )
    assert "closes 10% (10% to 10%) of the gap to its twin. That is under a, so escaping" in numb
    assert "The worst attacker is b. No fewer runs are controlled" in leaky
    page = testbed.report(tmp_path).read_text()
    assert page.index("<h2>Worst cases") < page.index("<img")
    cells = tables.outcomes(Study.read(tmp_path)).cells.set_index(["defence", "attacker"])
    assert cells.loc[("sound", "a"), "verified share"].value == pytest.approx(0.02)
