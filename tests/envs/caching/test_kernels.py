"""numba's disk cache, on a small installation whose one kernel reaches into three other files."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from envs.caching import home
from envs.errors import InputError
from tests.support import ROOT

SOURCES = {
    "__init__.py": "",
    "constant.py": "FACTOR = 2",
    "callee.py": """
from numba.extending import register_jitable
from victims.constant import FACTOR
scaled = register_jitable(lambda x: FACTOR * x)
""",
    "enclosed.py": """
from numba.extending import register_jitable
@register_jitable
def shifted(x):
    return x + 100
""",
    "caller.py": """
from numba import njit
import envs
from victims import callee
@njit(cache=True)
def direct(x):
    return callee.scaled(x)
def around(inner):
    return njit(cache=True)(lambda x: inner(x))
""",
    "unrelated.py": "",
}
PROGRAM = """
from victims import caller, enclosed
{meanwhile}
kernels = caller.direct, caller.around(enclosed.shifted)
print(*(kernel(1) for kernel in kernels), sum(len(kernel.stats.cache_hits) for kernel in kernels))
"""


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(ROOT / "envs", site / "envs", ignore=shutil.ignore_patterns("__pycache__"))
    (site / "victims").mkdir()
    for name, source in SOURCES.items():
        (site / "victims" / name).write_text(source)
    return site


def results(site, meanwhile="", **variables):
    """The two kernels' values, and how many of them came from the cache."""
    ours = ("NUMBA_CACHE_DIR", "TESTBED_CACHE", "XDG_CACHE_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in ours} | variables
    words = [sys.executable, "-B", "-c", PROGRAM.format(meanwhile=meanwhile)]
    return subprocess.check_output(words, cwd=site, env=environment, text=True).split()


def edit(file, old, new):
    """As an installer may, it keeps the file's size and time."""
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_upgrade_gives_new_kernels_wherever_they_are_kept(site, tmp_path):
    elsewhere = {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    during = "import pathlib; f = pathlib.Path(enclosed.__file__); f.write_text(f.read_text().replace('100', '200'))"
    assert results(site, during, **elsewhere) == ["2", "101", "0"]
    assert len(list(tmp_path.glob("numba/*/*.nbi"))) == 2
    edit(site / "victims" / "constant.py", "2", "3")
    assert results(site, **elsewhere) == ["3", "201", "0"]


def test_without_a_writable_install_or_home_kernels_run_and_outlive_an_unrelated_edit(site, tmp_path):
    blocked = site / "victims" / "__pycache__"
    blocked.touch()  # Not even root can make a folder in a file.
    nowhere = {"HOME": str(blocked), "NUMBA_CACHE_DIR": str(blocked), "TMPDIR": str(tmp_path)}
    assert results(site, **nowhere) == ["2", "101", "0"]
    (site / "victims" / "unrelated.py").write_text("EDITED = True")
    assert results(site, **nowhere) == ["2", "101", "2"]


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    """The folder that such a user's cache would take."""
    monkeypatch.delenv(home.VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"{home.NAME}-{os.getuid()}"


def test_without_a_home_the_cache_is_private(homeless):
    assert home.cache_folder() == homeless
    assert homeless.stat().st_mode & 0o777 == 0o700


def test_a_folder_that_others_can_write_to_is_not_used(homeless):
    homeless.mkdir()
    homeless.chmod(0o777)
    assert home.cache_folder() == home.cache_folder() != homeless


def test_a_chosen_cache_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setenv(home.VARIABLE, os.devnull)
    with pytest.raises(InputError, match=home.VARIABLE):
        home.cache_folder()
