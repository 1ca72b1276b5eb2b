"""Tables over a model's stages, states and actions."""

from attackers.programs.solvers.program import PairTable, protected_pairs
from envs.finite import planning
from envs.finite.model import LinearMDP
from envs.finite.planning import Actions


def changeable(mdp: LinearMDP) -> PairTable:
    """1 where a reward can be changed, and else 0."""
    return (~protected_pairs(mdp) & ~mdp.terminal[:, None]).astype(float)


def pair_visits(mdp: LinearMDP, policy: Actions) -> PairTable:
    return planning.occupancy(mdp, policy)[..., None] * planning.chosen(mdp, planning.executed(mdp, policy))


def links(mdp: LinearMDP, sweeps: int) -> list[tuple[int, int]]:
    """Each stage with the next. Without a horizon the one stage follows itself, `sweeps` times."""
    return [(h, h + 1) for h in range(mdp.stages)] if mdp.discount is None else [(0, 0)] * sweeps
