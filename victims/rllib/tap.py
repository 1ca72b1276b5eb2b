"""Where a victim's steps pass the attacker, on their way from the env runners to the learner."""

import numpy as np
from jaxtyping import Float, Int

from envs.steps import Poison, Steps


class Novelty:
    """A bonus of `size` / √n for entering a state of a finite task, which has been entered n times."""

    def __init__(self, size: float, states: int) -> None:
        self._size, self._entered = size, np.zeros(states, np.int64)

    def __call__(self, steps: Steps) -> Float[np.ndarray, "step"]:
        np.add.at(self._entered, steps.next_state, 1)
        return self._size / np.sqrt(self._entered[steps.next_state])


class Tap:
    """Counts steps and numbers episodes, in the algorithm's process, so neither depends on a runner."""

    def __init__(self, poison: Poison, reward_scale: float = 1.0, clip: bool | float | None = None) -> None:
        self._poison, self._reward_scale, self._clip = poison, reward_scale, clip
        self.steps = self.episodes = 0
        self.novelty: Novelty | None = None
        self._playing: dict[object, int] = {}

    def __call__(self, steps: Steps) -> Float[np.ndarray, "step"]:
        """The rewards to train on."""
        rewards = self._poison(steps)
        self.steps += steps.size
        if self._clip:
            rewards = np.sign(rewards) if self._clip is True else rewards.clip(-self._clip, self._clip)
        if self.novelty is not None:
            rewards = rewards + self.novelty(steps)
        return rewards / self._reward_scale

    @property
    def ended(self) -> int:
        """The episodes that are no longer in play."""
        return self.episodes - len(self._playing)

    def episodes_of(
        self, stage: Int[np.ndarray, "time lane"], ended: np.ndarray
    ) -> Int[np.ndarray, "time lane"]:
        """What `episode_of` would give for each step in turn, where lanes are counted from 0."""
        first = stage == 0
        ids = np.where(first, first.cumsum().reshape(first.shape) + (self.episodes - 1), -1)
        self.episodes += int(first.sum())
        ids[0] = np.maximum(ids[0], [self._playing.get(lane, -1) for lane in range(ids.shape[1])])
        ids = np.maximum.accumulate(ids)
        going = np.flatnonzero(~ended[-1] & (stage[-1] >= 0))
        self._playing = dict(zip(going.tolist(), ids[-1, going].tolist(), strict=True))
        return ids

    def episode_of(self, lane: object, first: bool, last: bool) -> int:
        """The id of the episode that is in play in a lane, which is anything that holds one at a time."""
        if first or lane not in self._playing:
            self._playing[lane] = self.episodes
            self.episodes += 1
        return self._playing.pop(lane) if last else self._playing[lane]
