"""A network that has only loopback, for the tests of what would otherwise ask a cloud's metadata service."""

import logging
import os
import secrets
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from unittest.mock import patch

import psutil
import pytest

from tests.support import ROOT, program


def isolated(words, home, variables=(), **options):
    """Runs a command there, with a new home folder and none of the caller's Ray, AWS or proxy settings."""
    isolate = [program("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*isolate, "true"], check=False).returncode and not os.environ.get("CI"):
        pytest.skip("needs network namespaces")
    environment = {
        key: value
        for key, value in os.environ.items()
        if not (key.startswith(("RAY_", "AWS_")) or key.lower().endswith("_proxy"))
    }
    home.mkdir(exist_ok=True)
    environment |= {"HOME": str(home), **dict(variables)}
    script = f'{program("ip")} link set lo up && exec "$@"'
    subprocess.run([*isolate, "sh", "-c", script, "-", *words], env=environment, check=True, **options)


def isolated_test(case, folder, timeout=600):
    """Runs `file.py::test` there, with the questions to metadata services switched off too."""
    (home := folder / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Ray's API server asks unless this exists.
    words = [
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        folder / "t",
        case,
    ]
    isolated(words, home, {"AWS_EC2_METADATA_DISABLED": "true"}, cwd=ROOT, timeout=timeout)


def assert_isolated():
    assert [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"], (
        "use isolated_test"
    )
    assert os.environ.get("AWS_EC2_METADATA_DISABLED") == "true"


@contextmanager
def mock_s3(delay=0.0):
    """Yields the URI of an empty bucket, and a list that gains each request's method and path.

    Each answer comes `delay` seconds late.
    """
    assert_isolated()
    from moto.moto_server.werkzeug_app import create_backend_app
    from pyarrow import fs
    from werkzeug.serving import make_server

    app, requests = create_backend_app("s3"), []

    def counted(request, respond):
        requests.append((request["REQUEST_METHOD"], request["RAW_URI"]))
        time.sleep(delay)
        return app(request, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "mock",
        "AWS_SECRET_ACCESS_KEY": "mock",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    try:
        with patch.dict(os.environ, variables):
            system, name = fs.FileSystem.from_uri(f"s3://b{secrets.token_hex(4)}?allow_bucket_creation=true")
            system.create_dir(name)
            yield f"s3://{name}", requests
    finally:
        server.shutdown()
