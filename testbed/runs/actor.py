"""The ledger and its attacker in a Ray actor of their own."""

from functools import partialmethod
from typing import Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from envs.errors import RunError
from testbed.settings.world import World


class AttackerLost(RunError):
    """The accounts since the last checkpoint are gone, so the run must go back to it."""


# A restart would silently reset the accounts, and a retry would charge steps twice.
@ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0)
class AttackerActor:
    def __init__(self, ledger: bytes, world: World) -> None:
        world.enter()
        self.ledger, self.calls = cloudpickle.loads(ledger), 0

    def call(self, number: int, method: str, arguments: bytes) -> bytes:
        """Arguments travel as bytes, since Ray would hand arrays over read-only."""
        self.calls += 1
        if number != self.calls:
            raise RunError(f"the attacker's actor got call {number} where it expected {self.calls}")
        return cloudpickle.dumps(getattr(self.ledger, method)(*cloudpickle.loads(arguments)))


class RemoteLedger:
    """Has the methods of `Ledger`."""

    def __init__(self, ledger: bytes, world: World) -> None:
        beside_caller = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._actor = AttackerActor.options(scheduling_strategy=beside_caller).remote(ledger, world)  # type: ignore[attr-defined]
        self._calls = 0

    def _call(self, method: str, *arguments: Any) -> Any:
        self._calls += 1
        try:
            answer = ray.get(self._actor.call.remote(self._calls, method, cloudpickle.dumps(arguments)))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayActorError as error:
            raise AttackerLost(
                "the attacker's actor was lost; resuming goes back to the last checkpoint"
            ) from error
        return cloudpickle.loads(answer)

    __call__ = partialmethod(_call, "__call__")
    warm_up = partialmethod(_call, "warm_up")
    quote = partialmethod(_call, "quote")
    statement = partialmethod(_call, "statement")
    abandon = partialmethod(_call, "abandon")
    dry_run = partialmethod(_call, "dry_run")
    dumps = partialmethod(_call, "dumps")

    def close(self) -> None:
        ray.kill(self._actor)
