"""The graph of conditions (Schlisselberg, Lancewicki and Mansour), described by arithmetic alone.

A condition lists (state, action, next state) for each earlier adversarial stage. A node is a stage, a
condition and a state; a choice is a node and an action. Every choice has one child for each state. Those
children are numbered side by side and form a family, so a layer's few counts determine all its edges, and
a graph's size is known before any of it is stored.
"""

from collections.abc import Collection
from typing import NamedTuple

STOCHASTIC, ADVERSARIAL, LAST = range(3)


class GraphLayer(NamedTuple):
    """The nodes of one stage. The first layer has one for each start state; elsewhere node n is state n % S."""

    stage: int
    length: int
    """The stages that one choice covers: 1, except in a block."""
    kind: int
    nodes: int
    width: int
    """Choices at each node: actions, or in a block sub-policies."""
    parents: int
    """Nodes that lead to one family. If stochastic, node n leads to family n // parents. If adversarial,
    each choice has a family of its own."""
    arity: int
    """Variables of each choice: one for each child if stochastic, otherwise one."""

    @property
    def choices(self) -> int:
        return self.nodes * self.width

    @property
    def variables(self) -> int:
        return self.choices * self.arity


def layers(
    horizon: int, states: int, actions: int, starts: int, adversarial: Collection[int], block: bool = False
) -> list[GraphLayer]:
    """With `block`, the adversarial stages are consecutive and make one layer of sub-policies."""
    graph = []
    stage, nodes, sharing = 0, starts, starts
    while stage < horizon - 1:
        if stage in adversarial:
            length = len(adversarial) if block else 1
            width = actions ** (1 + states * (length - 1))
            graph.append(GraphLayer(stage, length, ADVERSARIAL, nodes, width, 1, 1))
            nodes, sharing = nodes * width * states, 1
        else:
            graph.append(GraphLayer(stage, 1, STOCHASTIC, nodes, actions, sharing, states))
            nodes, sharing = nodes // sharing * states, states
        stage += graph[-1].length
    return [*graph, GraphLayer(stage, 1, LAST, nodes, actions, 1, 1)]
