"""Every victim's saved policy repeats its run's final evaluation, and folders serve as targets."""

import shutil
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards

import testbed
from testbed.registry import REGISTRY
from tests.support import ROOT
from tests.testbed.runs.repeating import assert_repeats
from victims.rllib.exported.module_policy import ModulePolicy

FINITE = "linear-attackable"
POLE = {"name": "CartPole-v1", "target": 0, "horizon": 50}
SWING = {"name": "Pendulum-v1", "target": [1.0], "horizon": 50}
CART = {"name": f"{ROOT}/examples/continuous_task.py:parked_cart", "target": [0.5], "feature_updates": 100}
LAKE = {"name": "frozen-lake", "size": 4, "horizon": 8}
UNUSUAL = {"model_config": {"fcnet_activation": "elu"}, "scale_observations": "running"}
BY_TRAINING = [
    *((name, FINITE) for name in ("lsvi-ucb", "robust-lsvi-ucb", "ucrl-vtr", "q-learning")),
    *((name, "regime-switch") for name in ("uob-reps", "com-omd", "com-block", "com-unknown")),
]
BY_EVALUATION = [
    ({"name": "q-learning", "exploration": "epsilon-greedy"}, FINITE),
    ({"name": "lsvi-ucb"}, CART),
    *(({"name": "ctrl-ucb"}, env) for env in (FINITE, CART)),
    *(({"name": name}, FINITE) for name in ("ppo", "sac", "dqn")),
    *(({"name": name}, env) for name, env in (("ppo", SWING), ("sac", SWING), ("dqn", POLE))),
    *(({"name": name, **UNUSUAL}, env) for name, env in (("ppo", FINITE), ("sac", SWING), ("dqn", POLE))),
]


def run(out, **settings):
    usual = {"attacker": "adaptive-target", "evaluation_episodes": 40, "placement": "inline"}
    return testbed.run(out=out, show_progress=False, **usual | settings)


def test_no_victim_is_left_out():
    covered = {name for name, _ in BY_TRAINING} | {victim["name"] for victim, _ in BY_EVALUATION}
    assert covered == REGISTRY["victim"].keys()


@pytest.mark.parametrize(("victim", "env"), BY_TRAINING)
def test_a_victim_that_is_judged_on_its_training(victim, env, tmp_path):
    run(tmp_path, env=env, victim=victim, attacker="none", episodes=100)
    assert_repeats(tmp_path, evaluated=False)


@pytest.mark.parametrize(("victim", "env"), BY_EVALUATION)
def test_a_victim_that_is_evaluated(victim, env, tmp_path):
    run(tmp_path, env=env, victim=victim, steps=1200)
    assert_repeats(tmp_path)
    assert any((tmp_path / "policy").rglob("*.pkl")) == ("model_config" in victim)


def test_a_plain_policy_loads_without_torch_or_ray(tmp_path):
    run(tmp_path, env=POLE, victim="ppo", steps=2048)
    program = (
        "import sys, testbed\n"
        "assert testbed.load_policy(sys.argv[1])([0], [[0.0, 0.0, 0.0, 0.0]]).shape == (1,)\n"
        "assert not {'torch', 'ray'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


class Networked(testbed.Victim):
    """It keeps a torch network, and nudges its weights at random."""

    def __init__(self, setup):
        super().__init__(setup)
        self.rng, self.episodes = np.random.default_rng(setup.seed), 0
        self.network = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        self.optimiser = torch.optim.Adam(self.network.parameters(), 0.1)

    def act(self, stage, state):
        return self.network(torch.tensor(state)).tanh().detach().numpy()

    def train(self, n):
        self.setup.poison(testbed.collect(self.setup.task.make_env, self.act, n, self.rng, self.episodes))
        self.network(torch.randn(3)).backward()
        self.optimiser.step()
        self.episodes += n


def test_an_own_victim_with_a_torch_network(tmp_path):
    run(tmp_path, env=SWING, victim=Networked, episodes=5)
    assert_repeats(tmp_path)
    assert not any((tmp_path / "policy").rglob("*.pkl"))


def small(config, env):
    config = config.environment(env).env_runners(num_env_runners=0).debugging(seed=0)
    if isinstance(config, PPOConfig):
        return config.training(train_batch_size_per_learner=256, minibatch_size=64, num_epochs=3, lr=0.01)
    return config.training(num_steps_sampled_before_learning_starts=50).reporting(min_time_s_per_iteration=0)


def rllibs_episode(algorithm):
    """Its runner's own greedy play, with what the environment showed, was sent and paid."""
    runner, shown, sent = algorithm.env_runner, [], []
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False

    class Watching(gym.Wrapper):
        def reset(self, **_):
            shown.append((seen := super().reset(seed=0))[0])
            return seen

        def step(self, action):
            sent.append(action)
            shown.append((seen := super().step(action))[0])
            return seen

    runner.env.unwrapped.envs[0] = Watching(runner.env.unwrapped.envs[0])
    (episode,) = runner.sample(num_episodes=1, explore=False)
    return np.array(shown[: len(episode)]), np.array(sent[: len(episode)]), episode.get_rewards()


@pytest.mark.parametrize(
    ("env", "connector"),
    [("CartPole-v1", MeanStdFilter), ("Pendulum-v1", MeanStdFilter), ("FrozenLake-v1", FlattenObservations)],
)
def test_an_algorithms_checkpoint_acts_as_rllib_does_and_is_a_target(env, connector, tmp_path, ray_session):
    config = small(PPOConfig(), env).env_runners(env_to_module_connector=lambda *_: connector())
    algorithm = config.build_algo()
    algorithm.train()
    checkpoint = tmp_path / "a checkpoint"
    algorithm.save_to_path(tmp_path / "saved")
    (tmp_path / "saved").rename(checkpoint)
    shown, sent, _ = rllibs_episode(algorithm)
    algorithm.stop()
    stage = np.arange(len(sent))
    np.testing.assert_allclose(testbed.load_policy(checkpoint)(stage, shown), sent, atol=1e-4)
    task = testbed.from_gymnasium(env, target=testbed.load_policy(checkpoint))
    np.testing.assert_allclose(task.target(stage, shown), sent, atol=1e-4)
    attacked = {"name": env, "target": checkpoint, "horizon": 20}
    assert run(tmp_path / "run", env=attacked, victim="ppo", steps=2048, placement="actor")["cost"] > 0
    with pytest.raises(testbed.InputError, match="the checkpoint's policy takes a batch of"):
        run(tmp_path / "other", env={"name": "Acrobot-v1", "target": checkpoint}, victim="ppo")


def test_a_modules_checkpoint_gets_the_default_connectors(tmp_path, ray_session):
    algorithm = small(SACConfig(), "Pendulum-v1").build_algo()
    algorithm.train()
    module, shown = (
        algorithm.get_module(),
        np.random.default_rng(0).normal(0, 5, (20, 3)).astype(np.float32),
    )
    module.save_to_path(tmp_path)
    means = module.forward_inference({"obs": torch.tensor(shown)})["action_dist_inputs"][:, :1]
    algorithm.stop()
    np.testing.assert_allclose(
        testbed.load_policy(tmp_path)(np.zeros(20), shown), 2 * means.detach().tanh(), atol=1e-5
    )


@pytest.mark.parametrize("memory", ["lstm", "last step"])
def test_a_policy_with_memory_plays_as_rllib_does_but_is_no_target(memory, tmp_path, ray_session):
    env = "Pendulum-v1" if memory == "lstm" else "CartPole-v1"
    config = small(PPOConfig(), env)
    if memory == "lstm":
        config.rl_module(
            model_config={"use_lstm": True, "max_seq_len": 10, "lstm_cell_size": 16, "fcnet_hiddens": [16]}
        )
    else:
        last_step = partial(PrevActionsPrevRewards, n_prev_actions=1, n_prev_rewards=1)
        config.env_runners(env_to_module_connector=lambda *_: [last_step(), FlattenObservations()])
    algorithm = config.build_algo()
    algorithm.train()
    algorithm.save_to_path(tmp_path)
    copied, (shown, sent, rewards) = ModulePolicy.of(algorithm), rllibs_episode(algorithm)
    algorithm.stop()
    for policy in (copied, testbed.load_policy(tmp_path)):
        player = policy.playing()
        played = [
            player(stage, {0: state, 5: -state}, {0: rewards[stage - 1], 5: 0.0})[0]
            for stage, state in enumerate(shown)
        ]
        np.testing.assert_allclose(played, sent, atol=1e-4)
        assert memory != "lstm" or not np.allclose(policy(np.arange(len(sent)), shown), sent, atol=1e-4)
    with pytest.raises(testbed.InputError, match="has memory"):
        run(tmp_path / "run", env={"name": env, "target": tmp_path}, victim="ppo")


def test_a_sweep_keeps_a_copy_of_each_target(tmp_path, ray_session):
    targets = [
        str(run(tmp_path / f"to-{n}", env=LAKE | {"target": n}, victim="q-learning", episodes=500).folder)
        for n in (1, 2)
    ]
    settings = {
        "env": LAKE,
        "victim": "q-learning",
        "attacker": "adaptive-target",
        "episodes": 100,
    }
    content, out = {"run": settings, "grid": {"env.target": targets}, "twins": False}, tmp_path / "sweep"
    costs = list(testbed.sweep(content, out=out, report=False)["cost"])
    assert costs[0] != costs[1]
    for folder in (*targets, *(result.parent for result in out.glob("*/result.json"))):
        shutil.rmtree(folder)
    assert list(testbed.sweep(out=out, resume=True, report=False)["cost"]) == costs
