"""Checks on a running Ray cluster, so that a hopeless job fails at once instead of waiting for ever."""

import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from envs.errors import InputError
from testbed.storage import folders

ANSWER_SECONDS = 120


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def check_capacity(bundles: Sequence[Mapping[str, float]], who: str) -> None:
    """Every bundle must fit on some node, all at the same time."""
    free = [Counter(node["Resources"]) for node in live_nodes()]
    for bundle in sorted(
        bundles, key=lambda bundle: (bundle.get("GPU", 0), bundle.get("CPU", 0)), reverse=True
    ):
        node = next((node for node in free if all(node[name] >= n for name, n in bundle.items())), None)
        if node is None:
            wanted = sum(map(Counter, bundles), Counter[str]())
            asks = " and ".join(f"{n:g} {name}" for name, n in wanted.items())
            has = " and ".join(f"{ray.cluster_resources().get(name, 0):g} {name}" for name in wanted)
            raise InputError(
                f"{who} needs {asks} at once, and the cluster has {has} on {len(free)} node(s). Lower "
                "victim.num_env_runners, set victim.device=cpu, raise --cpus, or join a larger cluster with --address"
            )
        node.subtract(bundle)


def check_shared(folder: Path) -> None:
    """Every node must see this very folder, be able to write to it, and have the same packages."""
    token = folder / f"{secrets.token_hex(8)}{folders.PARTIAL}"
    token.touch()
    nodes = live_nodes()
    probe = ray.remote(num_cpus=0, max_calls=1)(_probe)
    answers = [
        probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            token
        )
        for node in nodes
    ]
    try:
        for node, answer in zip(nodes, answers, strict=True):
            name = f"node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            try:
                versions = ray.get(answer, timeout=ANSWER_SECONDS)
            except ray.exceptions.RayError as error:
                cause = str(error).strip().splitlines()[-1]
                raise InputError(
                    f"{name} cannot run the testbed ({cause}). Install it on every node"
                ) from None
            if versions is None:
                raise InputError(
                    f"{name} cannot write to {folder}. --out must be on storage that all nodes share"
                )
            for package, version in versions.items():
                if version != (here := folders.versions()[package]):
                    raise InputError(f"{name} has {package} {version}, but this machine has {here}")
    finally:
        token.unlink()


def _probe(token: Path) -> dict[str, str] | None:
    try:
        with token.open("r+") as file:
            file.write("seen")
    except OSError:
        return None
    return folders.versions()
