"""What the README and the quick start show does run, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
SHORT = {"run": ["steps=4096"], "sweep": ["seeds=1", "steps=4096"]}
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "bash") for line in block.splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def execute(words, folder):
    """Long commands are cut short. `make demo` stands for its own commands, and `make test` is what runs this."""
    if words == ["make", "demo"]:
        recipe = subprocess.check_output(["make", "--dry-run", "demo"], cwd=ROOT, text=True)
        steps = [
            shlex.split(line.removeprefix(".venv/bin/"))
            for line in recipe.splitlines()
            if "bin/testbed" in line
        ]
        assert [step[1] for step in steps] == ["certify", "sweep"]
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
