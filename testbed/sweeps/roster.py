"""What the driver knows of each run. It hears that through Tune, since a shared disk may not show it yet."""

import logging
import time

from testbed.progress import Advance
from testbed.storage import folders, recovery
from testbed.storage.places import Place
from testbed.sweeps.trials import Trial

VISIBLE_SECONDS = 90.0
"""By default NFS hides another machine's new file for a minute at most."""

logger = logging.getLogger(__name__)


class Roster:
    """Runs are known by their index in `trials`. `advance` is told of progress, in runs."""

    def __init__(self, place: Place, advance: Advance) -> None:
        self._place, self._advance = place, advance
        self.trials: list[Trial] = []
        self.waiting: set[int] = set()
        self.given_up: set[int] = set()
        """Those that a search's scheduler has stopped. They are judged where they stand."""
        self._shown: dict[int, float] = {}
        self._heard: list[int] = []

    def enrol(self, trials: list[Trial], waiting: list[Trial]) -> None:
        """`trials` begins with those that it knows, and `waiting` are among the others."""
        self._advance(len(trials) - len(self.trials) - len(waiting), total=len(trials))
        self.trials, names = trials, {trial.name for trial in waiting}
        added = {number for number, trial in enumerate(trials) if trial.name in names}
        self.waiting |= added
        self.given_up |= {n for n in added if (self._place.path / trials[n].name / folders.STOP).exists()}

    def note_progress(self, number: int, share: float) -> None:
        self._advance(share - self._shown.get(number, 0))
        self._shown[number] = share

    def note_settled(self, number: int) -> None:
        """It has a result or an error."""
        if number in self.waiting:
            self.waiting.remove(number)
            self._heard.append(number)
            self._advance(1 - self._shown.pop(number, 0))

    def fail(self, number: int, text: str) -> None:
        """For a run whose worker cannot say so itself."""
        run = self._place / self.trials[number].name
        recovery.record_error(run.path, text)
        run.push()
        self.note_settled(number)

    def give_up(self, number: int) -> None:
        run = self._place / self.trials[number].name
        run.path.mkdir(exist_ok=True)
        (run.path / folders.STOP).touch()
        run.push()
        self.given_up.add(number)

    def await_files(self) -> None:
        """Until the driver's own view of the folder shows all that it has heard."""
        self._place.pull(folders.RESULT, folders.ERROR)
        hidden = [self._place.path / self.trials[number].name for number in self._heard]
        self._heard = []
        deadline = time.monotonic() + VISIBLE_SECONDS
        while hidden := [folder for folder in hidden if not recovery.is_settled(folder)]:
            if time.monotonic() > deadline:
                logger.warning("%s has ended, but its files do not show here.", hidden[0].name)
                return
            time.sleep(1)
            self._place.pull(folders.RESULT, folders.ERROR)
