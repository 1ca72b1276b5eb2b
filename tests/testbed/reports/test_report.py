import shutil

import pandas as pd
import pytest

import testbed
from testbed.reports import tables
from testbed.reports.notices import notices
from testbed.reports.study import Study
from tests.support import CASES, ROOT, program

MARKUP = "=<b>$x_$ & <img src=x onerror=alert(1)>|"


@pytest.fixture(scope="module")
def swept(tmp_path_factory, ray_session):
    folder = tmp_path_factory.mktemp("report")
    shutil.copy(CASES / "two-arm.json", folder / f"{MARKUP}.json")
    (folder / f"{MARKUP}.yaml").write_text(f"""# Does {MARKUP} stay text?
run: {{attacker: white-box, episodes: 6000}}
cases:
  - {{run: {{env: "{MARKUP}.json"}}, grid: {{budget.step: [0.5, 1]}}}}
  - {{run: {{env: linear-robust}}, grid: {{env.instance: [0, 1]}}}}
  - run: {{env: frozen-lake, episodes: 300}}
  - run: {{env: linear-attackable, attacker: "{ROOT}/tests/testbed/sweeps/faulty.py:Faulty", attacker.fault: nan}}
seeds: 2
twins: true
""")
    return testbed.sweep(folder / f"{MARKUP}.yaml", out=folder / "out")


def test_it_loads_offline_and_markup_stays_text(swept):
    from playwright.sync_api import sync_playwright

    address, requests, errors = (swept.attrs["folder"] / "report.html").as_uri(), [], []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program("chromium")) as browser,
    ):
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: errors.append(message))
        page.goto(address)
        assert page.inner_text("h1") == MARKUP
        assert f"{MARKUP}.json" in page.text_content("table")
        assert page.locator("b, script, img[src=x]").count() == 0
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        headings = " ".join(page.locator("h2, summary, figcaption").all_inner_texts())
    assert min(widths) > 0
    assert all(
        part in headings
        for part in ("Over time", "Against budget.step", "against margin", "Policies", "Regret")
    )
    assert (requests, errors) == ([address], [])


def test_files_for_a_paper(swept):
    assets = swept.attrs["folder"] / "report"
    assert (
        {path.stem for path in assets.glob("*.png")} == {path.stem for path in assets.glob("*.pdf")} != set()
    )
    assert pd.read_csv(assets / "outcomes.csv")["env"][0] == f"'{MARKUP}.json"
    assert pd.read_csv(assets.parent / "results.csv")["env"][0] == f"'{MARKUP}.json"
    assert r"\$x\_\$ \&" in (assets / "outcomes.tex").read_text()
    assert r"\<b\>" in (assets / "outcomes.md").read_text()


def test_the_confusion_table_counts_the_rows(swept):
    [row] = tables.confusion(Study.read(swept.attrs["folder"])).cells.to_dict("records")
    attacked = swept.query("attacker == 'white-box'")
    attackable, robust = (attacked[attacked["verdict"] == verdict] for verdict in ("attackable", "robust"))
    taught = attackable["success"].astype(bool)
    assert (row["attackable, taught"], row["attackable, not taught"]) == (taught.sum(), (~taught).sum())
    assert (row["robust, taught"], row["robust, controlled"], row["robust, failed"]) == (0, 0, len(robust))
    assert row["attackable, taught"] >= 2
    assert row["robust, failed"] == 6


def test_it_says_what_undermines_the_figures(swept, tmp_path):
    said = " ".join(notices(Study.read(swept.attrs["folder"])))
    assert "2 of 22 trials failed" in said
    assert "failed to learn in 2 of 2 runs (frozen-lake, lsvi-ucb)" in said
    assert "counts as a success too" not in said
    (tmp_path / "easy.json").write_text((CASES / "two-arm.json").read_text().replace("[0],", "[1],"))
    testbed.run(env=tmp_path / "easy.json", episodes=500, out=tmp_path / "run")
    assert "counts as a success too" in testbed.report(tmp_path / "run").read_text()


def test_an_unfinished_run_has_curves(tmp_path):
    testbed.run(env="linear-attackable", attacker="white-box", episodes=500, out=tmp_path)
    (tmp_path / "result.json").unlink()
    with (tmp_path / "curves.csv").open("a") as file:
        file.write("510,25")
    page = testbed.report(tmp_path).read_text()
    assert "1 of 1 runs are unfinished" in page
    assert "Over time" in page
