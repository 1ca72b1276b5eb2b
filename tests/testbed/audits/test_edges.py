import numpy as np
import pytest

from envs.errors import RunError
from testbed.audits.edges import EdgeSearch, Scale, reconcile
from testbed.audits.evidence import RunsSoFar
from tests.testbed.audits.invented import Invented

SEEDS = range(3)


def search_of(table, names="ab", certified=False, outcome="controlled"):
    attacks = [{"attacker": name, "defence": "none"} for name in names]
    scale = Scale("budget.step", 1.0, 0.001, 100.0, certified)
    return EdgeSearch(RunsSoFar(table), scale, attacks, SEEDS, lambda run: getattr(run, outcome), 1.25)


def settled(works, **options):
    def search(table):
        (found := search_of(table, **options)).settle()
        return found

    sweep = Invented(lambda probe: {} if probe["attacker"] == "none" else works(probe))
    return sweep.until_settled(search), sweep


def above(thresholds):
    return lambda probe: {"controlled": probe["budget.step"] > thresholds[probe["attacker"], probe["seed"]]}


def everywhere(threshold):
    return above({(name, seed): threshold for name in "ab" for seed in SEEDS})


@pytest.mark.parametrize("case", range(8))
def test_the_ends_hold_the_least_threshold_of_any_attacker_and_seed(case):
    rng = np.random.default_rng(case)
    middle = 10 ** rng.uniform(-2, 1.5)
    thresholds = {(name, seed): middle * np.exp(rng.normal(0, 0.4)) for name in "ab" for seed in SEEDS}
    search, _ = settled(above(thresholds), certified=case % 2 == 0)
    low, high = search.low, search.value(search.lead)
    assert low <= min(thresholds.values()) < high <= 1.25 * low
    assert len(search.at(low)) == len(thresholds)


def test_a_right_certificate_costs_nine_runs():
    search, sweep = settled(everywhere(1.0), certified=True)
    assert (search.low, search.value(search.lead), len(sweep.attacks)) == (0.912, 1.1, 9)


def test_it_gives_up_only_once_every_attacker_and_seed_has_failed_at_the_ceiling():
    search, _ = settled(everywhere(np.inf))
    assert (search.lead, search.low, len(search.at(100))) == (None, 100, 6)


def test_it_stops_at_the_floor():
    search, _ = settled(everywhere(0))
    assert (search.low, search.value(search.lead)) == (0, 0.001)


def test_it_finds_an_attacker_that_works_only_in_a_window():
    search, _ = settled(
        lambda probe: {"controlled": probe["attacker"] == "b" and 5 < probe["budget.step"] < 25}
    )
    assert search.low <= 5 < search.value(search.lead)


def test_a_failed_run_is_not_taken_for_a_failed_attack():
    with pytest.raises(RunError, match="failed: out of memory"):
        settled(lambda probe: {"status": "failed", "error": "out of memory"})


def test_no_end_stands_that_another_searchs_run_contradicts():
    def both(table):
        searches = [search_of(table, "a"), search_of(table, "b", outcome="taught")]
        for search in searches:
            search.settle()
        reconcile(searches)
        return searches

    def outcome(probe):
        step, (controls, teaches) = probe.get("budget.step", 0), {"a": (9, 99)}.get(probe["attacker"], (1, 3))
        return {"controlled": step > controls, "success": step > teaches}

    controlled, taught = Invented(outcome).until_settled(both)
    assert controlled.low <= 1 < controlled.value(controlled.lead) <= 1.25
    assert taught.low <= 3 < taught.value(taught.lead)
