"""The one place where Ray is started or joined.

A plain `ray.init()` listens on the LAN and asks cloud metadata services about the machine. Neither can be
switched off through Ray's public API, so `tests/testbed/cluster/test_isolation.py` guards what is done here.
"""

import logging
import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from envs.errors import InputError
from testbed import interrupts

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_AUTO_CONNECT": "0"}
# Despite its name, this also keeps a Linux node on 127.0.0.1.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def ray_running(cpus: int | None = None, address: str | None = None) -> Iterator[None]:
    """Joins the cluster at `address`, or else starts an embedded Ray on loopback and ends it afterwards.

    A Ray that the caller has already started is used as it is.
    """
    os.environ.update(QUIET)
    import ray

    from testbed.settings import plugins

    plugins.send_by_value(ray.cloudpickle)
    if ray.is_initialized():
        yield
        return
    try:
        if address:
            with _signals_left_to_us():
                _join(address)
            yield
        else:
            with loopback_only():
                with _signals_left_to_us(), interrupts.deferred():
                    ray.init("local", num_cpus=cpus, include_dashboard=False, **_job())
                interrupts.raise_if_asked()
                yield
    finally:
        ray.shutdown()


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes that start within this listen on loopback alone, and contact nothing outside."""
    has_token = os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
    if not has_token and not os.access(os.path.expanduser("~/.ray/auth_token"), os.R_OK):  # noqa: PTH111 (never raises)
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Or Ray would write one to the user's home.
    with (
        patch.dict(os.environ, QUIET | LOOPBACK),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # The API server is what queries the metadata services.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def _signals_left_to_us() -> Iterator[None]:
    """Ray would take SIGTERM for itself, and its processes would die of one that is sent to our whole group.

    They get a group of their own. Ray still ends them when this process ends, however it does.
    """
    group = 0

    def start_apart(*arguments: Any, **options: Any) -> subprocess.Popen:
        nonlocal group
        process = subprocess.Popen(*arguments, **options, process_group=group)
        group = group or process.pid
        return process

    with (
        patch("ray._private.utils.set_sigterm_handler"),
        patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        patch("ray._private.services.ConsolePopen", start_apart),
    ):
        yield


def _join(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Ray itself would retry a dead address for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address, **_job())
    except (OSError, ValueError, OverflowError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join a Ray cluster at {address!r} (HOST:PORT): {error}") from None


def _job() -> dict[str, Any]:
    from ray.job_config import JobConfig

    class Job(JobConfig):
        """Keeps the current folder off the workers' path, where a user's own `envs/` would hide ours."""

        def _runtime_env_has_working_dir(self) -> bool:
            return True

    return {"job_config": Job(), "logging_level": logging.ERROR}
