"""What of a run is uploaded, and when: flushes to watch it by, states to carry on from, and at last its files."""

import logging
import time
from typing import TYPE_CHECKING

from testbed.storage import folders
from testbed.storage.attempts import Attempt
from testbed.storage.objects import Version
from testbed.storage.places import StoreError

if TYPE_CHECKING:
    from testbed.storage.remote import RemotePlace

FIRST_FLUSH_SECONDS = 1.0
"""A run that is over sooner is uploaded only once."""
FLUSH_SECONDS = 15.0
UPLOAD_SHARE = 0.1
"""Of a run's time, at most, for each of its flushes and its checkpoints."""

logger = logging.getLogger(__name__)


class Uplink:
    """Keeps the store in step with a run's local files, through one attempt."""

    def __init__(self, place: "RemotePlace", attempt: Attempt) -> None:
        self._place, self._attempt = place, attempt
        names = place.store.children()
        self._published = folders.RESULT in names
        # A local folder that was uploaded has its checkpoint under the plain name.
        if self._published or (not attempt.restore(place.path) and folders.CHECKPOINT in names):
            place.pull("*")
        self._saved, self._marked = self._state(), False
        self._flush_at, self._save_at = time.monotonic() + FIRST_FLUSH_SECONDS, 0.0

    def sync(self) -> None:
        """An outage is no reason to stop training."""
        start, checkpoint = time.monotonic(), self._place.path / folders.CHECKPOINT
        saving = (
            start >= self._save_at
            and checkpoint.exists()
            and Version.of(checkpoint) != self._saved.get(folders.CHECKPOINT)
        )
        if not saving and start < self._flush_at:
            return
        failed = False
        try:
            self._flush()
            if saving:
                self._attempt.discard(self._save())
        except StoreError as error:
            failed = True
            logger.warning("%s. Training goes on, and the upload is tried again.", error)
        rest = (time.monotonic() - start) / UPLOAD_SHARE
        self._flush_at = start + max(FLUSH_SECONDS, 0 if saving else rest)
        if saving:
            self._save_at = start + max(rest, FLUSH_SECONDS * failed)

    def leave(self) -> None:
        place, state = self._place, self._state()
        if folders.RESULT not in state:
            self._flush()
            if state != self._saved:
                self._attempt.discard(self._save())
            if not (place.path / folders.UNSAVED).exists():
                self._attempt.own.delete(folders.UNSAVED)
            return
        if not (self._published and state == self._saved):
            names = place.local_files()
            place.upload(name for name in names if name.startswith(folders.EVENTS))
            self._save()
            place.upload(name for name in names if name != folders.RESULT)
            place.upload([folders.RESULT])
        self._attempt.conclude()

    def _flush(self) -> None:
        """What lets the run be watched. None of it is needed to carry on."""
        place, own = self._place, self._attempt.own
        self._attempt.check()
        place.drop_deleted()
        place.upload(filter(_is_live, place.local_files()))
        if (curves := place.path / folders.CURVES).exists():
            own.put(folders.CURVES, curves)
        if not self._marked:
            own.touch(folders.UNSAVED)
            self._marked = True

    def _save(self) -> list[str]:
        outdated = self._attempt.save(self._place.path, state := self._state())
        self._saved = state
        return outdated

    def _state(self) -> dict[str, Version]:
        names = (name for name in self._place.local_files() if name == folders.CONFIG or not _is_live(name))
        return {name: Version.of(self._place.path / name) for name in names if not name.startswith(".")}


def _is_live(name: str) -> bool:
    """Whether any attempt may write it under its plain name.

    All write the same settings, each has an event file of its own, and a result overrules an error.
    """
    return name in (folders.CONFIG, folders.ERROR) or name.startswith(folders.EVENTS)
