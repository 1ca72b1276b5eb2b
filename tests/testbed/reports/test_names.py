"""Users' names stay text, and stay apart."""

import shutil

import pandas as pd

from testbed.reports import markup
from testbed.reports.study import Study
from testbed.sweeps.manifest import Manifest
from tests.support import CASES


def test_latex_cells_are_text():
    rows = markup.latex(pd.DataFrame({"a|b": ["[1, 2]", "*<x> & 5%", "--\\", "Λ=ε"]})).splitlines()
    assert [row.removesuffix(r" \\") for row in rows if row.endswith(r" \\")] == [
        r"a\textbar{}b",
        "{[}1, 2{]}",
        r"{*}\textless{}x\textgreater{} \& 5\%",
        r"-{}-\textbackslash{}",
        r"$\Lambda$=$\epsilon$",
    ]


def test_files_of_one_name_get_two(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        shutil.copy(CASES / "two-arm.json", tmp_path / folder / "inst.json")
    Manifest.of({"grid": {"env": [tmp_path / folder / "inst.json" for folder in "ab"]}}, {}).write(tmp_path)
    study = Study.read(tmp_path)
    runs = study.runs
    assert [study.caption({"env": env}) for env in runs["env"]] == ["a/inst.json", "b/inst.json"]
    assert list(runs["trial"]) == ["0_a_inst.json", "1_b_inst.json"]
