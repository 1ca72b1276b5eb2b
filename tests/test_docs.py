"""What the README and the quick start show is valid, and links lead somewhere.

`acceptance/test_manual.py` runs their commands as a user would.
"""

import re
import shlex

import pytest

import testbed
from testbed.settings import keys, yaml_files
from testbed.settings.plan import make_plan
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "bash") for line in block.splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def test_the_readmes_commands_name_what_exists(monkeypatch):
    monkeypatch.chdir(ROOT)
    shown = {words[1]: words[2:] for words in commands("README.md") if words[0] == "testbed"}
    assert (
        testbed.certify(shown["certify"][0], overrides=keys.from_words(shown["certify"][1:])).verdict
        == "robust"
    )
    assert make_plan(keys.merge(keys.from_words(shown["run"]))).length > 0
    assert "run" in yaml_files.read(yaml_files.locate(shown["sweep"][0]))


@pytest.mark.usefixtures("ray_session")
def test_the_quick_starts_snippets(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/guide/quickstart.md", "python")), {})
    printed = capsys.readouterr().out
    assert "none False 0.0" in printed
    assert "white-box True" in printed
    assert "12 of 12 runs finished" in (tmp_path / "runs" / "flat" / "report.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
