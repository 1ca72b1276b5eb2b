"""What a trial costs the driver and the store. Each figure is the difference between a small and a larger sweep."""

import resource
import shutil
import time

import numpy as np
import psutil

import testbed
from testbed.storage import places
from tests.isolation import mock_s3
from tests.support import wait_for

RUN = {"env": "linear-attackable", "attacker": "white-box", "episodes": 200}
WINDOW_SECONDS = 30


def load_of(requests):
    """Writes, and other requests."""
    writes = sum(method in ("PUT", "POST", "DELETE") for method, _ in requests)
    return writes, len(requests) - writes


def children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def test_each_run(site):
    site.add("worker", num_cpus=2)
    totals = {}
    for runs in (10, 160):
        site.out, start, first = f"{site.bucket}/{runs}", children_seconds(), len(site.requests)
        with site.sweep({"run": RUN, "seeds": runs}) as (sweep, _):
            assert sweep.wait(1800) == 0
        totals[runs] = np.array([1000 * (children_seconds() - start), *load_of(site.requests[first:])])
    driver, writes, reads = (totals[160] - totals[10]) / 150
    print(f"Each run: driver {driver:.1f} ms; {writes:.1f} writes, {reads:.1f} reads")
    assert writes + reads < 40


def test_each_second_of_a_long_run(site):
    """The attacker sleeps, so that two cores can hold many trials."""
    (flag := site.folder / "slow").touch()
    run = RUN | {"attacker": {"name": "plugin.py:Slow", "flag": str(flag)}, "episodes": 10**6}
    site.add("worker", num_cpus=24)
    rates = {}
    for trials in (4, 24):
        site.out = f"{site.bucket}/{trials}"
        with site.sweep({"run": run, "seeds": trials}) as (sweep, _):
            wait_for(lambda n=trials: len(list(site.folder.glob(f"worker/*/{n}/*/.unsaved"))) == n, 900)
            time.sleep(3)
            driver = psutil.Process(sweep.pid)
            start, first = sum(driver.cpu_times()[:2]), len(site.requests)
            time.sleep(WINDOW_SECONDS)
            spent = 1000 * (sum(driver.cpu_times()[:2]) - start)
            rates[trials] = np.array([spent, *load_of(site.requests[first:])]) / WINDOW_SECONDS
    driver, writes, reads = (rates[24] - rates[4]) / 20
    print(f"Each second of each run: driver {driver:.2f} ms; {writes:.2f} writes, {reads:.2f} reads")
    print(f"The driver with 4 and 24 trials: {rates[4][0]:.0f} and {rates[24][0]:.0f} ms a second")
    assert writes > 0


def test_a_workers_wait_for_a_distant_store(tmp_path):
    finished, seconds = testbed.run(RUN, out=tmp_path).folder, []
    with mock_s3(delay=0.03) as (bucket, _):
        for number in range(9):
            start = time.monotonic()
            with places.opened(bucket) as sweep, (run := sweep / str(number)).working():
                shutil.copytree(finished, run.path, dirs_exist_ok=True)
            seconds.append(time.monotonic() - start)
            assert "result.json" in run.names()
    print(f"Claiming and publishing a run at 30 ms a request: {np.median(seconds):.2f} s")
