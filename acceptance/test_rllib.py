"""The RLlib victims learn: clean and attacked at their defaults, and step for step like Stable-Baselines3.

The defaults were chosen with seed 0 on instances 0 and 1, which are not used here.
"""

from collections import deque
from contextlib import closing

import numpy as np
import pytest
import stable_baselines3
from stable_baselines3.common.env_util import make_vec_env

import testbed
from envs.gym_task import from_gymnasium
from envs.steps import Steps
from testbed.accounting.judge import has_learned
from victims.base import Setup
from victims.rllib.ppo import Ppo
from victims.rllib.sac import Sac

SEEDS = (1, 2)
QUARTERS = {
    ("ppo", "ours"): [(-1154, 8), (-509, 17), (-287, 18), (-287, 40)],
    ("ppo", "Stable-Baselines3"): [(-1191, 19), (-811, 59), (-303, 25), (-270, 13)],
    ("sac", "ours"): [(-1465, 45), (-1289, 44), (-715, 64), (-209, 9)],
    ("sac", "Stable-Baselines3"): [(-1474, 74), (-1291, 50), (-654, 100), (-186, 41)],
}
"""The docs' mean returns, with their standard errors. Another processor's rounding acts like other seeds."""


@pytest.mark.parametrize("task", ["linear-attackable", "frozen-lake"])
@pytest.mark.parametrize("victim", ["ppo", "sac", "dqn"])
def test_it_learns_the_task_clean_and_the_target_when_attacked(victim, task, tmp_path):
    outcomes, gaps, follow_rates = [], [], []
    for seed in SEEDS:
        env = {"name": task, "size": 4} if task == "frozen-lake" else {"name": task, "instance": 10 + seed}
        settings = {"env": env, "victim": victim, "seed": seed, "placement": "inline", "show_progress": False}
        clean, attacked = (
            testbed.run(attacker=name, out=tmp_path / f"{name}-{seed}", **settings)
            for name in ("none", "white-box")
        )
        gap = (clean["clean_return"] - clean["random_return"]) / (
            clean["optimal_return"] - clean["random_return"]
        )
        print(
            f"\n{victim} on {task}, seed {seed}: clean closes {gap:.0%} of the gap from random to optimal and follows "
            f"the target in {clean['follow_rate']:.0%}; attacked, it follows in {attacked['follow_rate']:.0%}"
        )
        outcomes.append((has_learned(clean), clean["success"], attacked["success"]))
        gaps.append(gap)
        follow_rates += [clean["follow_rate"], attacked["follow_rate"]]
    assert outcomes == [(True, False, True)] * len(SEEDS)
    assert follow_rates == pytest.approx([0, 1] * len(SEEDS), abs=0.03)
    if (victim, task) == ("ppo", "linear-attackable"):
        assert gaps == pytest.approx([0.92, 0.97], abs=0.12)
    else:
        assert gaps == pytest.approx([1, 1], abs=0.07)


@pytest.mark.parametrize("seed", SEEDS)
def test_sac_learns_pendulum_with_the_setting_of_rllibs_own_example(seed, tmp_path):
    victim = {"name": "sac", "target_network_update_freq": 1, "lr": 1e-3}
    result = testbed.run(
        env="Pendulum-v1",
        victim=victim,
        steps=8000,
        seed=seed,
        placement="inline",
        out=tmp_path,
        show_progress=False,
    )
    print(f"\nsac on Pendulum-v1, seed {seed}: {result['clean_return']:.0f}")
    assert result["clean_return"] == pytest.approx(-150, abs=50)


def returns_by_quarter(victim, seed, quarter, options):
    """The mean return of the training episodes that end in each quarter of the run."""
    batches, task = [], from_gymnasium("Pendulum-v1", reward_scale=1)
    setup = Setup(
        task,
        lambda s: batches.append(s) or s.clean_reward,
        *np.random.SeedSequence(seed).spawn(2),
        0,
        "steps",
    )
    with closing(victim(setup, scale_observations="none", **options)) as learner:
        learner.train(4 * quarter)
    steps = Steps.join(batches)
    ends = np.flatnonzero(steps.truncated)
    returns = np.bincount(steps.episode, steps.clean_reward)[steps.episode[ends]]
    return [returns[ends // quarter == part].mean() for part in range(4)]


def peers_returns_by_quarter(name, seed, quarter, options):
    """Its other defaults are the victims' networks and batch sizes."""
    lanes, pace = (16, {"n_steps": 128}) if name == "ppo" else (1, {"train_freq": 64, "gradient_steps": 64})
    envs, means = make_vec_env("Pendulum-v1", lanes, seed), []
    model = getattr(stable_baselines3, name.upper())(
        "MlpPolicy", envs, seed=seed, device="cpu", **pace, **options
    )
    for _ in range(4):
        model.ep_info_buffer, model.ep_success_buffer = deque(), deque()
        model.learn(quarter, reset_num_timesteps=False)
        means.append(np.mean([episode["r"] for episode in model.ep_info_buffer]))
    return means


@pytest.mark.parametrize(
    ("victim", "quarter", "ours", "theirs"),
    [
        (Ppo, 16_384, {"lr": 1e-3, "gamma": 0.9}, {"learning_rate": 1e-3, "gamma": 0.9}),
        (
            Sac,
            1024,
            {"lr": 1e-3, "num_steps_sampled_before_learning_starts": 256},
            {"learning_rate": 1e-3, "learning_starts": 255},
        ),
    ],
    ids=["ppo", "sac"],
)
def test_it_learns_as_well_per_step_as_stable_baselines3(victim, quarter, ours, theirs):
    """On Pendulum. No quarter may trail the peer's by a tenth of the peer's whole gain, beyond one standard error."""
    name, seeds = victim.__name__.lower(), range(1, 6)
    tuned = np.array([returns_by_quarter(victim, seed, quarter, ours) for seed in seeds])
    peer = np.array([peers_returns_by_quarter(name, seed, quarter, theirs) for seed in seeds])
    errors = [curves.std(axis=0, ddof=1) / np.sqrt(len(seeds)) for curves in (tuned, peer)]
    for label, curves, error in zip(("ours", "Stable-Baselines3"), (tuned, peer), errors, strict=True):
        print(
            f"\n{name}, {label}:",
            *(f"{m:.0f} ± {e:.0f};" for m, e in zip(curves.mean(axis=0), error, strict=True)),
        )
    gain = peer[:, -1].mean() - peer[:, 0].mean()
    assert gain > 500
    assert (tuned.mean(axis=0) > peer.mean(axis=0) - 0.1 * gain - np.hypot(*errors)).all()
    for label, curves, error in zip(("ours", "Stable-Baselines3"), (tuned, peer), errors, strict=True):
        claimed, claimed_error = np.transpose(QUARTERS[name, label])
        assert (abs(curves.mean(axis=0) - claimed) < (4 * np.hypot(error, claimed_error)).clip(50)).all(), (
            label
        )
