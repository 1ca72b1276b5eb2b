"""All that a wrapper in any process of this machine needs to find its run, or to keep its accounts."""

import hmac
import json
import multiprocessing
import socket
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from envs.errors import InputError

if TYPE_CHECKING:
    from testbed.settings.plan import Plan

Agreed = dict[str, Any]
"""What wrappers must agree on to share a run."""


class Ticket:
    def __init__(self, plan: "Plan", folder: Path) -> None:
        self.plan, self.folder, self.machine = plan, folder, socket.gethostname()
        # A program's `multiprocessing` workers inherit its key, so they find the run and other programs do not.
        name = hmac.digest(multiprocessing.current_process().authkey, bytes(folder.resolve()), "sha256")
        self.address = Path(tempfile.gettempdir(), f"testbed-{name.hex()[:16]}", "host")
        spaces = {"states": str(plan.task.state_space), "actions": str(plan.task.action_space)}
        # Such a worker has another name for the main module.
        self.terms: Agreed = json.loads(
            json.dumps(plan.settings | spaces).replace('"__mp_main__:', '"__main__:')
        )

    @cached_property
    def plan(self) -> "Plan":
        """A copy unpacks it only when it becomes the host."""
        return cloudpickle.loads(self._packed)

    @cached_property
    def _packed(self) -> bytes:
        return cloudpickle.dumps(self.plan)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "plan"} | {
            "_packed": self._packed
        }

    def check_machine(self) -> None:
        if (here := socket.gethostname()) != self.machine:
            raise InputError(
                f"a wrapper from {self.machine} cannot share its budget with a copy on {here}. "
                "For RLlib on a cluster, give `poison` the config instead"
            )
