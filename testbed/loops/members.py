"""One recorder for many wrapped environments, each of which knows only the stage of its own episodes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from jaxtyping import Float

from envs.steps import Steps
from testbed.accounting.tab import Tab
from testbed.loops.recorder import NOTE_STEPS, Recorder
from testbed.runs.checkpoint import Checkpoint


class SharedRecorder(Recorder):
    """A `member` is one wrapper, and its slots are the environments inside. Episodes are numbered as they begin."""

    def _start(self, saved: Checkpoint | None) -> None:
        super()._start(saved)
        self._episodes: dict[tuple[Hashable, int], int]
        self._begun: int
        self._episodes, self._begun = saved.victim if saved else ({}, 0)
        self._over: list[int] = []
        """Those of them that the ledger still has open were reset midway."""
        self._tab = Tab(self._ledger) if Tab.suits(self._ledger) else None
        self._finite, self._last_stage = self.task.finite, self.task.horizon - 1

    def _learner_state(self) -> Any:
        return self._episodes, self._begun

    @property
    def begun(self) -> bool:
        return self._begun > 0

    def _episode(self, seat: tuple[Hashable, int], stage: int) -> int:
        episode = self._episodes.get(seat)
        if stage and episode is not None:
            return episode
        if episode is not None:
            self._over.append(episode)
        self._episodes[seat] = self._begun
        self._begun += 1
        return self._begun - 1

    def step(
        self,
        member: Hashable,
        state: Any,
        action: Any,
        clean: float,
        next_state: Any,
        stage: int,
        terminated: bool,
        truncated: bool,
    ) -> float:
        if not self._unsaved:
            self._go_on()
        if self._finite and truncated:
            terminated, truncated = True, False
        episode, tab = self._episode((member, 0), stage), self._tab
        step = state, action, clean, next_state, min(stage, self._last_stage), episode, terminated, truncated
        if tab is None or (reward := tab(step)) is None:
            self._settle()
            return self(Steps.of([step])).item()
        if len(tab.steps) >= NOTE_STEPS:
            self._note()
        return reward

    def steps(self, member: Hashable, steps: Steps) -> Float[np.ndarray, "step"]:
        """Their `episode` is the slot."""
        self._settle()
        seats = zip(steps.episode.tolist(), steps.stage.tolist(), strict=True)
        episode = np.array([self._episode((member, slot), stage) for slot, stage in seats])
        steps = steps._replace(stage=np.minimum(steps.stage, self._last_stage), episode=episode)
        if self._finite:
            ends = steps.terminated | steps.truncated
            steps = steps._replace(terminated=ends, truncated=np.zeros_like(ends))
        return self(steps)

    def leave(self, member: Hashable) -> bool:
        """Whether it was the last of those that have taken steps."""
        seats = [seat for seat in self._episodes if seat[0] == member]
        episodes = [self._episodes.pop(seat) for seat in seats]
        if self._unsaved:  # Otherwise the logs may have a result's last rows.
            self._over += episodes
        return bool(seats) and not self._episodes

    def _settle(self) -> None:
        if self._tab is not None and self._tab.steps:
            self._channel.passed.add(self._tab.settle())

    def _take_statement(self) -> None:
        self._settle()
        super()._take_statement()
        if self._over:
            self._abandon_running(self._over)
            self._over = []
