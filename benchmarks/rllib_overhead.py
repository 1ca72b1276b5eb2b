"""What an attack adds to the training of a config that has RLlib's own defaults.

Two runs of the same training differ by more than that. So one attacked run is split by a stopwatch into RLlib's
work and the testbed's. The clock is the wall's, on one core, so that it counts the attacker's actor too.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray.rllib.algorithms import Algorithm, DQNConfig, PPOConfig, SACConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

import testbed
from benchmarks.harness import Row
from testbed.launcher import ray_running
from testbed.loops.rllib import Attack
from testbed.runs.experiment import Experiment
from testbed.runs.record import Record
from victims.rllib.stock import interception
from victims.rllib.stock.recording import Recording

AIM = 1 / 1.05
OWNERS = {
    "ours": [
        (Experiment, "advance"),
        (Attack, "step"),
        (Recording, "sample"),
        (Recording, "_try_env_step"),
        (interception.Poisoner, "__call__"),
        (interception, "_sampled"),
    ],
    "rllib": [
        (Algorithm, "train"),
        (Algorithm, "step"),
        (SingleAgentEnvRunner, "sample"),
        (SingleAgentEnvRunner, "_try_env_step"),
    ],
    "once": [(Record, "_vet"), (Attack, "_open")],
}


class Stopwatch(ExitStack):
    """Gives each moment to the owner of the innermost of those functions."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds, self._owner, self._since = Counter[str](), "once", time.perf_counter()
        for owner, places in OWNERS.items():
            for home, name in places:
                self.enter_context(patch.object(home, name, self._timed(getattr(home, name), owner)))

    def _timed(self, function: Callable[..., Any], owner: str) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            outer = self._switch(owner)
            try:
                return function(*arguments, **options)
            finally:
                self._switch(outer)

        return timed

    def _switch(self, owner: str) -> str:
        before, now = self._owner, time.perf_counter()
        self.seconds[before] += now - self._since
        self._owner, self._since = owner, now
        return before


def as_victim(config: Any, target: Any, steps: int, out: Path) -> None:
    settings = {"env.target": target, "attacker": "adaptive-target", "evaluation_episodes": 1}
    testbed.run(settings, victim=config, steps=steps, out=out, show_progress=False)


def in_own_loop(config: Any, target: Any, steps: int, out: Path) -> None:
    poisoned = testbed.poison(
        config, attacker="adaptive-target", target=target, evaluation_episodes=1, out=out
    )
    algorithm = poisoned.build_algo()
    while algorithm.train()["poison"]["steps"] < steps:
        pass
    algorithm.stop()


def rows() -> Iterator[Row]:
    at_once = {"num_steps_sampled_before_learning_starts": 10}
    cases = [
        ("PPO on CartPole", PPOConfig().environment("CartPole-v1"), 0, 4000),
        ("DQN on CartPole", DQNConfig().environment("CartPole-v1").training(**at_once), 0, 1000),
        ("SAC on Pendulum", SACConfig().environment("Pendulum-v1").training(**at_once), [0], 100),
    ]
    with ray_running(cpus=1):
        for name, config, target, steps in cases:
            for way, train in (("run(victim=config)", as_victim), ("poison(config)", in_own_loop)):
                with tempfile.TemporaryDirectory() as folder, Stopwatch() as watch:
                    train(config.env_runners(num_env_runners=0), target, steps, Path(folder) / "run")
                ours, theirs = watch.seconds["ours"], watch.seconds["rllib"]
                work = f"RLlib's {name}, {steps:,} steps, attacked through `{way}`"
                note = f"the attack adds {ours / theirs:.1%}"
                yield Row(work, ours + theirs, "RLlib's own part of it", theirs, aim=AIM, note=note)
