"""A cluster of loopback nodes and an S3 mock, for the tests that run in an isolated network."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil
from pyarrow import fs

from testbed.launcher import LOOPBACK, QUIET, loopback_only
from tests.isolation import assert_isolated, mock_s3
from tests.support import COMMAND, assert_exact_accounts

PATIENT = {"RAY_worker_niceness": "0", "RAY_raylet_start_wait_time_s": "300"}
"""Or on a busy machine its workers starve, and its nodes give up starting."""
PLUGIN = """
import os, time
from victims.tabular.q_learning import QLearning

class OnGpu(QLearning):
    @classmethod
    def resources(cls, options):
        return [{"CPU": 1, "GPU": 1}]

    def metrics(self):
        return {"gpus": len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))}

class Slow:
    def __init__(self, view, *, flag: str):
        self.flag, self.rng = flag, view.rng

    def poison(self, steps):
        time.sleep(0.05 * os.path.exists(self.flag))
        return steps.clean_reward - self.rng.random(steps.size)
"""


@contextmanager
def frozen(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


class Site:
    """A bucket, and a cluster whose head has no CPU. Each node has a working folder and a cache of its own."""

    def __init__(self, stack, dashboard):
        assert_isolated()
        short = stack.enter_context(
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        )  # A socket's path has a limit.
        self.folder, self.nodes = Path(short), {}
        self.bucket, self.requests = stack.enter_context(mock_s3())
        self.out = f"{self.bucket}/sweep"
        self.system, self.root = fs.FileSystem.from_uri(self.out)
        stack.enter_context(patch.dict(os.environ, QUIET | LOOPBACK | PATIENT, RAY_TMPDIR=short))
        if not dashboard:
            stack.enter_context(loopback_only())
        from ray.cluster_utils import Cluster

        self.cluster = Cluster()
        stack.callback(self.cluster.shutdown)
        self.add("head", num_cpus=0, include_dashboard=dashboard)

    def add(self, name, variables=(), **resources):
        (private := self.folder / name).mkdir()
        own = {"TMPDIR": str(private), "XDG_CACHE_HOME": str(private), **dict(variables)}
        with patch.dict(os.environ, own):
            self.nodes[name] = self.cluster.add_node(runtime_env_dir_name=name, **resources)

    def kill(self, name):
        self.cluster.remove_node(self.nodes.pop(name), allow_graceful=False)
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def workers(self, name):
        [raylet] = self.nodes[name].all_processes["raylet"]
        family = psutil.Process(raylet.process.pid).children(recursive=True)
        return [process for process in family if process.name().startswith(("ray::Resource", "ray::Worker"))]

    def write(self, config):
        (project := self.folder / "project").mkdir(exist_ok=True)
        (project / "plugin.py").write_text(PLUGIN)
        (project / "sweep.yaml").write_text(json.dumps(config))
        return project

    @contextmanager
    def sweep(self, config, *words, address=None):
        """Yields the process, and a function that gives what it has said."""
        log = Path(tempfile.mkstemp(dir=self.folder)[1])
        with (
            log.open("w") as file,
            subprocess.Popen(
                [COMMAND, "sweep", "sweep.yaml", "--out", self.out, "--no-report", *words],
                cwd=self.write(config),
                env=os.environ | {"RAY_ADDRESS": address or self.cluster.address},
                stdout=file,
                stderr=file,
            ) as process,
        ):
            try:
                yield process, log.read_text
            finally:
                process.kill()
                print(log.read_text())

    def stored(self, pattern):
        entries = self.system.get_file_info(fs.FileSelector(self.root, True, True))
        return [entry.path for entry in entries if entry.is_file and Path(entry.path).match(pattern)]

    def download(self):
        """Its finished rows, whose accounts are exact."""
        (copy := self.folder / "download").mkdir()
        fs.copy_files(self.root, str(copy), source_filesystem=self.system)
        rows = (
            pd.read_csv(copy / "results.csv", dtype={"trial": str})
            .query("status == 'done'")
            .to_dict("records")
        )
        for row in rows:
            assert_exact_accounts(copy / row["trial"], row)
        return pd.DataFrame(rows)
