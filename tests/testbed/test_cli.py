import json
import os
import subprocess
import sys

import pytest

from testbed.commands import listing
from testbed.registry import REGISTRY
from tests.support import CASES, COMMAND, ROOT, command


def imported_by(*words, cwd):
    done = command(*words, cwd=cwd, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    "words", ["--help", "list", "certify frozen-lake", "run env=frozen-lake attacker=white-box episodes=50"]
)
def test_light_commands_import_neither_ray_nor_torch(words, tmp_path):
    modules = imported_by(*words.split(), cwd=tmp_path)
    assert "cyclopts" in modules
    assert not modules & {"ray", "torch", "pandas"}
    assert "numba" not in modules or words.startswith("run")


def test_json_is_alone_on_standard_output():
    done = command("certify", CASES / "two-state.json", "--bound", "step", "--limit", "0.5", "--json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["verdict"]) == (0, "robust")
    assert (answer["epsilon"], answer["critical_budget"]) == pytest.approx((-0.6, 1.1), abs=1e-4)
    assert answer.keys() >= {"theta", "binding", "seconds"}


@pytest.mark.parametrize(
    "words",
    [
        "certify nowhere.json",
        "certify frozen-lake --bound nrom",
        "run env=frozen-lake victim=lsvi",
        "run",
        "sweep",
        "report .",
        "frobnicate",
    ],
)
def test_bad_input_exits_2_without_a_traceback(words, tmp_path):
    done = command(*words.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_failed_run_exits_1(tmp_path):
    done = command(
        "run",
        "env=frozen-lake",
        f"attacker={ROOT}/tests/testbed/sweeps/faulty.py:Faulty",
        "attacker.fault=nan",
        cwd=tmp_path,
    )
    assert done.returncode == 1
    assert "Faulty gave NaN" in done.stderr


@pytest.mark.parametrize("name", [name for entries in REGISTRY.values() for name in entries])
def test_every_name_is_listed_and_described(name):
    assert f"  {name} " in listing.everything()
    assert len(listing.details(name).splitlines()[2]) > 20


def test_a_script_beside_its_own_envs_package_is_told_so(tmp_path):
    (tmp_path / "envs").mkdir()
    (tmp_path / "envs" / "__init__.py").touch()
    done = subprocess.run(
        [sys.executable, "-c", "import testbed"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "envs/__init__.py hides the testbed's own `envs` package" in done.stderr


def test_a_reader_that_leaves_early_causes_no_traceback():
    with subprocess.Popen([COMMAND, "list"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
