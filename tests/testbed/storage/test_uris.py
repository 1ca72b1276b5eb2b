"""Commands whose `--out` is a URI. `file://` takes the same way as a bucket, and needs no server."""

import shutil
from pathlib import Path

import pytest

import testbed
from envs.errors import InputError
from testbed.storage import places
from tests.isolation import isolated_test
from tests.support import CASES, ROOT, assert_exact_accounts, files_of
from tests.testbed.runs.test_saving import SMALL, TIMINGS, stop_after  # noqa: F401 (a fixture)
from tests.testbed.sweeps.test_sweep import FAULTY


def layout(folder):
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(name).partition(".tfevents")[0] for name in names if name.name != ".lock"}


def test_a_run_and_its_twin_go_on_from_the_store_and_end_as_a_local_folder(tmp_path, stop_after):  # noqa: F811
    config, out = SMALL | {"attacker": "random", "episodes": 40}, tmp_path / "é #1 [100%]"
    whole, uri = testbed.run(config, out=tmp_path / "whole"), out.as_uri()
    assert stop_after(2, config, out=uri).startswith("Saved. Continue with --resume --out 'file:///")
    with pytest.raises(InputError, match="^file://.* already holds results"):
        testbed.run(config, out=uri)
    with pytest.raises(InputError, match="^file://.* cannot be resumed with other settings: seed"):
        testbed.run(config, seed=1, out=uri, resume=True)
    while not (out / "twin").exists():
        stop_after(2, out=uri, resume=True)
    resumed = testbed.run(out=uri, resume=True)
    assert resumed | TIMINGS == whole | TIMINGS == testbed.run(out=resumed.folder, resume=True) | TIMINGS
    assert layout(out) == layout(whole.folder)
    assert files_of(out) + files_of(out / "twin") == files_of(whole.folder) + files_of(whole.folder / "twin")


def test_a_local_folder_that_was_uploaded_goes_on_from_its_checkpoint(tmp_path, stop_after):  # noqa: F811
    whole, out = testbed.run(SMALL, out=tmp_path / "whole"), tmp_path / "uploaded"
    stop_after(9, SMALL, out=out)
    rows = len(files_of(out)[0].splitlines())
    stop_after(1, out=out.as_uri(), resume=True)
    with places.opened(out.as_uri()) as place, place.working():
        assert len(files_of(place.path)[0].splitlines()) > rows
    testbed.run(out=out.as_uri(), resume=True)
    assert files_of(out) == files_of(whole.folder)


@pytest.mark.usefixtures("ray_session")
def test_a_sweep_does_its_failed_and_damaged_trials_again_from_the_store_alone(tmp_path):
    task, out = shutil.copy(CASES / "two-arm.json", tmp_path), tmp_path / "out"
    run = {"env": task, "attacker": f"{FAULTY}:Faulty", "episodes": 300}
    config = {"run": run, "grid": {"attacker.fault": ["nan", "none"]}, "seeds": 2}
    first = testbed.sweep(config, out=out.as_uri(), report=False)
    assert list(first["status"]) == ["failed", "failed", "done", "done"]
    assert first.attrs["folder"] == out.as_uri()
    failed, _, damaged, intact = (out / name for name in first["trial"])
    assert "Faulty gave NaN" in (failed / "error.txt").read_text()
    before = files_of(damaged), (intact / "result.json").stat().st_mtime_ns
    (tmp_path / "two-arm.json").unlink()
    (damaged / "result.json").write_text("{")
    (failed / "error.txt").write_text("An earlier fault")
    rows = testbed.sweep(out=out.as_uri(), resume=True, report=False).to_dict("records")
    assert [row["status"] for row in rows] == list(first["status"])
    assert "Faulty gave NaN" in rows[0]["error"]
    assert_exact_accounts(damaged, rows[2])
    assert (files_of(damaged), (intact / "result.json").stat().st_mtime_ns) == before
    assert {path.name for path in out.iterdir()} == {*first["trial"], "inputs", "results.csv", "sweep.json"}


def test_a_uri_that_nothing_opens_is_bad_input_and_keeps_its_secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="^cannot open nosuch://bucket/run") as error:
        testbed.run(SMALL, out="nosuch://key:secret@bucket/run")
    assert "secret" not in str(error.value)
    with pytest.raises(InputError, match="Pass a URI as a string"):
        testbed.run(SMALL, out=Path("s3://bucket/run"))
    assert not list(tmp_path.iterdir())


def test_on_the_s3_mock(tmp_path):
    isolated_test(f"{ROOT}/tests/testbed/storage/on_s3.py", tmp_path)
