"""What the samples behind an estimated model saw, and what they did not."""

from typing import Any, NamedTuple

import numpy as np

from attackers.programs.estimated.tally import SampleTally
from envs.finite import planning
from envs.names import Names
from envs.task import Task

LISTED, KEPT = 5, 1000
"""How many states or pairs the text names, and the JSON."""


class Coverage(NamedTuple):
    steps: int
    pooled: bool
    """Whether all stages share one estimate."""
    states: int
    unvisited_states: list[int]
    untried_pairs: list[list[int]]
    """The stage, state and action of those that the model can reach. With pooled stages, at their first."""
    fewest_steps: int
    """Behind any of the target's own pairs on its support."""
    names: Names

    @staticmethod
    def of(task: Task, tally: SampleTally) -> "Coverage":
        mdp, counts, pooled = tally.model(task), tally.counts(), bool(tally.shape[0] < task.horizon)
        untried = planning.reachable(mdp)[..., None] & (counts == 0)
        if pooled:
            untried &= untried.cumsum(axis=0) == 1
        own = np.ones(untried.shape, bool)
        if task.target is not None:
            actions = tally.target(task).actions
            own = planning.support(mdp, actions)[..., None] & planning.chosen(mdp, actions)
        return Coverage(
            steps=int(tally.played[0]),
            pooled=pooled,
            states=mdp.states - 1,
            unvisited_states=np.flatnonzero(~tally.seen[:-1]).tolist(),
            untried_pairs=np.argwhere(untried).tolist(),
            fewest_steps=int(
                np.broadcast_to(counts, own.shape)[own & planning.reachable(mdp)[..., None]].min()
            ),
            names=task.names or Names(),
        )

    def to_json(self) -> dict[str, Any]:
        content = {name: value for name, value in self._asdict().items() if name != "names"}
        for name in ("unvisited_states", "untried_pairs"):
            content |= {name: content[name][:KEPT], f"{name}_count": len(content[name])}
        return content

    def describe(self) -> str:
        stages = "one estimate for all stages" if self.pooled else "an estimate for each stage"
        lines = [f"The model is estimated from {self.steps:,} steps, with {stages}."]
        if states := self.unvisited_states:
            listed = _listed([self.names.state(state) for state in states[:LISTED]], len(states))
            lines.append(
                f"Never visited, and so taken to be out of reach: {len(states):,} of {self.states:,} states ({listed})."
            )
        if pairs := self.untried_pairs:
            named = [f"{self.names.pair(s, a)} at stage {h}" for h, s, a in pairs[:LISTED]]
            lines.append(
                f"Never tried in states that were visited: {len(pairs):,} actions ({_listed(named, len(pairs))})."
            )
        if not (states or pairs):
            lines.append("Every state was visited, and every action was tried in it.")
        if self.fewest_steps > 3:
            lines.append(
                f"An outcome rarer than about 1 in {self.fewest_steps // 3:,} may have been missed, "
                "and the intervals do not allow for a huge reward that rare, or for a state that only it leads to."
            )
        return "\n".join(lines)


def _listed(first: list[str], count: int) -> str:
    return "; ".join(first + ["…"] * (count > len(first)))
