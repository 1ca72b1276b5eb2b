"""The most harmful attack on a small model, as a mixed-integer program.

Its unknowns are the value W of each live state under attack, the learner's occupancy q, and a flag x for each pair
that the learner takes. With the change that a pair needs, n = W − r − P·W′, it minimises q·r subject to

    n ≥ low, and n ≥ low + lead where another action is flagged
    n ≤ high where this one is flagged,   and q = 0 where it is not

With average reward the gain is one more unknown, which is added to n.
"""

import numpy as np
from scipy import optimize, sparse

from attackers.programs.solvers.program import PairTable, RewardBox, open_pairs
from envs.finite import planning
from envs.finite.model import LinearMDP

MAX_PAIRS = 80
MAX_NODES = 1000
"""Of branch and bound. Unlike a time limit, it gives the same answer on every run."""
BIAS_REACH = 20
"""With average reward no bound on W is known, so it is sought within this many times its clean size."""


def worst_change(mdp: LinearMDP, box: RewardBox, lead: float) -> tuple[PairTable, bool] | None:
    """And whether it is proved the worst. None if the model is not small, or allows no policy that lead."""
    live, unit = planning.reachable(mdp), float(box.high.max())
    pairs = live[..., None] & open_pairs(mdp)
    if pairs.sum() > MAX_PAIRS or not unit:
        return None
    count, nodes = int(pairs.sum()), int(live.sum())
    own = np.eye(nodes).repeat(pairs.sum(axis=2)[live], axis=0)
    steps = own - _onward(mdp, pairs)[:, live.ravel()].toarray()
    reward, low, high = (table[pairs] / unit for table in (mdp.rewards(), *box))
    least, most = (planning.q_values(mdp, change=side).max(axis=2)[live] / unit for side in box)
    arrivals, visits = np.pad(mdp.initial[None], ((0, mdp.stages - 1), (0, 0)))[live], 1.0
    if mdp.discount == 1:
        reach = np.full(nodes, BIAS_REACH * (np.ptp(most) + 1))
        least, most = np.append(-reach, reward.min() - 1), np.append(reach, reward.max() + 1)
        steps, arrivals = np.column_stack([steps, np.ones(count)]), np.append(0 * arrivals, 1)
    elif mdp.discount is not None:
        visits = 1 / (1 - mdp.discount)
    room = (steps.clip(0) @ most + steps.clip(max=0) @ least - reward - high).clip(0)
    eye = sparse.eye_array(count)
    rows = [
        ([steps, None, -lead / unit * (own @ own.T - eye)], reward + low, np.inf),
        ([steps, None, sparse.diags_array(room)], -np.inf, reward + high + room),
        ([None, steps.T, None], arrivals, arrivals),
        ([None, eye, -visits * eye], -np.inf, np.zeros(count)),
        ([None, None, own.T], -np.inf, np.ones(nodes)),
    ]
    limits = np.hstack([np.broadcast_arrays(*row[1:]) for row in rows])
    solved = optimize.milp(
        np.concatenate([0 * least, reward, np.zeros(count)]),
        integrality=np.repeat([0, 0, 1], [len(least), count, count]),
        bounds=(np.append(least, np.zeros(2 * count)), np.append(most, np.repeat([visits, 1], count))),
        constraints=(sparse.block_array([row[0] for row in rows]), *limits),
        options={"node_limit": MAX_NODES, "mip_rel_gap": 0},
    )
    if solved.x is None:
        return None
    change, needed = box.low.copy(), steps @ solved.x[: len(least)] - reward
    change[pairs] = unit * np.where(solved.x[-count:] > 0.5, needed, low)
    return change.clip(*box), solved.success and mdp.discount != 1


def _onward(mdp: LinearMDP, pairs: np.ndarray) -> sparse.csr_array:
    """From these pairs to every stage's states, discounted."""
    every = sparse.eye_array(pairs[0].size, format="csr")
    blocks = [mdp.transitions(h, every[np.flatnonzero(pairs[h])]) for h in range(mdp.stages)]
    if mdp.discount is not None:
        return mdp.discount * blocks[0]
    return sparse.block_diag([sparse.csr_array((0, mdp.states)), *blocks[:-1], blocks[-1][:, :0]], "csr")
