"""The one place where Ray is started or joined.

A plain `ray.init()` listens on the LAN and asks cloud metadata services about the machine. Neither can be
switched off through Ray's public API, so `tests/testbed/cluster/test_isolation.py` guards what is done here.
"""

import logging
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

from envs.errors import InputError
from testbed import interrupts

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_AUTO_CONNECT": "0"}
# Despite its name, this also keeps a Linux node on 127.0.0.1.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
PROMPT = {
    # The node's first call to its own object store fails, and by default the second comes a second later.
    "RAY_raylet_client_connect_timeout_milliseconds": "10",
    "RAY_raylet_client_num_connect_attempts": "1000",
    "RAY_prestart_worker_first_driver": "0",  # The driver would wait for a worker on each CPU.
    # Only the dashboard shows these.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
}
"""For an embedded Ray, unless the user has set them."""
NODE_SECONDS = 30
TOKEN = secrets.token_hex(32)
"""Ray keeps the first that it reads in a process, so a later start must use the same."""
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""Set inside a Ray Job."""
ADDRESS_ADVICE = (
    "Run this on one of the cluster's nodes with --address HOST:6379 or auto, or submit it with "
    "`ray job submit --address http://HOST:8265 -- testbed sweep ...`"
)


@contextmanager
def ray_running(
    cpus: int | None = None, address: str | None = None, meanwhile: Iterable[str] = ()
) -> Iterator[None]:
    """Joins the cluster at `address`. With none, or `local`, it starts an embedded Ray on loopback and ends it.

    A Ray that the caller has already started is used as it is. Until an embedded one is up, it imports the modules
    in `meanwhile`.
    """
    os.environ.update(QUIET)
    import ray

    from testbed.settings import plugins

    plugins.send_by_value(ray.cloudpickle)
    if ray.is_initialized():
        yield
        return
    registry = sys.modules.get("ray.tune.registry")
    registered = dict(registry._global_registry._to_flush) if registry else {}
    try:
        if address and address != "local":
            with _signals_left_to_us():
                _join(address)
            yield
        else:
            with loopback_only(), patch.dict(os.environ, PROMPT | os.environ):
                with _signals_left_to_us(), _starting_promptly(meanwhile), interrupts.deferred():
                    ray.init("local", num_cpus=cpus, include_dashboard=False, **_job())
                interrupts.raise_if_asked()
                yield
    finally:
        ray.shutdown()
        if registry:  # What the user gave to `tune.register_env` was moved into the Ray that has now ended.
            registry._global_registry._to_flush.update(registered)


def job_address() -> str | None:
    """Of the cluster in whose Ray Job this process runs, if it does."""
    return os.environ.get("RAY_ADDRESS") if JOB_VARIABLE in os.environ else None


def is_embedded() -> bool:
    """Whether the running Ray is this process's own single node, which will never grow."""
    import ray

    return ray._private.worker._global_node.head and len(ray.nodes()) == 1


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray nodes that start within this listen on loopback alone, and contact nothing outside."""
    has_token = os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
    if not has_token and not os.access(os.path.expanduser("~/.ray/auth_token"), os.R_OK):  # noqa: PTH111 (never raises)
        os.environ["RAY_AUTH_TOKEN"] = TOKEN  # Or Ray would write one to the user's home.
    with (
        patch.dict(os.environ, QUIET | LOOPBACK),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # The API server is what queries the metadata services.
        patch("ray._private.node.Node.start_api_server"),
    ):
        os.environ.pop(JOB_VARIABLE, None)  # Its files and settings belong to another cluster.
        yield


@contextmanager
def _starting_promptly(meanwhile: Iterable[str]) -> Iterator[None]:
    """Ray would ask once a second whether its node is up, and start an autoscaler that has nothing to scale."""
    import ray

    get_node = ray._private.services.get_node

    def get_node_once_up(address: str, node: str) -> Any:
        modules = iter(meanwhile)
        head, deadline = ray._raylet.GcsClient(address=address), time.monotonic() + NODE_SECONDS
        while not head.get_all_node_info() and time.monotonic() < deadline:
            if module := next(modules, None):
                import_module(module)
            else:
                time.sleep(0.01)
        return get_node(address, node)

    with (
        patch("ray._private.services.get_node", get_node_once_up),
        patch("ray._private.node.Node.start_monitor"),
    ):
        yield


class _RayProcess(subprocess.Popen):
    def terminate(self) -> None:
        """Ray's servers end their workers at once, and then linger for a second with nothing to save."""
        import psutil

        children = psutil.Process(self.pid).children()
        super().terminate()
        psutil.wait_procs(children, timeout=1)
        self.kill()


@contextmanager
def _signals_left_to_us() -> Iterator[None]:
    """Ray would take SIGTERM for itself, and its processes would die of one that is sent to our whole group.

    They get a group of their own. Ray still ends them when this process ends, however it does.
    """
    started: list[_RayProcess] = []

    def start_apart(*arguments: Any, **options: Any) -> subprocess.Popen:
        started.append(_RayProcess(*arguments, **options, process_group=started[0].pid if started else 0))
        return started[-1]

    try:
        with (
            patch("ray._private.utils.set_sigterm_handler"),
            patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
            patch("ray._private.services.ConsolePopen", start_apart),
        ):
            yield
    except BaseException:  # `ray.shutdown` knows nothing of a node that was still starting.
        for process in reversed(started):
            if process.poll() is None:
                process.terminate()
                process.wait()
        raise


def _join(address: str) -> None:
    import ray

    try:
        if address == "auto":
            with patch.dict(os.environ, RAY_ADDRESS=""):
                address = ray._private.services.get_ray_address_from_environment("auto", None)
        _check_is_head(address)
        ray.init(address, **_job())
    except ray.exceptions.AuthenticationError as error:
        raise InputError(f"cannot join a Ray cluster at {address!r}: {error}") from None
    except (OSError, ValueError, OverflowError) as error:
        cause = str(error.__cause__ or error).partition(". ")[0].rstrip(".")
        raise InputError(f"cannot join a Ray cluster at {address!r}: {cause}. {ADDRESS_ADVICE}") from None


def _check_is_head(address: str) -> None:
    """Ray itself would retry a wrong address for many minutes."""
    import ray

    if address.startswith("ray://"):
        raise ValueError("that is a Ray Client address, and a sweep's driver must run on the cluster itself")
    if "://" in address:
        raise ValueError("that is a dashboard's address, which only takes jobs")
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()):
        raise ValueError("an address is HOST:PORT, auto or local")
    socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    try:
        ray._raylet.GcsClient(address=address)
    except ray.exceptions.RpcError:
        raise ValueError("something answers on that port, but not the head of a cluster") from None


def _job() -> dict[str, Any]:
    from ray.job_config import JobConfig

    class Job(JobConfig):
        """Keeps the current folder off the workers' path, where a user's own `envs/` would hide ours."""

        def _runtime_env_has_working_dir(self) -> bool:
            return True

    return {"job_config": Job(), "logging_level": logging.ERROR}
