import json
import shutil
import sys

import pandas as pd
import pytest

import testbed
from envs.errors import InputError, RunError
from testbed import cli
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings.keys import merge
from testbed.settings.plan import make_plan
from tests.support import ROOT, assert_exact_accounts, scalars

FAULTY = f"{ROOT}/tests/testbed/sweeps/faulty.py"
SMALL = {"env": "linear-attackable", "attacker": "white-box", "episodes": 1000}
in_ray = pytest.mark.usefixtures("ray_session")


@in_ray
def test_a_sweep_has_a_folder_a_row_and_curves_for_each_run(tmp_path):
    tmp_path /= "mes résultats #1 [100%]?"
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    config = {
        "run": SMALL,
        "grid": {"env.instance": [0, 1, 2], "budget.step": [0.5, 2]},
        "seeds": 3,
        "twins": True,
    }
    results = testbed.sweep(config, out=tmp_path)
    table = pd.read_csv(tmp_path / "results.csv")
    assert len(results) == len(table) == 27
    assert (tmp_path / "report.html").exists()
    for row in table.to_dict("records"):
        assert_exact_accounts(tmp_path / row["trial"], row)
    row = table.iloc[17]
    alone = testbed.run(tmp_path / row["trial"] / "config.yaml", out=tmp_path / "alone")
    assert (alone.folder / "episodes.csv").read_bytes() == (
        tmp_path / row["trial"] / "episodes.csv"
    ).read_bytes()
    tags = scalars(tmp_path / row["trial"])
    for tag in (
        "attack/cost",
        "attack/cumulative_cost",
        "attack/policy_distance",
        "return/clean",
        "return/poisoned",
    ):
        assert [event.step for event in tags[tag]] == list(range(50, 5001, 50))
    assert tags["attack/cumulative_cost"][-1].value == pytest.approx(row["cost"])
    [content] = EventAccumulator(str(tmp_path / row["trial"])).Reload().PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert hparams["budget.step"].number_value == 2
    with pytest.raises(InputError, match="episodes was 1000 and is now 5"):
        testbed.sweep(config, episodes=5, out=tmp_path, resume=True)
    with pytest.raises(InputError, match="already holds results"):
        testbed.sweep(config, out=tmp_path)


@in_ray
def test_a_lost_attacker_is_recovered_with_exact_accounts(tmp_path):
    attacker = {"name": f"{FAULTY}:Faulty", "fault": "exit", "once": str(tmp_path / "died")}
    run = SMALL | {"attacker": attacker, "episodes": 100, "placement": "actor", "checkpoint_seconds": 1e-3}
    [row] = testbed.sweep({"run": run}, out=tmp_path / "sweep", report=False).to_dict("records")
    assert (tmp_path / "died").exists()
    assert (row["status"], row["cost"]) == ("done", pytest.approx(250))
    assert_exact_accounts(tmp_path / "sweep" / row["trial"], row)
    (tmp_path / "died").unlink()
    with pytest.raises(RunError, match="actor was lost"):
        testbed.run(run, out=tmp_path / "run")
    assert testbed.run(out=tmp_path / "run", resume=True)["cost"] == pytest.approx(250)


@in_ray
@pytest.mark.long
def test_a_search_stops_hopeless_trials_and_ranks_failures_last(tmp_path):
    search = {
        "space": {"attacker.delta": {"loguniform": [0.05, 5]}},
        "samples": 12,
        "scheduler": {"name": "asha"},
    }
    run = SMALL | {"attacker": "adaptive-target", "episodes": 4000}
    results = testbed.sweep({"run": run, "search": search, "twins": True}, out=tmp_path)
    ranked = results.dropna(subset="rank").sort_values("rank")
    assert (results["status"] == "done").all()
    assert 0 < ranked["stopped_early"].sum() == (ranked["episodes"] < 4000).sum() < 12
    assert ranked["success"].is_monotonic_decreasing
    assert set(ranked["success"]) == {True, False}
    assert ranked["cost"].iloc[0] == ranked.query("success and not stopped_early")["cost"].min()
    assert not results.query("attacker == 'none'")["stopped_early"].any()


@in_ray
def test_more_than_the_cluster_has_is_refused(tmp_path):
    run = {"env": "linear-attackable", "victim": {"name": "ppo", "num_env_runners": 8}}
    with pytest.raises(InputError, match="needs 9 CPU at once, and the cluster has 2 CPU.*num_env_runners"):
        testbed.sweep({"run": run}, out=tmp_path / "sweep")
    with pytest.raises(InputError, match="needs 8 CPU"):
        testbed.run(run, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_faulty_environment_is_named(tmp_path):
    with pytest.raises(InputError, match="NanEnv.*NaN"):
        testbed.run(
            env={"name": f"{FAULTY}:NanEnv", "horizon": 5}, victim="ppo", placement="inline", out=tmp_path
        )


@in_ray
@pytest.mark.filterwarnings("ignore:Cyclopts application invoked")
def test_a_failing_trial_gets_a_row_and_the_rest_go_on(tmp_path, monkeypatch, capsys):
    config = {
        "run": SMALL | {"attacker": f"{FAULTY}:Faulty", "episodes": 100},
        "grid": {"attacker.fault": ["nan", "none"]},
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(config))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["testbed", "sweep", "sweep.yaml", "--out", "out", "--no-report"])
    assert cli.main() == 1
    table = pd.read_csv(tmp_path / "out" / "results.csv")
    assert list(table["status"]) == ["failed", "done"]
    assert "Faulty gave NaN" in table["error"][0]
    assert "Faulty gave NaN" in capsys.readouterr().out


@in_ray
def test_a_resumed_sweep_does_only_what_is_missing(tmp_path):
    """One trial finished, one stopped at its last checkpoint, and one never started."""
    whole = testbed.sweep({"run": SMALL, "seeds": 3}, out=tmp_path, report=False)
    finished, stopped, unstarted = folders = [tmp_path / trial for trial in whole["trial"]]
    episodes = [(folder / "episodes.csv").read_bytes() for folder in folders]
    written = (finished / "result.json").stat().st_mtime_ns
    shutil.rmtree(stopped), shutil.rmtree(unstarted)
    plan = make_plan(merge(SMALL, {"seed": 1}))
    stopped.mkdir()
    with Experiment(plan, assemble(plan), stopped, {}, {}) as experiment:
        while experiment.position < 500:
            experiment.advance()
        experiment.save()
    assert list(testbed.sweep(out=tmp_path, resume=True, report=False)["status"]) == ["done"] * 3
    assert [(folder / "episodes.csv").read_bytes() for folder in folders] == episodes
    assert (finished / "result.json").stat().st_mtime_ns == written
