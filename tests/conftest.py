import os

import pytest
from hypothesis import settings

os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or tests that run side by side starve its workers)

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def ray_session():
    """One embedded Ray, on loopback, for all the tests that ask for it."""
    from testbed.launcher import ray_running

    with ray_running(cpus=4):
        yield
