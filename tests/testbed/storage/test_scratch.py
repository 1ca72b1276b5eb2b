import os
import tempfile

from testbed.storage.scratch import scratch_folder


def test_a_killed_processes_folder_goes_and_a_live_ones_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if not (child := os.fork()):
        with scratch_folder():
            os._exit(0)
    os.waitpid(child, 0)
    [abandoned] = tmp_path.iterdir()
    with scratch_folder() as live:
        with scratch_folder():
            pass
        assert live.exists() and not abandoned.exists()
    assert not list(tmp_path.iterdir())
