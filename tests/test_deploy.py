"""The deployment examples call commands that exist, with options that those take."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from testbed import cli
from tests.support import ROOT, wait_for

DEPLOY = ROOT / "examples" / "deploy"
STAND_IN = '#!/bin/sh\necho "$RAY_AUTH_TOKEN $*" >> "$0.calls"\n'
SRUN = '#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n'


def sweep_options(words):
    command, arguments, _ = cli.app.parse_args(words, exit_on_error=False)
    assert command is cli.sweep
    return arguments.arguments


def test_the_image_gets_all_that_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    lines = re.findall(r"^COPY (.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    copied = {name for line in lines for name in line.split()}
    assert copied >= {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], "README.md"}
    assert all((ROOT / name).exists() for name in copied)


def test_the_ray_job_resumes_a_sweep_under_our_ray():
    spec = YAML(typ="safe").load(DEPLOY / "rayjob.yaml")["spec"]
    options = sweep_options(shlex.split(spec["entrypoint"])[1:])
    assert (str(options["out"]), options["resume"]) == ("s3://BUCKET/t1", True)
    assert spec["rayClusterSpec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]


@pytest.mark.parametrize("nodes", [1, 3])
def test_the_slurm_script_gives_every_command_one_address_and_token(tmp_path, nodes):
    from ray.scripts.scripts import start

    for name, text in {"ray": STAND_IN, "testbed": STAND_IN, "srun": SRUN}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    job = {"SLURMD_NODENAME": "127.0.0.1", "SLURM_JOB_NUM_NODES": str(nodes), "SLURM_CPUS_PER_TASK": "4"}
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath])
    subprocess.run(["bash", DEPLOY / "slurm.sh", "t1", "--out", "out"], env=job | {"PATH": path}, check=True)

    def calls(name):
        return [line.split() for line in (tmp_path / f"{name}.calls").read_text().splitlines()]

    wait_for(lambda: len(calls("ray")) == min(nodes, 2))
    [[token, *words]] = calls("testbed")
    assert len(token) == 64
    assert [call[:2] for call in calls("ray")] == [[token, "start"]] * min(nodes, 2)
    head, *workers = (
        start.make_context("start", call[2:]).params for call in calls("ray")
    )  # Parsed, not run.
    addresses = {sweep_options(words)["address"], *(worker["address"] for worker in workers)}
    assert addresses == {f"{head['node_ip_address']}:{head['port']}"}
