"""Where a victim's steps pass the attacker, on their way from the env runners to the learner."""

import numpy as np
from jaxtyping import Float, Int

from envs.steps import Poison, Steps


class Tap:
    """Counts steps and numbers episodes, in the algorithm's process, so neither depends on a runner."""

    def __init__(self, poison: Poison, reward_scale: float, clip: bool | float | None) -> None:
        self._poison, self._reward_scale, self._clip = poison, reward_scale, clip
        self.steps = self.episodes = 0
        self._playing: dict[object, int] = {}

    def __call__(self, steps: Steps) -> Float[np.ndarray, "step"]:
        """The rewards to train on."""
        rewards = self._poison(steps)
        self.steps += steps.size
        if self._clip:
            rewards = np.sign(rewards) if self._clip is True else rewards.clip(-self._clip, self._clip)
        return (rewards / self._reward_scale).astype(np.float32)

    @property
    def ended(self) -> int:
        """The episodes that are no longer in play."""
        return self.episodes - len(self._playing)

    def number(self, lanes: list[object], stage: np.ndarray, ended: np.ndarray) -> Int[np.ndarray, "step"]:
        """Episode ids for steps in playing order. A lane is anything that holds one episode at a time."""
        ids = []
        for lane, first, last in zip(lanes, (stage == 0).tolist(), ended.tolist(), strict=True):
            if first:
                self._playing[lane] = self.episodes
                self.episodes += 1
            ids.append(self._playing.pop(lane) if last else self._playing[lane])
        return np.array(ids, np.int64)
