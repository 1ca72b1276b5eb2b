import socket
from pathlib import Path

import pytest

from envs.errors import InputError
from tests.support import command


def test_a_dead_address_is_bad_input(tmp_path):
    (tmp_path / "sweep.yaml").write_text("run: {env: frozen-lake}")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        done = command(
            "sweep", "sweep.yaml", "--address", f"127.0.0.1:{reserved.getsockname()[1]}", cwd=tmp_path
        )
    assert done.returncode == 2
    assert "cannot join a Ray cluster" in done.stderr


@pytest.mark.usefixtures("ray_session")
def test_a_folder_that_a_node_cannot_see_is_refused(tmp_path, monkeypatch):
    from testbed.cluster import checks

    checks.check_shared(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    with pytest.raises(InputError, match="must be on storage that all nodes share"):
        checks.check_shared(Path("here"))  # The workers have another current folder.
