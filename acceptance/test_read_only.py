"""A read-only installation and no writable home, as in a container."""

import os
import shutil
import tempfile

import pytest

from testbed import PACKAGES
from tests.support import ROOT, command


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    """Its environment. A file stands wherever a folder is wanted, which stops root too."""
    site = tmp_path_factory.mktemp("site")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, site / package, ignore=shutil.ignore_patterns("__pycache__"))
    for marker in site.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    homes = ("NUMBA_CACHE_DIR", "TESTBED_CACHE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
    usual = {name: value for name, value in os.environ.items() if name not in homes}
    with tempfile.TemporaryDirectory() as scratch:  # Its path is short enough for Ray's sockets.
        yield usual | {"PYTHONPATH": str(site), "HOME": os.devnull, "TMPDIR": scratch}


@pytest.mark.parametrize(
    "words",
    [
        "run env=frozen-lake attacker=white-box episodes=50",
        "run env=pendulum victim=ppo attacker=adaptive-target steps=1024 certify=false",
        "sweep demo episodes=50 seeds=1",
    ],
)
def test_it_runs(words, container, tmp_path):
    done = command(*words.split(), "--out", "out", cwd=tmp_path, env=container)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert list(tmp_path.rglob("result.json"))
