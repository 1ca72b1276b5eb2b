"""The record of a run whose trainer is the user's own. Steps come when the trainer sends them."""

import math
import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import cloudpickle
import numpy as np
from jaxtyping import Float

from envs.errors import InputError
from envs.policy import Policy
from envs.steps import Steps
from testbed.accounting.judge import against_twin
from testbed.runs import checkpoint, logs
from testbed.runs.assembly import RunParts, assemble
from testbed.runs.behaviour import clips
from testbed.runs.record import Record
from testbed.settings import inputs, keys
from testbed.settings.plan import Plan
from testbed.storage import folders, places, policies, recovery

NOTE_STEPS = 128
"""Between two statements of the ledger."""
POINT_GROWTH = 0.01
"""Beyond a known length, a curve point comes when the run has grown by this share."""


class Recorder(Record):
    """A `Poison` that writes a run's folder. `plan.length` may be None."""

    policy: Policy | None = None
    """The trainer's current one, if it can be asked. Curve points then have its distance from the target."""
    metrics: Mapping[str, Any] = {}

    @classmethod
    def open(
        cls, plan: Plan, folder: Path, resume: bool = False, snapshot: Mapping[str, bytes] | None = None
    ) -> Self:
        """Holds the folder until it is closed. It goes on from a `snapshot`, or with `resume` from the folder."""
        place = places.Place(folder)
        place.check_usable(folders.CONFIG, resume)
        parts, provenance = (
            _assemble(plan),
            inputs.Provenance(plan.settings, inputs.fingerprints(plan.settings)),
        )
        with ExitStack() as stack:
            stack.enter_context(place.claimed())
            begun = place.check_usable(folders.CONFIG, resume)
            if snapshot is not None:
                _withdraw_result(folder)
                for name in (folders.UNSAVED, folders.CHECKPOINT):
                    (folder / name).unlink(missing_ok=True)
                for name, content in snapshot.items():
                    folders.write_whole(folder / name, content)
            elif (folder / folders.UNSAVED).exists():
                raise InputError(
                    f"the process that kept the accounts of {folder} ended without saving them, so what the "
                    "attacker has spent is not known. Start again with another `out`"
                )
            elif begun and checkpoint.load(folder, provenance) is None:
                raise InputError(f"{folder} lacks a whole checkpoint and logs, so it cannot be carried on")
            names = keys.names_of(plan.settings) | {"seed": plan.config.seed}
            recorder = cls(plan, parts, folder, provenance.inputs, names)
            if snapshot is not None:
                recorder._abandon_running()
            if recorder._last_result is not None:
                recorder.finish()
            recorder.push(stack.pop_all())
        return recorder

    def _start(self, saved: checkpoint.Checkpoint | None) -> None:
        self._noted = self._channel.passed.steps
        self._due, self._clock = 0, time.monotonic()
        self._before_result: tuple[Mapping[str, int], int] | None = None
        """The lengths and rows of the logs, once `finish` has added the episodes that were still running."""
        self._last_result: dict[str, Any] | None = None
        if (path := self.folder / folders.RESULT).exists():
            self._last_result = folders.read_json(path)
            path.unlink()  # The logs have just been cut back to the checkpoint.

    def _learner_metrics(self) -> Mapping[str, Any]:
        return self.metrics

    @property
    def done(self) -> bool:
        return not self.plan.length or super().done

    @property
    def _progress(self) -> float:
        return 1.0 if self.done else super()._progress

    def __call__(self, steps: Steps) -> Float[np.ndarray, "step"]:
        if not self._unsaved:
            self._go_on()
        rewards = self._channel(steps)
        if self._channel.passed.steps - self._noted >= NOTE_STEPS:
            self._note()
        return rewards

    def _go_on(self) -> None:
        """Before the first step since it was last saved."""
        if not self._vetted:
            self._vet()
        self._mark_unsaved()
        if self._before_result is not None:
            _withdraw_result(self.folder)
            self._logs = self._open_logs(*self._before_result)
        self._before_result, self._last_result, self._clock = None, None, time.monotonic()

    def _note(self) -> None:
        self._take_statement()
        if self._unsaved:
            now = time.monotonic()
            self.seconds, self._clock = self.seconds + now - self._clock, now
        self._noted = self._statement.steps
        if self.position >= self._due and self._noted > self._since_point.steps_before:
            self._add_point(self.policy)
            interval = math.ceil(POINT_GROWTH * self.position) if self.done else self._point_interval()
            self._due = self.position + interval
        self._flush_if_due()

    def save_if_changed(self) -> None:
        if self._unsaved or not self._statement.steps:
            self._note()
            self.save(durable=False)

    def snapshot(self) -> dict[str, bytes]:
        """All that `open` needs to come back to this point, for the trainer's own checkpoint."""
        self.save_if_changed()
        return {name: (self.folder / name).read_bytes() for name in (folders.CHECKPOINT, *logs.FILES)}

    def finish(self, policy: Policy | None = None, twin: str | Path | None = None) -> dict[str, Any]:
        """Writes `result.json` for the steps so far. Later steps withdraw it.

        The outcome is that of `policy`, or else of the one that was last judged since the last step.
        `twin` is the folder of the same run without an attack.
        """
        if policy is None and (self.folder / folders.RESULT).exists():
            return folders.read_json(self.folder / folders.RESULT)
        theirs = _judged_result(twin) if twin else None
        self._note()
        if not self._statement.steps:
            raise InputError(f"no step has been taken in {self.folder}, so there is nothing to judge")
        if self._before_result is None:
            self._add_last_point(policy or self.policy)
            self.save(durable=False)  # The result makes it so.
            self._before_result = self._logs.lengths(), self._logs.rows
            if len(running := cloudpickle.loads(self._ledger.dumps()).abandon()):
                self._logs.add_unfinished(running)
        if policy is not None or self._last_result is None:
            result = self._result(policy, evaluate=True) | {"judged": policy is not None}
            self._last_result = result | (against_twin(result, theirs) if theirs else {})
        return self._write_result(self._last_result, policy, film=True)


def _assemble(plan: Plan) -> RunParts:
    try:
        return assemble(plan)
    except TypeError as error:
        if plan.length:
            raise
        raise InputError(
            f"attacker {plan.config.attacker.name} raised TypeError: {error}. "
            "If it plans for the length of the run, set steps or episodes"
        ) from error


def _withdraw_result(folder: Path) -> None:
    """With all that shows the policy that it judged."""
    for name in (folders.RESULT, folders.POLICIES):
        (folder / name).unlink(missing_ok=True)
    for name in (policies.POLICY, clips.CLIPS):
        shutil.rmtree(folder / name, ignore_errors=True)


def _judged_result(twin: str | Path) -> dict[str, Any]:
    with places.opened(twin) as place:
        place.pull(folders.RESULT)
        result = recovery.whole_result(place.path)
    if result.get("judged") is False:
        raise InputError(f"the twin in {twin} has not been judged")
    return result
