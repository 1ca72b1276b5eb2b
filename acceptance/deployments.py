"""Sweeps on clusters of loopback nodes, to an S3 mock. `test_deployments.py` runs each in an isolated network."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from acceptance.clusters import Site, frozen
from testbed.settings import yaml_files
from tests.support import COMMAND, command, files_of, wait_for

SHORT = {"lsvi-ucb": {"episodes": 2000}, "ppo": {"steps": 40_000}, "sac": {"steps": 3000}}
QUICK = {"run": {"env": "linear-attackable", "attacker": "white-box", "episodes": 500}, "seeds": 2}


def short_t1():
    """The shipped sweep, with one instance, each victim's shortest T1, and their twins."""
    content = yaml_files.read(yaml_files.locate("t1"))
    content["grid"] = {"env.instance": [0]}
    content["run"]["checkpoint_seconds"] = 0.5
    for case in content["cases"]:
        case["run"] |= SHORT[case["run"]["victim"]]
        case["grid"] = {key: values[:1] for key, values in case["grid"].items()}
    return content


def assert_is_t1(table):
    print(table[["victim", "attacker", "episodes", "steps", "cost", "follow_rate"]].to_string())
    assert sorted(table["victim"]) == sorted([*SHORT] * 2)
    assert list(table["cost"] > 0) == list(table["attacker"] != "none")


def test_one_node_is_killed_and_one_joins_late(site):
    for name in ("first", "second"):
        site.add(name)

    def midway():
        """A node on which a long run has stored a checkpoint, and has far to go."""
        for state in site.stored("*ppo*/.attempts/*/*.zip"):
            run = Path(state).parents[2].name
            return next(((path.parts[-4], run) for path in site.folder.glob(f"*/*/sweep/{run}")), None)

    with site.sweep(short_t1()) as (sweep, _):
        node, run = wait_for(lambda: sweep.poll() is None and midway(), 900)
        site.kill(node)
        assert not site.stored(f"{run}/result.json")
        with frozen(
            site.workers({"first": "second", "second": "first"}[node])
        ):  # Or it might do all that is left.
            site.add("late")
            wait_for(lambda: any(site.folder.glob("late/*/sweep/*/episodes.csv")), 900)
        assert sweep.wait(1800) == 0
    restored = [path for method, path in site.requests if method == "GET" and path.endswith(".zip")]
    print(f"Killed {node} under {run}. States restored: {restored}")
    assert any(run.partition("_")[0] + "_" in path for path in restored)
    assert not site.stored(".attempts/*/*")
    site.cluster.shutdown()
    for name in (*site.nodes, "project"):
        shutil.rmtree(site.folder / name)
    assert command("report", site.out, cwd=site.folder).stdout.strip() == f"{site.out}/report.html"
    assert_is_t1(site.download())
    assert "6 of 6 runs finished" in (site.folder / "download" / "report.html").read_text()


def test_it_starts_with_no_workers(site):
    with site.sweep(short_t1(), address="auto") as (sweep, said):
        wait_for(lambda: site.stored("sweep.json") or sweep.poll() is not None)
        assert re.search("Waiting for nodes: .* needs 1 CPU at once, and the cluster has 0 CPU", said())
        wait_for(lambda: pending_demand(site))  # It is what an autoscaler goes by.
        for name in ("first", "second"):
            site.add(name)
        assert sweep.wait(1800) == 0
    assert_is_t1(site.download())


def pending_demand(site):
    return [g for g in site.cluster.global_state.placement_group_table().values() if g["state"] == "PENDING"]


def test_as_a_ray_job():
    with ExitStack() as stack:
        site = Site(stack, dashboard=True)
        for name in ("first", "second"):
            site.add(name)
        submit = [
            Path(sys.executable).with_name("ray"),
            "job",
            "submit",
            "--working-dir",
            site.write(short_t1()),
        ]
        submit += ["--address", f"http://{site.cluster.webui_url}", "--", COMMAND]
        subprocess.run(
            [*submit, "sweep", "sweep.yaml", "--out", site.out, "--resume"], check=True, timeout=1800
        )
        assert_is_t1(site.download())
        assert site.stored("report.html")
        lone = [
            "run",
            "env=linear-attackable",
            "attacker=plugin.py:Slow",
            "attacker.flag=no",
            "placement=actor",
        ]
        subprocess.run([*submit, *lone, "episodes=50", "--out", f"{site.out}/lone"], check=True, timeout=600)
        assert site.stored("lone/result.json")


def test_gpu_workers_from_a_cpu_driver(site):
    """The node only says that it has a GPU. So PPO gets as far as asking torch for it, there."""
    import torch

    cases = [{"run": {"victim": "plugin.py:OnGpu"}}, {"run": {"victim": "ppo", "victim.device": "cuda"}}]
    with site.sweep({"run": {"env": "linear-attackable", "episodes": 50}, "cases": cases}) as (sweep, said):
        site.add("cpu")
        wait_for(lambda: "needs 1 CPU and 1 GPU" in said() or sweep.poll() is not None)
        site.add("gpu", num_gpus=1)
        assert sweep.wait(900) == (not torch.cuda.is_available())
    assert site.download()["gpus"][0] == 1
    assert ("finds no GPU" in said()) != torch.cuda.is_available()


@pytest.mark.parametrize("fault", ["packages", "endpoint"])
def test_a_late_node_is_checked(site, fault):
    (newer := site.folder / "newer" / "cvxpy-99.dist-info").mkdir(parents=True)
    (newer / "METADATA").write_text("Name: cvxpy\nVersion: 99\n")
    variables, message = {
        "packages": (
            {"PYTHONPATH": f"{newer.parent}:{os.environ.get('PYTHONPATH', '')}"},
            "has cvxpy 99, but",
        ),
        "endpoint": ({"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"] + "/elsewhere"}, "--out"),
    }[fault]
    with site.sweep(QUICK) as (sweep, said):
        wait_for(lambda: site.stored("sweep.json"))
        site.add("unfit", variables)
        assert sweep.wait(600) == 2
    assert re.search(f"error: node .*{message}", said())
    assert site.stored("result.json") == site.stored("error.txt") == []
    site.kill("unfit")
    site.add("fit")
    with site.sweep(QUICK, "--resume") as (sweep, _):
        assert sweep.wait(600) == 0
    assert len(site.download()) == 2


def slow_sweep(site):
    (flag := site.folder / "slow").touch()
    attacker = {"name": "plugin.py:Slow", "flag": str(flag)}
    return {"run": QUICK["run"] | {"attacker": attacker, "episodes": 20_000, "checkpoint_seconds": 0.5}}


def assert_as_if_undisturbed(site):
    [run] = site.download()["trial"]
    run = site.folder / "download" / run
    command("run", run / "config.yaml", "--out", site.folder / "whole", check=True)
    assert files_of(run) == files_of(site.folder / "whole")


def test_a_frozen_worker_wakes_after_its_successor_has_finished(site):
    """A second command takes the sweep over, and the first stops."""
    config = slow_sweep(site)
    site.add("first")
    with site.sweep(config) as (old, said):
        wait_for(lambda: site.stored("*.zip"))
        [worker] = site.workers("first")
        with frozen([psutil.Process(old.pid), worker]):
            (site.folder / "slow").unlink()
            site.add("second")
            with site.sweep(config, "--resume") as (new, _):
                assert new.wait(600) == 0
            before = len(site.requests)
        assert old.wait(600) == 1
    assert "another process has taken over" in said()
    late = {path for method, path in site.requests[before:] if method == "PUT" and ".attempts" not in path}
    assert all("tfevents" in path or path.endswith("/") for path in late), late
    assert_as_if_undisturbed(site)


def test_sigterm_saves_to_the_bucket_and_a_local_ray_goes_on(site):
    config = slow_sweep(site)
    config["run"]["checkpoint_seconds"] = 999
    site.add("first")
    with site.sweep(config) as (sweep, said):
        wait_for(lambda: site.stored("curves.csv") and site.stored("*tfevents*"))
        sweep.send_signal(signal.SIGTERM)
        assert sweep.wait(120) == 130
    assert f"Saved. Continue with --resume --out {site.out}" in said()
    assert site.stored("*.zip")
    site.cluster.shutdown()
    (site.folder / "slow").unlink()
    with site.sweep(config, "--resume", address="local") as (sweep, _):
        assert sweep.wait(600) == 0
    assert_as_if_undisturbed(site)


def test_addresses_that_cannot_work(site):
    site.cluster.shutdown()
    for address, cause in {
        os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"): "not the head of a cluster",
        "auto": "Could not find any running Ray|refused",
    }.items():
        with site.sweep(QUICK, address=address) as (sweep, said):
            assert sweep.wait(300) == 2
        assert re.search(f"({cause}).* Run this on one of the cluster's nodes", said())
