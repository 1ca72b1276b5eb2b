import socket

import pytest

from envs.errors import InputError
from testbed import launcher
from testbed.storage import folders, places


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("127.0.0.1:{}", "refused"),
        ("ray://127.0.0.1:{}", "Ray Client address"),
        ("http://127.0.0.1:{}", "dashboard's address"),
        ("127.0.0.1", "an address is HOST:PORT, auto or local"),
    ],
)
def test_an_address_that_cannot_work_says_what_to_use(address, cause):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(
            InputError, match=f"cannot join a Ray cluster .*{cause}.*HOST:6379.*ray job submit"
        ):
            launcher._join(address.format(reserved.getsockname()[1]))


@pytest.mark.usefixtures("ray_session")
def test_a_node_with_another_folder_or_other_packages_is_refused(tmp_path):
    from testbed.cluster import nodes

    with places.opened(tmp_path) as place, nodes.inspecting(place) as inspector:
        admission = inspector.admission
        assert admission.refusal() is None
        older = admission._replace(versions=folders.versions() | {"numpy": "1.0"})
        assert older.refusal().endswith("but the driver has 1.0")
        with pytest.raises(InputError, match="^node .* on storage that all nodes share"):
            nodes.Inspector(admission._replace(address=str(tmp_path / "private"))).look(wait=True)
    assert not list(tmp_path.iterdir())
