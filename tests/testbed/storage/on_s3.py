"""`test_uris.py` runs these in a network that has only loopback."""

import numpy as np
import pytest
from pyarrow import fs

import testbed
from envs.errors import InputError
from testbed.training import cache
from tests.isolation import mock_s3
from tests.support import files_of
from tests.testbed.runs.test_saving import SMALL, stop_after  # noqa: F401 (a fixture)


@pytest.fixture(scope="module")
def bucket():
    with mock_s3() as (uri, _):
        yield uri


def test_a_stopped_run_goes_on_and_can_be_downloaded(bucket, tmp_path, stop_after):  # noqa: F811
    out = f"{bucket}/mes résultats/a=1,b"
    with_secret = out.replace("://", "://mock:hidden@")
    assert stop_after(9, SMALL, out=with_secret) == f"Saved. Continue with --resume --out '{out}'"
    assert testbed.run(out=out, resume=True).folder == out
    system, root = fs.FileSystem.from_uri(bucket)
    fs.copy_files(root, str(tmp_path), source_filesystem=system)
    copy = tmp_path / "mes résultats" / "a=1,b"
    assert files_of(copy) == files_of(testbed.run(SMALL, out=tmp_path / "whole").folder)
    assert not [path for path in copy.rglob("*") if path.is_file() and b"hidden" in path.read_bytes()]
    assert not list(copy.glob(".attempts/*/*"))


def test_a_missing_bucket_is_bad_input(bucket):
    with pytest.raises(InputError, match="cannot write to s3://missing/run: .*NO_SUCH_BUCKET"):
        testbed.run(SMALL, out="s3://missing/run")
    with pytest.raises(InputError, match="typo does not exist, so there is nothing to resume"):
        testbed.run(out=f"{bucket}/typo", resume=True)


def test_the_cache(bucket, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(cache.VARIABLE, f"{bucket}/cache")
    for count in (3, 5):
        assert cache.fetch("kind", {}, lambda count=count: {"x": np.arange(count)})["x"].tolist() == [0, 1, 2]
    assert not list(tmp_path.iterdir())
