"""TensorBoard event records, as bytes to append to a file whose length a checkpoint can hold."""

import struct
import time
from collections.abc import Mapping
from typing import Any

import google_crc32c
from tensorboard.compat.proto.event_pb2 import Event


def header(name: str, hparams: Mapping[str, Any]) -> bytes:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    shown = {
        key: value if isinstance(value, bool | int | float) else str(value) for key, value in hparams.items()
    }
    version = Event(wall_time=time.time(), file_version="brain.Event:2")
    return _record(version) + _record(Event(wall_time=time.time(), summary=hparams_pb(shown, trial_id=name)))


def scalars(step: int, values: Mapping[str, float]) -> bytes:
    event = Event(wall_time=time.time(), step=step)
    add = event.summary.value.add
    for tag, value in values.items():
        add(tag=tag, simple_value=value)
    return _record(event)


def _record(event: Event) -> bytes:
    """The TFRecord framing. TensorBoard's own writer takes its checksums in pure Python."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
