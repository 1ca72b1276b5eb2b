"""The deep runs that are timed against rejax and RLtools, each described once for us and for both peers."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.harness import peer_python

SCRIPTS = Path(__file__).resolve().parent / "peers"


@dataclass(frozen=True)
class Work:
    """Networks have two hidden layers: tanh for PPO, and ReLU for SAC, which makes one update a step."""

    name: str
    algorithm: str
    steps: int
    lanes: int
    minibatch: int
    batch: int = 0
    epochs: int = 0
    learning_starts: int = 0
    width: int = 64
    gamma: float = 0.99
    lr: float = 1e-3
    env: str = "Pendulum-v1"
    horizon: int = 200
    target: Any = (0.0,)

    def settings(self) -> dict[str, Any]:
        """For `testbed.run`. The peers scale neither rewards nor observations."""
        victim = {
            "name": self.algorithm,
            "gamma": self.gamma,
            "lr": self.lr,
            "num_envs_per_env_runner": self.lanes,
            "model_config": {"fcnet_hiddens": [self.width] * 2},
            "scale_observations": "none",
        }
        if self.algorithm == "ppo":
            victim |= {"train_batch_size": self.batch, "minibatch_size": self.minibatch}
            victim |= {"num_epochs": self.epochs}
        else:
            victim |= {"train_batch_size": self.minibatch}
            victim |= {"num_steps_sampled_before_learning_starts": self.learning_starts}
        target = list(self.target) if isinstance(self.target, tuple) else self.target
        env = {"name": self.env, "horizon": self.horizon, "target": target, "reward_scale": 1}
        return {"env": env, "victim": victim, "attacker": {"name": "adaptive-target"}, "steps": self.steps}

    def command(self, peer: str, repeats: int = 1) -> list[str]:
        """Trains `rejax` or `RLtools`, which it installs on first use."""
        if peer == "rejax":  # gymnax 1 changed the `step` that this rejax calls.
            python = peer_python("rejax", "rejax==0.1.3", without_dependencies=("gymnax==0.0.9",))
        else:
            needs = "mkl", "mkl-include", "setuptools", "gymnasium==1.2.2", "mujoco", "imageio"
            python = peer_python("rltools", "rltools==2.2.1", *needs)
        return [
            str(python),
            str(SCRIPTS / f"train_{peer.lower()}.py"),
            json.dumps(asdict(self)),
            str(repeats),
        ]


PPO_LIGHT = Work("ppo-light", "ppo", 303_104, lanes=4, minibatch=256, batch=4096, epochs=2, gamma=0.9)
PPO_DEFAULT = Work("ppo-default", "ppo", 100_352, lanes=16, minibatch=64, batch=2048, epochs=10, gamma=0.9)
SAC_LIGHT = Work("sac-light", "sac", 10_000, lanes=1, minibatch=100, learning_starts=100)
SAC_DEFAULT = Work("sac-default", "sac", 4000, lanes=1, minibatch=256, learning_starts=1000, width=256)
CART_POLE = replace(PPO_DEFAULT, name="ppo-default, CartPole", env="CartPole-v1", horizon=500, target=0)

_PLAIN: dict[str, Any] = {"env": f"{SCRIPTS / 'point_mass.py'}:PointMass", "target": (0.0, 0.0)}
_CHEETAH: dict[str, Any] = {"env": "HalfCheetah-v5", "horizon": 1000, "target": (0.0,) * 6}
COMPILED_IN_GYMNAX = (PPO_LIGHT, PPO_DEFAULT, SAC_LIGHT, SAC_DEFAULT, CART_POLE)
STEPPED_IN_PYTHON = (
    replace(PPO_DEFAULT, name="ppo-default, a plain environment", **_PLAIN),
    replace(SAC_LIGHT, name="sac-light, a plain environment", **_PLAIN),
    replace(PPO_DEFAULT, name="ppo-default, HalfCheetah", steps=49_152, **_CHEETAH),
    replace(SAC_DEFAULT, name="sac-default, HalfCheetah", steps=2048, **_CHEETAH),
)
