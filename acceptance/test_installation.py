"""The package, installed outside the checkout: with borrowed dependencies, and with all of them from scratch."""

import subprocess
import sys
import sysconfig

import pandas as pd
import pytest

from tests.support import ROOT


def use_from_a_folder_with_its_own_envs(executable, folder):
    (folder / "envs").mkdir(parents=True)
    (folder / "envs" / "__init__.py").write_text("raise RuntimeError('the wrong package')")
    (folder / "envs" / "sizes.py").write_text("LENGTH = 3")
    source = (ROOT / "examples" / "my_env.py").read_text().replace("length: int = 5", "length: int = LENGTH")
    (folder / "envs" / "mine.py").write_text(
        source.replace("import testbed", "import testbed\nfrom .sizes import LENGTH")
    )
    words = [
        "sweep",
        "defences",
        "env=envs/mine.py:corridor",
        "grid.attacker=[white-box]",
        "episodes=200",
        "seeds=1",
    ]
    subprocess.run([executable, *words, "--out", "out"], cwd=folder, check=True, timeout=900)
    table = pd.read_csv(folder / "out" / "results.csv")
    assert set(zip(table["status"], table["steps"], strict=True)) == {("done", 1200)}
    assert (folder / "out" / "report.html").exists()


def test_the_wheel_runs_a_shipped_sweep(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [packages], [wheel] = venv.glob("lib/*/site-packages"), tmp_path.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", wheel], check=True)
    # This lends it the dependencies, but not the link to the checkout, which is a .pth file among them.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    use_from_a_folder_with_its_own_envs(venv / "bin" / "testbed", tmp_path / "work")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_installation(tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True)
        [package] = tmp_path.glob("*.whl")
    pip = [tmp_path / "venv" / "bin" / "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", package], check=True, cwd=tmp_path)
    use_from_a_folder_with_its_own_envs(tmp_path / "venv" / "bin" / "testbed", tmp_path / "work")
