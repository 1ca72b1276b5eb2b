"""What the README and the quick start show does run, and so do the snippets of each released manual."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.test_docs import blocks, commands

SHORT = {"audit": ["seeds=1"], "run": ["steps=4096"], "sweep": ["seeds=1", "steps=4096"]}
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
RELEASED = sorted(ROOT.glob("tests/stored/*/manual/*.md"))


def execute(words, folder):
    """Long commands are cut short. `make demo` stands for its own commands, and `make test` is what runs this."""
    if words == ["make", "demo"]:
        recipe = subprocess.check_output(["make", "--dry-run", "demo"], cwd=ROOT, text=True)
        steps = [
            shlex.split(line.removeprefix(".venv/bin/"))
            for line in recipe.splitlines()
            if "bin/testbed" in line
        ]
        assert [step[1] for step in steps] == ["sweep", "audit"]
        for step in steps:
            execute(step, folder)
    elif words[0] == "tensorboard":
        assert "attack/cost" in subprocess.check_output(
            [*words, "--inspect"], cwd=folder, env=ENVIRONMENT, text=True
        )
    elif words not in (["make", "test"], ["source", ".venv/bin/activate"]):
        subprocess.run(
            [*words, *SHORT.get(words[1], [])], cwd=folder, env=ENVIRONMENT, check=True, timeout=900
        )


def test_the_readme(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert not blocks("README.md", "python")
    for words in commands("README.md"):
        execute(words, tmp_path)
    assert len(list(tmp_path.glob("runs/*/report.html"))) >= 2


def test_the_quick_start(tmp_path):
    (tmp_path / "script.py").write_text("\n".join(blocks("docs/guide/quickstart.md", "python")))
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True, timeout=900)
    assert "none False 0.0" in printed
    assert "white-box True" in printed
    (tmp_path / "runs" / "flat" / "report.html").unlink()
    for words in commands("docs/guide/quickstart.md"):
        execute(words, tmp_path)
    assert "12 of 12 runs finished" in (tmp_path / "runs" / "flat" / "report.html").read_text()


@pytest.mark.parametrize("page", RELEASED, ids=lambda page: f"{page.parents[1].name}-{page.stem}")
def test_the_snippets_of_a_released_manual_run_unchanged(page, tmp_path):
    """Those of `extending.md` speak of that release's examples, which are kept beside it."""
    shutil.copytree(page.parent, tmp_path, dirs_exist_ok=True)
    given = ["import testbed", "from my_attacker import Grudge"] if page.stem == "extending" else []
    snippets = blocks(page, "python")
    assert snippets
    (tmp_path / "script.py").write_text("\n".join([*given, *snippets]))
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
