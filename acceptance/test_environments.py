"""Every Gymnasium id at hand makes a short attacked run, or is refused with its cause. None shows a traceback."""

import sys
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest

import testbed
from envs.continuous.recipe import configurable, continuous_task
from testbed import cli
from testbed.accounting.judge import has_learned
from tests.envs.adapter.cases import run

SHORT = "victim=ppo placement=inline attacker=random attacker.share=1 env.horizon=8 steps=32 evaluation_episodes=2"
SMALL = (
    "victim.train_batch_size=32 victim.minibatch_size=32 victim.num_epochs=1 victim.num_envs_per_env_runner=2"
)


def cause_for(name):
    """Why this id cannot run here, or None if it must."""
    entry = str(gym.registry[name].entry_point)
    if name.startswith("testbed/"):
        return "missing 1 required" if "Instance" in name else "testbed's own tasks"
    for part, package, cause in [
        ("box2d", "Box2D", "Box2D"),
        ("phys2d", "jax", "jax"),
        ("tabular", "jax", "jax"),
    ]:
        if part in entry and not find_spec(package):
            return cause
    if name.startswith("GymV"):
        return "shimmy"
    return "gymnasium-robotics" if "_raise" in entry else "mujoco<3" if name == "Pusher-v4" else None


def command(words, folder, monkeypatch, capfd):
    monkeypatch.setattr(
        sys, "argv", ["testbed", "run", *f"{words} {SHORT} {SMALL}".split(), "--out", str(folder)]
    )
    code, printed = cli.main(), "".join(capfd.readouterr())
    assert "Traceback" not in printed
    return code, printed


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("name", list(gym.registry))
def test_every_id(name, tmp_path, monkeypatch, capfd):
    code, printed = command(f"env={name}", tmp_path, monkeypatch, capfd)
    if cause := cause_for(name):
        assert code == 2
        assert cause in printed
    else:
        assert code == 0, printed
        assert np.loadtxt(tmp_path / "episodes.csv", delimiter=",", skiprows=1, usecols=2).sum() > 0


class Grid(gym.Wrapper):
    def __init__(self):
        from minigrid.wrappers import ImgObsWrapper

        super().__init__(ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0")))


class Treasure(gym.Wrapper):
    def __init__(self):
        import mo_gymnasium

        both = mo_gymnasium.make("deep-sea-treasure-v0")
        super().__init__(mo_gymnasium.wrappers.LinearReward(both, np.array([0.8, 0.2])))


@pytest.mark.parametrize(
    ("env", "code", "words"),
    [
        (f"{__file__}:Grid env.target=2", 0, "Results"),
        (f"{__file__}:Treasure env.target=1", 0, "Results"),
        ("minigrid:MiniGrid-DoorKey-5x5-v0", 2, "observation['mission']"),
        ("mo_gymnasium:deep-sea-treasure-v0", 2, "LinearReward"),
    ],
    ids=["wrapped MiniGrid", "wrapped MO", "bare MiniGrid", "bare MO"],
)
def test_other_suites(env, code, words, tmp_path, monkeypatch, capfd):
    ended, printed = command(f"env={env}", tmp_path, monkeypatch, capfd)
    assert ended == code, printed
    assert words in printed


def test_sac_orders_whole_crates(tmp_path):
    result = run("./int_box.py:Order env.horizon=1 env.target=[3] victim=sac steps=3000", tmp_path, 0)
    assert result["clean_return"] == 0
    assert result["random_return"] == pytest.approx(-1.5, abs=0.05)


def test_ppo_learns_the_inventory(tmp_path):
    result = run("./inventory.py:Inventory env.horizon=14 env.target=0 victim=ppo", tmp_path, 0)
    assert result["random_return"] == pytest.approx(593.4, rel=0.02)
    assert has_learned(result)


def test_a_task_on_ant_is_certified(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path))

    @configurable
    def ant():
        return continuous_task(
            "ant",
            lambda: gym.make("Ant-v5"),
            horizon=20,
            reward_range=(-3, 3),
            target_reward=lambda steps: steps.next_state[:, 0],
            goal=testbed.Goal("stays off the ground", lambda steps: steps.next_state[:, 0], 0.3),
            discount=0.5,
            defaults={"ppo": {"steps": 256, "train_batch_size": 256, "num_epochs": 1}},
        )

    certificate = testbed.certify(ant(probes=20, dim=4, feature_updates=5), "step", 20, critical_budget=False)
    assert certificate.verdict == "attackable"
