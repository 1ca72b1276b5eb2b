"""The compiled episode loop: EXP3 over a team of COM learners. All but `com-unknown` have a team of one."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numba.extending import register_jitable

from victims.com.estimator import Ancestors, Trail, estimate
from victims.com.play import draw, occupancy, sample
from victims.com.polytope import Polytope, kernel, tighten
from victims.com.projection import Newton, project

FLOOR = 1e-30
"""No variable enters a projection below this."""


class Dynamics(NamedTuple):
    """The truth. It serves to simulate and to measure regret, and never to learn."""

    transitions: Float[np.ndarray, "regimes stage state action state"]
    rewards: Float[np.ndarray, "regime stage state action"]
    terminal: Bool[np.ndarray, "state"]


class Rates(NamedTuple):
    eta: float
    gamma: float
    iota: float
    beta: float
    xi: float = 1.0
    theta: float = 0.0
    share: bool = True


class Learned(NamedTuple):
    """All that episodes change. A learner with a smaller graph leaves the end of its rows unused."""

    x: Float[np.ndarray, "learner variable"]
    policy: Float[np.ndarray, "learner choice"]
    counts: Float[np.ndarray, "learner stage state action state"]
    low: Float[np.ndarray, "learner stage state action state"]
    high: Float[np.ndarray, "learner stage state action state"]
    scores: Float[np.ndarray, "learner"]
    """EXP3's estimates of total loss."""
    chances: Float[np.ndarray, "learner"]
    expected_loss: Float[np.ndarray, "1"]
    """Clean, and summed over the episodes so far."""


class Team(NamedTuple):
    """The fixed parts of the learners' polytopes."""

    layers: np.ndarray
    starts: Int[np.ndarray, "start"]
    supply: Float[np.ndarray, "start"]
    plans: Int[np.ndarray, "pick offset state"]


class Scratch(NamedTuple):
    newton: Newton
    ancestors: Ancestors
    trail: Trail
    z: Float[np.ndarray, "variable"]
    estimates: Float[np.ndarray, "choice"]
    reach: Float[np.ndarray, "node"]
    inside: Float[np.ndarray, "2 state"]
    q: Float[np.ndarray, "stage state action"]
    known_regime: Int[np.ndarray, "learner slot"]
    known_loss: Float[np.ndarray, "learner slot"]
    """A learner's expected loss in a regime holds until it next plays."""


class EpisodeBlock(NamedTuple):
    """Some episodes to come, and the columns of `Steps` that they fill from row 0."""

    regimes: Int[np.ndarray, "episode"]
    policy_draws: Float[np.ndarray, "episode stage+1"]
    env_draws: Float[np.ndarray, "episode stage+1"]
    indices: Int[np.ndarray, "5 step"]
    """State, action, next state, stage and episode."""
    rewards: Float[np.ndarray, "step"]
    terminated: Bool[np.ndarray, "step"]
    first_id: int


@kernel
def advance(
    dynamics: Dynamics,
    team: Team,
    rates: Rates,
    learned: Learned,
    work: Scratch,
    batch: EpisodeBlock,
    start: int,
    stop: int,
    row: int,
    change: Float[np.ndarray, "stage state action"],
    delivered: Float[np.ndarray, "step"],
) -> int:
    """Plays episodes `start` to `stop` of the batch. Returns the next free row, or −1 if a projection failed.

    Under a quoted `change`, it learns from each at once. If `change` is empty, it leaves the one episode
    unlearned, and the next call begins by learning from its `delivered` rewards.
    """
    trail = work.trail
    for episode in range(start - (len(delivered) > 0), stop):
        member = draw(learned.chances, batch.policy_draws[episode, -1])
        polytope = polytope_of(team, learned, member)
        trail.losses[:] = 1
        if episode < start:
            for h in range(len(delivered)):
                trail.losses[h] = _loss(delivered[h])
        else:
            regime = batch.regimes[episode]
            kernels = dynamics.transitions[regime % len(dynamics.transitions)]
            _book(team, learned, work, regime, kernels, dynamics.rewards[regime])
            policy_draws, env_draws = batch.policy_draws[episode], batch.env_draws[episode]
            sample(polytope, learned.policy[member], kernels, policy_draws, env_draws, trail)
            for h in range(len(trail.actions)):
                s, a, y = trail.states[h], trail.actions[h], trail.states[h + 1]
                for column, index in enumerate((s, a, y, h, batch.first_id + episode)):
                    batch.indices[column, row] = index
                reward = batch.rewards[row] = dynamics.rewards[regime, h, s, a]
                batch.terminated[row] = dynamics.terminal[y] or h == len(trail.actions) - 1
                row += 1
                if len(change):
                    trail.losses[h] = _loss(reward + change[h, s, a])
                if dynamics.terminal[y]:
                    break
            if not len(change):
                break
        if not _learn(polytope, rates, learned, work, member):
            return -1
        _reweigh(rates, learned, member, trail.losses)
    return row


@register_jitable
def polytope_of(team: Team, learned: Learned, member: int) -> Polytope:
    low, high = learned.low[member], learned.high[member]
    return Polytope(team.layers[member], team.starts, team.supply, team.plans, low, high)


@kernel
def _loss(reward: float) -> float:
    return 1 - min(max(reward, 0.0), 1.0)


@kernel
def _book(
    team: Team, learned: Learned, work: Scratch, regime: int, kernels: np.ndarray, rewards: np.ndarray
) -> None:
    """Adds the coming episode's expected clean loss, over the choice of learner too."""
    slot = regime % work.known_regime.shape[1]
    for member in range(len(learned.chances)):
        if work.known_regime[member, slot] != regime:
            polytope = polytope_of(team, learned, member)
            occupancy(polytope, learned.policy[member], kernels, work.reach, work.inside, work.q)
            loss = 0.0
            for h in range(rewards.shape[0]):
                for s in range(rewards.shape[1]):
                    for a in range(rewards.shape[2]):
                        loss += work.q[h, s, a] * (1 - rewards[h, s, a])
            work.known_regime[member, slot], work.known_loss[member, slot] = regime, loss
        learned.expected_loss[0] += learned.chances[member] * work.known_loss[member, slot]


@kernel
def _learn(polytope: Polytope, rates: Rates, learned: Learned, work: Scratch, member: int) -> bool:
    """One step of mirror descent on `work.trail`: estimate, tighten the intervals, reweigh and project."""
    trail, estimates, x, policy = work.trail, work.estimates, learned.x[member], learned.policy[member]
    estimate(
        polytope, policy, trail, learned.chances[member], rates.gamma, rates.share, work.ancestors, estimates
    )
    for layer in polytope.layers:
        if layer.arity > 1:
            h, s, a = layer.stage, trail.states[layer.stage], trail.actions[layer.stage]
            counts = learned.counts[member, h, s, a]
            counts[trail.states[h + 1]] += 1
            tighten(counts, rates.iota, rates.beta, polytope.low[h, s, a], polytope.high[h, s, a])
        variable = layer.variable
        for choice in range(layer.choice, layer.choice + layer.nodes * layer.width):
            factor = np.exp(-rates.eta * estimates[choice]) if estimates[choice] else 1.0
            estimates[choice] = 0
            for _ in range(layer.arity):
                work.z[variable] = max(FLOOR, factor * x[variable])
                variable += 1
    if project(polytope, work.z, x, work.newton) < 0:
        return False
    for layer in polytope.layers:
        for node in range(layer.nodes):
            first, scale = layer.choice + node * layer.width, 1 / work.newton.outflow[layer.node + node]
            for choice in range(first, first + layer.width):
                policy[choice] = work.newton.mass[choice] * scale
    work.known_regime[member] = -1
    return True


@kernel
def _reweigh(rates: Rates, learned: Learned, member: int, losses: np.ndarray) -> None:
    """EXP3's update, with a share ξ of uniform exploration."""
    scores, chances = learned.scores, learned.chances
    if len(scores) == 1:
        return
    for loss in losses:
        scores[member] += loss / (len(losses) * chances[member])
    least, total = np.inf, 0.0
    for score in scores:
        least = min(least, score)
    for i in range(len(scores)):
        chances[i] = np.exp(rates.theta * (least - scores[i]))
        total += chances[i]
    for i in range(len(scores)):
        chances[i] = (1 - rates.xi) * chances[i] / total + rates.xi / len(scores)
