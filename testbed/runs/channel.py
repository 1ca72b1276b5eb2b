"""A victim's line to the ledger, and the pieces into which its training is cut."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from envs.steps import Quote, Steps
from victims.base import Unit

PIECE_STEPS = 16
UNQUOTED_EPISODES = 4
"""For a compiled victim, whose episodes take no longer than a few calls do."""
QUOTED_WORK = 2**21
"""Episodes in a quoted piece, times the stages, states and actions over which each is planned."""
FEWEST_QUOTED = 8


@dataclass
class Passed:
    """What has gone through a channel."""

    steps: int = 0
    episodes: int = 0
    """Those that ended."""
    quote_request: bool = False

    def add(self, steps: Steps) -> None:
        self.steps += steps.size
        self.episodes += int(np.count_nonzero(np.logical_or(steps.terminated, steps.truncated)))


class Channel:
    """The `poison` of a victim's `Setup`. It counts what passes, which saves asking a ledger in another process."""

    def __init__(self, ledger: Any) -> None:
        self._ledger, self.passed = ledger, Passed()
        self._fetched: list[Quote | None] = []

    def __call__(self, steps: Steps) -> np.ndarray:
        self._fetched.clear()
        rewards = self._ledger(steps)
        self.passed.add(steps)
        return rewards

    def quote(self) -> Quote | None:
        self.passed.quote_request = True
        return self._fetched.pop() if self._fetched else self._ledger.quote()

    def piece(self, unit: Unit) -> int:
        """How much to ask of the victim in one call, between two of which the run can be saved or stopped.

        It never depends on the clock, so that a seed gives the same run on a busy machine and after a resume.
        """
        if unit == "steps":
            return PIECE_STEPS
        if not self.passed.quote_request:
            return 1
        self._fetched = [quote := self._ledger.quote()]
        if quote is None:
            return UNQUOTED_EPISODES
        return min(quote.episodes, max(FEWEST_QUOTED, QUOTED_WORK // quote.change.size))
