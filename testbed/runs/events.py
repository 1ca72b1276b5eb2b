"""What a run shows in TensorBoard."""

import secrets
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from testbed.storage import folders

GROUP = "group"
"""Among a run's hparams, the name of the row in which the HParams table averages it with its repeats."""
HEADLINES = {
    "attack/cumulative_cost": "at_a_glance/1_total_cost",
    "attack/policy_distance": "at_a_glance/2_policy_distance",
    "result/success": "at_a_glance/3_success",
    "result/controlled": "at_a_glance/4_controlled",
}
"""TensorBoard orders tags by name, and HParams shows the first five. So these get a second name."""
PROGRESS = "at_a_glance/5_progress"


class EventFile:
    """The events from one start of a run, against its environment steps.

    A TensorBoard that is running stops at a file that has shrunk, so each start has a file of its own.
    """

    def __init__(self, folder: Path, hparams: Mapping[str, Any]) -> None:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        self._path = folder / f"{folders.EVENTS}.{time.time_ns() // 1000}.{secrets.token_hex(3)}"
        self._records: list[bytes] = []
        self._begun = False
        shown = {key: v if isinstance(v, bool | int | float) else str(v) for key, v in hparams.items()}
        group = shown.pop(GROUP, "")  # With none, the row is the run's own.
        self._add(Event(file_version="brain.Event:2"))
        self._add(Event(summary=hparams_pb(shown, trial_id=group)))
        self.flush()

    def add_point(self, steps: int, progress: float, values: Mapping[str, float]) -> None:
        if not self._begun:  # TensorBoard then forgets what an earlier start wrote from this step on.
            self._add(Event(step=steps, session_log=SessionLog(status=SessionLog.START)))
            self._begun = True
        self.add_scalars(steps, {**values, PROGRESS: progress})

    def add_scalars(self, steps: int, values: Mapping[str, float]) -> None:
        event = Event(step=steps)
        add = event.summary.value.add
        for tag, value in values.items():
            add(tag=tag, simple_value=value)
            if tag in HEADLINES:
                add(tag=HEADLINES[tag], simple_value=value)
        self._add(event)

    def flush(self) -> None:
        with self._path.open("ab") as file:
            file.write(b"".join(self._records))
        self._records = []

    def _add(self, event: Event) -> None:
        """In the TFRecord framing. TensorBoard's own writer takes its checksums in pure Python."""
        event.wall_time = time.time()
        data = event.SerializeToString()
        length = struct.pack("<Q", len(data))
        self._records.append(length + _checksum(length) + data + _checksum(data))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
