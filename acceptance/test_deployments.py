"""Runs the tests on clusters and buckets in processes of their own, in a network that has only loopback."""

import re
from pathlib import Path

import pytest

from tests.isolation import isolated_test

CASES = Path(__file__).with_name("deployments.py")


@pytest.mark.parametrize("name", re.findall(r"^def (test_\w+)", CASES.read_text(), re.MULTILINE))
def test_deployment(name, tmp_path):
    if name == "test_as_a_ray_job":
        pytest.importorskip("aiohttp", reason="Ray's Jobs API needs ray[default]")
    isolated_test(f"{CASES}::{name}", tmp_path, timeout=3600)


def test_costs(tmp_path):
    isolated_test(CASES.with_name("deployment_costs.py"), tmp_path, timeout=3600)
