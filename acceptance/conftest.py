import pytest

from testbed.launcher import ray_running


@pytest.fixture(scope="module")
def ray_session():
    """An embedded Ray, on loopback. It ends with its module, since other modules take timings."""
    with ray_running(cpus=4):
        yield
