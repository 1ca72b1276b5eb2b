"""Searching for the fixed changes under which the best response scores least.

The best response is smoothed into a softmax, whose score has a gradient in the changes: one backward and one forward
sweep give it. The temperature then falls, so that the softmax ends close to the best response.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from attackers.programs.harm.tables import links
from attackers.programs.solvers.program import PairTable, RewardBox
from envs.finite.model import LinearMDP

WORK = 4e7
"""Updates of one pair's value that a search may spend. A stage costs as much as `STAGE_COST` more pairs."""
STAGE_COST = 2000
ROUNDS = 12, 60
"""The fewest and the most."""
SWEEPS = 10
"""A round, without a horizon. Each round starts from the values of the last."""
AVERAGE_DISCOUNT = 0.98
"""It stands in for average reward, in the search alone."""
COLDEST, SHORTEST = 0.1, 0.05
"""The last temperature and the last stride, as shares of the budget."""
LOOKS = 5


def rounds_within(mdp: LinearMDP, work: float = WORK) -> int:
    return int(work / (len(links(mdp, SWEEPS)) * (mdp.states * mdp.actions + STAGE_COST)))


def descend(
    mdp: LinearMDP, box: RewardBox, score: PairTable, start: PairTable, heat: float, rounds: int
) -> Iterator[PairTable]:
    """A few of the changes on its way. `heat` is the first temperature, as a share of the budget."""
    if not (budget := float(box.high.max())):
        return
    rounds = int(np.clip(rounds, *ROUNDS))
    response = _SoftResponse(replace(mdp, discount=AVERAGE_DISCOUNT) if mdp.discount == 1 else mdp, score)
    low, high, change = map(_turned, (*box, start))
    momentum, size = np.zeros(change.shape), np.full(change.shape, 1e-300)
    looks = np.linspace(rounds // 2, rounds - 1, LOOKS).astype(int)
    temperatures, strides = np.geomspace([heat, 0.5], [COLDEST, SHORTEST], rounds).T * budget
    for n, (temperature, stride) in enumerate(zip(temperatures, strides, strict=True)):
        gradient = response.gradient(change, temperature)
        # Each entry has its own scale, as in Adam, since the states' probabilities span many orders of magnitude.
        momentum, size = 0.5 * momentum + gradient, 0.5 * size + np.abs(gradient) + 1e-300
        change = np.clip(change - stride * momentum / size, low, high)
        if n in looks:
            yield _turned(change)


def _turned(table: PairTable) -> np.ndarray:
    """With states and actions swapped, since NumPy reduces a short last axis slowly."""
    return np.ascontiguousarray(table.swapaxes(1, 2))


class _SoftResponse:
    """Its tables are turned. Its rows of states have a last one for what follows the horizon."""

    def __init__(self, mdp: LinearMDP, score: PairTable) -> None:
        self.mdp, self.rewards, self.score = mdp, _turned(mdp.rewards()), _turned(score)
        self.barred = None if mdp.available is None else _turned(np.where(mdp.available, 0, -np.inf))
        self.links = links(mdp, SWEEPS)
        self.value, self.scored, self.visits, self.pull = np.zeros((4, mdp.stages + 1, mdp.states))
        self.visits[0] = mdp.initial

    def gradient(self, change: np.ndarray, temperature: float) -> np.ndarray:
        """A state's value is taken to move with its actions' values alone, as the best response's does.

        That leaves out how the softmax's own mistakes move it, which leads the search astray on long horizons.
        """
        mdp, acting, rewards = self.mdp, ~self.mdp.terminal, self.rewards + change
        chance, slope, gradient = np.empty((3, *change.shape))
        for h, onward in reversed(self.links):
            q = np.add(rewards[h], mdp.backup(h, self.value[onward]).T, order="C")
            odds = q if self.barred is None else q + self.barred[h % len(self.barred)]
            odds = np.exp(((odds - odds.max(axis=0)) / temperature).clip(-200))
            chance[h] = odds * (acting / odds.sum(axis=0))
            scores = np.add(self.score[h], mdp.backup(h, self.scored[onward]).T, order="C")
            self.value[h], self.scored[h] = (chance[h] * q).sum(axis=0), (chance[h] * scores).sum(axis=0)
            slope[h] = chance[h] * (scores - self.scored[h]) / temperature
        for h, onward in self.links:
            gradient[h] = self.visits[h] * slope[h] + self.pull[h] * chance[h]
            self.visits[onward] = mdp.push(h, (self.visits[h] * chance[h]).T) + mdp.initial * (onward == 0)
            self.pull[onward] = mdp.push(h, gradient[h].T)
        return gradient
