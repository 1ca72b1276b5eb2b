import os
from contextlib import ExitStack

import pytest

from acceptance.clusters import Site
from testbed.launcher import ray_running

os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or other work on the machine starves its workers)


@pytest.fixture(scope="module")
def ray_session():
    """An embedded Ray, on loopback. It ends with its module, since other modules take timings."""
    with ray_running(cpus=4):
        yield


@pytest.fixture
def site():
    with ExitStack() as stack:
        yield Site(stack, dashboard=False)
