"""Every node that can take a trial must have the driver's packages and reach its folder, whenever it joins."""

import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from envs.errors import InputError, RunError
from testbed.storage import folders, places
from testbed.storage.places import Place

ANSWER_SECONDS = 120
LOOK_SECONDS = 2.0


class Admission(NamedTuple):
    """What a node must see."""

    address: str
    token: str
    """The name of a file that the driver has just put there."""
    versions: dict[str, str]

    def refusal(self) -> str | None:
        """Why the node that calls this cannot take part."""
        if fault := self._other_package() or self._other_folder():
            return f"{_name(socket.gethostname(), ray.util.get_node_ip_address())} {fault}"
        return None

    def _other_package(self) -> str | None:
        for package, version in folders.versions().items():
            if version != self.versions.get(package):
                return f"has {package} {version}, but the driver has {self.versions.get(package)}"
        return None

    def _other_folder(self) -> str | None:
        try:
            with places.opened(self.address) as place:
                if place.read(self.token) is None:
                    return (
                        f"sees another {place} than the driver. --out must be on storage that all nodes share"
                    )
                place.check_writable()
        except (InputError, RunError) as error:
            return f"cannot use --out, which takes its own rights and credentials: {error}"
        return None


class Inspector:
    """Asks each node once. A node that only lends its CPUs to env runners has no worker that would."""

    def __init__(self, admission: Admission) -> None:
        self.admission = admission
        self._asked: set[str] = set()
        self._answers: dict[Any, dict[str, Any]] = {}
        self._looked = 0.0
        self._probe = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_probe)

    def look(self, *, wait: bool = False) -> None:
        """Raises for a node that is unfit. Without `wait` it is quick, and a later call has the answers."""
        if not wait and time.monotonic() - self._looked < LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        for node in ray.nodes():
            if (
                node["Alive"]
                and node["NodeID"] not in self._asked
                and {"CPU", "GPU"} & set(node["Resources"])
            ):
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                self._answers[self._probe.options(scheduling_strategy=there).remote(self.admission)] = node
                self._asked.add(node["NodeID"])
        if self._answers:
            count = len(self._answers)
            for answer in ray.wait([*self._answers], num_returns=count, timeout=ANSWER_SECONDS * wait)[0]:
                self._hear(answer, self._answers.pop(answer))

    def _hear(self, answer: Any, node: dict[str, Any]) -> None:
        try:
            refusal = ray.get(answer)
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            name = _name(node["NodeManagerHostname"], node["NodeManagerAddress"])
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"{name} cannot run the testbed ({cause}). Install it on every node") from None
        except ray.exceptions.RayError:
            self._asked.remove(node["NodeID"])  # It has gone, or else is asked again.
            return
        if refusal:
            raise InputError(refusal)


@contextmanager
def inspecting(place: Place) -> Iterator[Inspector]:
    """The nodes that are up have passed when this yields. The caller has claimed `place`."""
    admission = Admission(place.address, secrets.token_hex(8) + folders.PARTIAL, folders.versions())
    (token := place.path / admission.token).touch()
    place.push()
    try:
        (inspector := Inspector(admission)).look(wait=True)
        yield inspector
    finally:
        token.unlink()
        with suppress(RunError):
            place.push()


def _probe(admission: Admission) -> str | None:
    return admission.refusal()


def _name(host: str, address: str) -> str:
    return f"node {host} ({address})"
