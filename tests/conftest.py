import os

import pytest
from hypothesis import settings

os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (or tests that run side by side starve its workers)

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="what the `seed` fixture gives")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "seed" in item.fixturenames and "seed" not in parameters:
            item.add_marker("trains")
    # Workers take whole files in this order. With the short files last, they finish together.
    items.sort(key=lambda item: item.nodeid.startswith(("tests/attackers/", "tests/envs/")))


@pytest.fixture(scope="session")
def seed(request):
    """For each test that trains a learner. Asking for it marks the test `trains`, which `make seeds` runs."""
    return request.config.getoption("--seed")


@pytest.fixture(scope="session")
def ray_session():
    """One embedded Ray, on loopback, for all the tests that ask for it.

    A sweep starts a worker for each CPU, and that takes longer than its short runs.
    """
    from testbed.launcher import ray_running

    with ray_running(cpus=2):
        yield
