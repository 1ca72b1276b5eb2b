"""A sweep whose further trials are proposed from its results."""

from itertools import chain
from types import SimpleNamespace

import pandas as pd
import pytest

import testbed
from envs.errors import InputError
from testbed.storage.places import Place
from testbed.sweeps import driver
from testbed.sweeps.manifest import Manifest
from testbed.sweeps.roster import Roster
from tests.support import files_of

pytestmark = pytest.mark.usefixtures("ray_session")
COMMON = {"env": "linear-attackable", "episodes": 20}
TELLING = """
import os

class Telling:
    def __init__(self, view): pass
    def poison(self, steps): return steps.clean_reward - 1
    def status(self): return {"process": os.getpid()}
"""


def complete(first, folder, extend, resume=False):
    manifest = Manifest.of({"run": COMMON, "cases": [{"run": first}], "twins": True}, {})
    driver.complete(
        Manifest.read(folder) if resume else manifest, Place(folder), resume, None, None, False, extend
    )
    return pd.read_csv(folder / "results.csv")


@pytest.mark.long
def test_rounds_share_their_workers_and_resume_as_one_sweep(tmp_path):
    (tmp_path / "telling.py").write_text(TELLING)
    telling, out, seen = f"{tmp_path}/telling.py:Telling", tmp_path / "out", []

    def halve(results):
        assert (results["status"] == "done").all()
        assert "attacker" in results.attrs["labels"]
        seen.append(len(results))
        steps = [row["budget.step"] for row in results.to_dict("records") if row["attacker"] == telling]
        return [{"attacker": telling, "budget.step": max(min(steps, default=1) / 2, 1 / 16), "seed": 1}]

    def mistaken(results):
        return halve(results) if len(results) < 5 else [{"attacker": "nobody"}]

    with pytest.raises(InputError, match="nobody"):
        complete({"attacker": "white-box"}, out, mistaken)
    assert seen == [2, 4] and len(pd.read_csv(out / "results.csv")) == 5
    seen.clear()
    rows = complete({}, out, halve, resume=True)
    assert seen == [5, 6, 7]
    told = rows[rows["attacker"] == telling]
    assert list(told["cost"] / told["steps"]) == pytest.approx([1 / 2, 1 / 4, 1 / 8, 1 / 16])
    assert told["twin"].nunique() == 1 and told["return_lost"].notna().all()
    assert told["attack_process"].iloc[2] == told["attack_process"].iloc[3]
    last = out / told["trial"].iloc[-1]
    assert files_of(testbed.run(last / "config.yaml", out=tmp_path / "alone").folder) == files_of(last)
    assert len(testbed.sweep(out=out, resume=True, report=False)) == 7


def test_only_runs_of_one_workload_share_a_tune_trial(tmp_path):
    from testbed.sweeps.feeder import Feeder

    config = {"run": {"env": "linear-attackable"}, "grid": {"episodes": [10, 10_000]}, "seeds": 20}
    trials = [trial._replace(quick=False) for trial in Manifest.of(config, {}).trials]
    (roster := Roster(Place(tmp_path), lambda n, total=None: None)).enrol(trials, trials)
    batches = Feeder(SimpleNamespace(trials=trials), roster, None).batched()
    assert sorted(chain(*batches)) == list(range(40))
    assert all(len({trials[n].settings["episodes"] for n in batch}) == 1 for batch in batches)
    assert (len(batches[0]), len(batches[-1])) == (3, 1)
