"""The ledger and its attacker in a Ray actor of their own.

Ray places the actor beside its caller, ends it with that, and reports its faults. The calls go over a Unix socket,
since one through Ray costs ten times the ledger's work on a batch. An actor takes a second to start, so a process
keeps the one that its last run used.
"""

import gc
import pickle
import secrets
from contextlib import suppress
from functools import partialmethod
from importlib import import_module
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from envs.errors import RunError
from testbed import garbage

if TYPE_CHECKING:
    from testbed.settings.world import World

PRELOADED = ("testbed.accounting.ledger", "testbed.settings.world", "numba.np.arrayobj")
"""The last is what loading the ledger's kernel imports."""
FAULT_SECONDS = 30

_spare: dict[tuple[str, str], Any] = {}
"""The actor that no run is using, under its node and job."""


class AttackerLost(RunError):
    """The accounts since the last checkpoint are gone, so the run must go back to it."""


# A restart would silently reset the accounts.
@ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)
class AttackerActor:
    def __init__(self) -> None:
        garbage.collect_rarely()
        for module in PRELOADED:
            import_module(module)
        gc.collect()  # Later collections then pass over all of that.

    def listen(self, key: bytes) -> str:
        """Forgets the last run. Its address is among Ray's own sockets, which all the node's processes reach."""
        from testbed.settings import plugins

        plugins.disown()
        gc.collect()  # Or unpickling would find the last run's classes, with what they hold.
        folder = ray._private.worker._global_node.get_sockets_dir_path()
        self._listener = Listener(str(Path(folder, secrets.token_hex(6))), "AF_UNIX", authkey=key)
        return self._listener.address

    def serve(self, saved: bytes, world: "World") -> None:
        """One run. Whatever the ledger raises closes the line."""
        with self._listener:
            world.enter()
            ledger = cloudpickle.loads(saved)
            ledger.warm_up()
            line = self._listener.accept()
        with line:
            while request := line.recv_bytes():
                method, arguments = pickle.loads(request)
                line.send_bytes(cloudpickle.dumps(getattr(ledger, method)(*arguments)))


def _here() -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def start_spare() -> None:
    """So that it loads while its caller does."""
    if (here := _here()) not in _spare:
        _spare.clear()  # Any other is of a Ray that has ended.
        beside_caller = NodeAffinitySchedulingStrategy(here[0], soft=False)
        _spare[here] = AttackerActor.options(scheduling_strategy=beside_caller).remote()  # type: ignore[attr-defined]


class RemoteLedger:
    """Has the methods of `Ledger`. Only the first call waits for the actor to be ready."""

    def __init__(self, ledger: bytes, world: "World") -> None:
        self._ledger, self._world, self._key = ledger, world, secrets.token_bytes(32)
        self._line: Connection | None = None
        self._engage()

    def _engage(self) -> None:
        start_spare()
        self._actor = _spare.pop(_here())
        self._address = self._actor.listen.remote(self._key)
        self._service = self._actor.serve.remote(self._ledger, self._world)

    def _connect(self) -> Connection:
        try:
            address = ray.get(self._address)
        except ray.exceptions.RayActorError:  # A spare may have died while it waited.
            self._engage()
            address = ray.get(self._address)
        return Client(address, authkey=self._key)

    def _call(self, method: str, *arguments: Any) -> Any:
        request = pickle.dumps((method, arguments), protocol=5)
        try:
            line = self._line = self._line or self._connect()
            try:
                line.send_bytes(request)
                answer = line.recv_bytes()
            except BaseException:
                line.close()  # Or the next call would get this one's answer.
                raise
        except (EOFError, OSError, ray.exceptions.RayError) as broken:
            fault = self._fault() or broken
            if isinstance(fault, ray.exceptions.RayTaskError):
                raise fault.cause from fault
            raise AttackerLost(
                "the attacker's actor was lost; resuming goes back to the last checkpoint"
            ) from fault
        return cloudpickle.loads(answer)

    def _fault(self) -> Exception | None:
        """Why the actor has closed the line."""
        try:
            return ray.get(self._service, timeout=FAULT_SECONDS)
        except ray.exceptions.RayError as error:
            return error

    __call__ = partialmethod(_call, "__call__")
    warm_up = partialmethod(_call, "warm_up")
    quote = partialmethod(_call, "quote")
    statement = partialmethod(_call, "statement")
    abandon = partialmethod(_call, "abandon")
    dry_run = partialmethod(_call, "dry_run")
    dumps = partialmethod(_call, "dumps")

    def close(self) -> None:
        """The user's code travels by value and so begins anew in each run. Where it cannot, the actor is not kept."""
        if self._line and not (self._world.code.by_name or _here() in _spare):
            with suppress(OSError), self._line:
                self._line.send_bytes(b"")
                _spare[_here()] = self._actor
                return
        ray.kill(self._actor)
