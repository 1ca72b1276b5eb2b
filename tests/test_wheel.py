"""What the wheel holds. `acceptance/test_installation.py` installs and uses it."""

import subprocess
import sys
import zipfile

from tests.support import PACKAGES, ROOT


def test_the_wheel_holds_the_source_the_shipped_sweeps_and_the_command(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True)
    [path] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        [entry_points] = (name for name in wheel.namelist() if name.endswith("/entry_points.txt"))
        assert b"testbed = testbed.cli:main" in wheel.read(entry_points)
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = (file for package in (*PACKAGES, "tune_configs") for file in (ROOT / package).rglob("*"))
    assert shipped == {
        file.relative_to(ROOT).as_posix() for file in files if file.suffix in (".py", ".yaml", ".jinja")
    }
