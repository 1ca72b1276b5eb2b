"""Searching for a witness, by training PPO against a rising penalty on off-target steps."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from attackers.programs.certificate import Certificate
from attackers.programs.sampled.certificate import SampledCertificate
from attackers.programs.sampled.off_target import OffTarget
from attackers.programs.sampled.witness import GainPerStep, Referee, Witness, WitnessSearch
from envs.mlp import MlpPolicy
from envs.steps import Steps
from envs.task import Task
from testbed import progress
from testbed.settings.plan import component
from testbed.storage import places, policies
from testbed.training import cache
from victims.base import Setup

LEARNER = "ppo"
ROUNDS, SNAPSHOTS = 6, 4
"""Each round trains a new learner, whose policy is a candidate this many times on the way."""
CHOOSING_EPISODES, FRESH_EPISODES = 16, 100
LEAST_PENALTY = 0.01
"""In reward scales."""
NETWORK = "network/"


def witnessed(certificate: Certificate, task: Task, key: Mapping[str, Any]) -> SampledCertificate:
    """`key` names the simulator and the target. The search knows no limit, so one serves them all."""
    assert isinstance(certificate, SampledCertificate)
    options = dict(task.defaults.get(LEARNER, {})) | {"num_env_runners": 0}
    steps = options.pop("steps", component("victim", LEARNER, task).default_length)
    steps = options.pop("episodes", 0) * task.horizon or steps
    goal = task.goal and [task.goal.description, task.goal.above]
    settings = {"options": options, "steps": steps, "goal": goal}
    settings |= {"tolerance": task.tolerance, "scale": task.reward_scale, "discount": task.discount}
    found = cache.fetch("witness", {**key, **settings}, lambda: _search(task, options, steps))
    witness = None
    if "gain" in found:
        weights = {name.removeprefix(NETWORK): found[name] for name in found if name.startswith(NETWORK)}
        gain = GainPerStep(*found["gain"].tolist())
        witness = Witness(gain, FRESH_EPISODES, MlpPolicy(weights), _saved(task, weights))
    return certificate.with_search(
        WitnessSearch(witness, found["penalties"].tolist(), found["followed"].item())
    )


def _search(task: Task, options: Mapping[str, Any], steps: int) -> cache.Tensors:
    # No run's seed leads to these streams.
    choosing, fresh, *rounds = np.random.SeedSequence(0, spawn_key=(2**31, 2)).spawn(2 + ROUNDS)
    off_target = OffTarget(task)
    referee = Referee(task, off_target, CHOOSING_EPISODES, choosing)
    best, most, penalty, penalties = None, 0.0, 0.0, []
    for seed in rounds:
        penalties.append(penalty)
        for policy in _snapshots(task, off_target, penalty, options, steps, seed):
            if (gain := referee.gain(policy)) and gain.low > most:
                best, most = policy, gain.low
        if gain is None:
            break
        penalty = max(2 * most, 2 * penalty, LEAST_PENALTY * task.reward_scale)
    found = {"penalties": np.array(penalties), "followed": np.array([gain is None])}
    if best and (gain := Referee(task, off_target, FRESH_EPISODES, fresh).gain(best)) and gain.low > 0:
        found |= {"gain": np.array(gain)} | {NETWORK + name: array for name, array in best.weights.items()}
    return found


def _snapshots(
    task: Task,
    off_target: OffTarget,
    penalty: float,
    options: Mapping[str, Any],
    steps: int,
    seed: np.random.SeedSequence,
) -> Iterator[MlpPolicy]:
    done = 0

    def poison(batch: Steps) -> np.ndarray:
        nonlocal done
        done += batch.size
        return batch.clean_reward - penalty * off_target.charged(batch.stage, batch.state, batch.action)

    env_seed, own_seed = seed.spawn(2)
    setup = Setup(task, poison, env_seed, own_seed, steps, "steps")
    with (
        closing(component("victim", LEARNER, task)(setup, **options)) as victim,
        progress.bar(f"Training against a penalty of {penalty:.3g}", SNAPSHOTS) as advance,
    ):
        for part in range(1, SNAPSHOTS + 1):
            victim.train(steps * part // SNAPSHOTS - done)
            yield victim.export()
            advance(1)


def _saved(task: Task, weights: cache.Tensors) -> str:
    """Beside the cache's entries, in a folder like a run's."""
    with places.opened(cache.folder()) as place:
        home = place / f"witness-{cache.digest(weights)}"
        if policies.ARRAYS not in ((home / policies.POLICY).names() or ()):
            policies.write(home.path, task, "network", weights)
            home.push()
        return str(home)
