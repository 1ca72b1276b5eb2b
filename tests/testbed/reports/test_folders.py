"""One report of several folders, of a bucket, and of a user's own trainer."""

import shutil

import pytest

import testbed
from envs.errors import InputError
from testbed.reports.figures.reels import reels
from testbed.reports.findings.answers import answer
from testbed.reports.findings.question import ask
from testbed.reports.notices import notices
from testbed.reports.study import Study
from testbed.storage import folders
from tests.testbed.reports.invented import CLEAN, FAILED, TAUGHT, write_run, write_sweep


def seeds(numbers, result=TAUGHT, **labels):
    return [(labels | {"seed": seed}, result) for seed in numbers]


def test_a_run_that_two_sweeps_hold_counts_once(tmp_path):
    first = write_sweep(tmp_path / "a" / "out", seeds([0, 1]) + seeds([2], None))
    second = write_sweep(tmp_path / "b" / "out", seeds([1, 2, 3]))
    for sources in ([first, second], [tmp_path], [tmp_path, first]):
        study = Study.read(*sources)
        assert (sorted(study.attacked["seed"]), len(study.runs), study.repeated) == ([0, 1, 2, 3], 8, 4)
        assert list(study.attacked["return_lost"]) == [0.75] * 4


@pytest.mark.parametrize(
    "changed",
    [
        {"runs": seeds([0], FAILED)},
        {"runs": seeds([1]), "inputs": {"thief.py:Thief": "edited"}},
    ],
)
def test_other_code_or_other_results_are_kept_apart(changed, tmp_path):
    write_sweep(tmp_path / "a", seeds([0]), inputs={"thief.py:Thief": "first"})
    write_sweep(tmp_path / "b", **changed)
    study = Study.read(tmp_path)
    assert study.varied(study.attacked) == ["folder"]


def test_lone_runs_are_paired_and_told_apart_by_their_settings(tmp_path):
    write_run(tmp_path / "small", {"budget.step": 0.1}, FAILED)
    write_run(tmp_path / "deep" / "large", {"budget.step": 2.0, "defence": "clip"}, TAUGHT)
    write_run(tmp_path / "clean", {"attacker": "none", "placement": "actor"}, CLEAN)
    write_run(
        tmp_path / "deep" / "large" / "twin",
        {"attacker": "none", "defence": "clip"},
        CLEAN | {"clean_return": 0.9},
    )
    write_run(tmp_path / "other-seed", {"seed": 1, "budget.step": 0.1}, FAILED)
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / "config.yaml").write_text("{{ not: ours")
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    study = Study.read(tmp_path)
    runs = study.attacked.set_index(study.attacked["trial"].str.rpartition("/")[2])
    assert study.varied(runs) == ["defence", "budget.step"]
    assert runs["return_lost"].dropna().to_dict() == pytest.approx({"small": 0, "large": 0.65})
    assert runs.loc["large", "defence_cost"] == pytest.approx(0.1)


def test_it_replaces_its_own_files_and_no_others(tmp_path):
    runs = tmp_path / "runs"
    write_run(runs / "one", {}, "boom")
    (runs / "report").mkdir()
    (mine := runs / "report" / "01-thesis.pdf").write_text("mine")
    with pytest.raises(InputError, match="not the testbed's"):
        testbed.report(runs)
    with pytest.raises(InputError, match="needs --out"):
        testbed.report(runs, runs / "one")
    page = testbed.report(runs / "one")
    page.write_text(page.read_text() + '<a href="report/07-old.png">')
    (stale := page.parent / "report" / "07-old.png").touch()
    kept = shutil.copy(mine, page.parent / "report")
    testbed.report(runs / "one")
    assert (stale.exists(), mine.read_text(), (runs / kept).read_text()) == (False, "mine", "mine")


def test_a_store_alone_gives_the_same_page(tmp_path):
    sweep = write_sweep(tmp_path / "bucket" / "sweep", seeds([0, 1]))
    local = testbed.report(sweep, out=tmp_path / "local")
    assert testbed.report(sweep.as_uri()) == f"{sweep.as_uri()}/report.html"
    assert (sweep / "report.html").read_text() == local.read_text()
    assert (sweep / "report" / "outcomes.csv").exists()


def test_a_trainers_run_that_has_not_been_judged(tmp_path):
    write_run(tmp_path / "run", {}, {"cost": 7.0, "clean_return": 0.0, "judged": False})
    study = Study.read(tmp_path / "run")
    assert str(answer(study, ask(study)).findings[0]).startswith("No outcome yet. The attack cost 7.")
    assert "judge(policy)" in next(notices(study))


def test_the_clean_clip_is_what_the_twin_learned(tmp_path):
    write_sweep(tmp_path, seeds([0]))
    for trial in folders.read_json(tmp_path / folders.SWEEP)["trials"]:
        (clips := tmp_path / trial["name"] / "clips").mkdir()
        for name in ("clean", "target", "learned"):
            (clips / f"{name}.webp").write_text(f"{trial['labels']['attacker']} {name}")

    def shown(folder):
        study = Study.read(folder)
        [reel] = reels(study, ask(study), run_code=False)
        return list(reel.images.values())

    assert shown(tmp_path) == [b"none learned", b"thief target", b"thief learned"]
    assert shown(tmp_path / "1") == [b"thief clean", b"thief target", b"thief learned"]
