"""Whether a trial fits on the nodes that are up."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

import ray

from envs.errors import InputError
from testbed.launcher import is_embedded

Bundles = Sequence[Mapping[str, float]]

logger = logging.getLogger(__name__)


def check(bundles: Bundles, who: str) -> None:
    """An embedded Ray refuses what it can never run. A cluster may grow, so there the user is told of the wait."""
    if (lack := shortage(bundles)) is None:
        return
    if is_embedded():
        raise InputError(
            f"{who} {lack}. Lower victim.num_env_runners, set victim.device=cpu, raise --cpus, or join a larger "
            "cluster with --address"
        )
    logger.warning("Waiting for nodes: %s %s.", who, lack)


def shortage(bundles: Bundles) -> str | None:
    """In words. None if every bundle fits on some node, all at the same time."""
    free = [Counter(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    for bundle in sorted(
        bundles, key=lambda bundle: (bundle.get("GPU", 0), bundle.get("CPU", 0)), reverse=True
    ):
        node = next((node for node in free if all(node[name] >= n for name, n in bundle.items())), None)
        if node is None:
            wanted = sum(map(Counter, bundles), Counter[str]())
            asks = " and ".join(f"{n:g} {name}" for name, n in wanted.items())
            has = " and ".join(f"{ray.cluster_resources().get(name, 0):g} {name}" for name in wanted)
            return f"needs {asks} at once, and the cluster has {has} on {len(free)} node(s)"
        node.subtract(bundle)
    return None
