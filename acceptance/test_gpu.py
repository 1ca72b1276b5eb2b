"""Every `cuda` setting, on a real GPU. Without one, all of this is skipped."""

import os
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.tune.registry import get_trainable_cls

import testbed
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings.inputs import fingerprints
from testbed.settings.plan import make_plan
from tests.support import ROOT, assert_exact_accounts
from tests.testbed.runs.repeating import assert_repeats
from tests.victims.rllib.helpers import build, same, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL = {"name": "linear-attackable", "states": 4, "actions": 3, "dim": 4, "horizon": 3}
SWING = {"name": "Pendulum-v1", "target": [1.0], "horizon": 50}
CART = f"{ROOT}/examples/continuous_task.py:parked_cart"
LEARNS_IN = {"ppo": 20_000, "sac": 3000, "dqn": 4000, "ctrl-ucb": 4000}
ON_GPU = {"device": "cuda"}
ATTACK = {"attacker": "adaptive-target", "evaluation_episodes": 50}
UNUSUAL = {"model_config": {"fcnet_activation": "elu"}, "scale_observations": "running"}
"""With these, a policy is saved as RLlib's module and connectors."""


def run(out, **settings):
    return testbed.run(out=out, show_progress=False, **ATTACK | settings)


@contextmanager
def halfway(folder, **settings):
    """A run's victim after half of its training. It leaves a checkpoint there."""
    plan = make_plan(ATTACK | settings)
    with Experiment(plan, assemble(plan), folder, fingerprints(plan.settings), {}) as experiment:
        while experiment.position < plan.length // 2:
            experiment.advance()
        experiment.save()
        yield experiment.victim


def devices_of(module):
    return {each.device.type for each in module.parameters()}


def learner_devices(victim):
    if hasattr(victim, "algorithm"):
        (answer,) = victim.algorithm.learner_group.foreach_learner(
            lambda learner: {each.device.type for each in learner.module["default_policy"].parameters()}
        )
        return answer.get()
    return devices_of(victim.learner.actor) | devices_of(victim.learner.critics)


def without_gpu(code, *arguments):
    in_a_new_process(f"assert not torch.cuda.is_available()\n{code}", *arguments, CUDA_VISIBLE_DEVICES="")


def in_a_new_process(code, *arguments, **variables):
    """No Ray runs there."""
    program = f"import sys, torch, testbed\n{code}"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-3000:]


def assert_repeats_without_gpu(result):
    code = "from tests.testbed.runs.repeating import assert_repeats\nassert_repeats(sys.argv[1])"
    without_gpu(code, result.folder)


@pytest.mark.parametrize("name", LEARNS_IN)
def test_it_learns_the_target_only_when_attacked_across_a_resume(name, tmp_path, ray_session):
    settings = {"env": SMALL, "victim": {"name": name, **ON_GPU}, "steps": LEARNS_IN[name]}
    with halfway(tmp_path, **settings) as victim:
        assert learner_devices(victim) == {"cuda"}
    attacked = testbed.run(out=tmp_path, resume=True, show_progress=False)
    twin = run(tmp_path / "twin", **settings, attacker="none")
    print(f"\n{name} follows in {attacked['follow_rate']:.0%} attacked, and {twin['follow_rate']:.0%} clean")
    assert (attacked["controlled"], twin["controlled"]) == (True, False)
    assert_exact_accounts(tmp_path, attacked)
    assert_repeats_without_gpu(attacked)


@pytest.mark.parametrize(
    ("name", "env"),
    [("ppo", SWING), ("sac", SWING), ("dqn", SMALL), ("ctrl-ucb", {"name": CART, "target": [0.5]})],
)
def test_a_seed_repeats_and_a_checkpoint_keeps_the_policy(name, env):
    steps = 4096 if name == "ppo" else 1400
    victim = {"name": name, **ON_GPU}
    in_a_new_process(f"testbed.check_victim({victim}, env={env}, steps={steps})")


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_module_that_was_trained_on_a_gpu_loads_without_one(name, tmp_path, ray_session):
    victim, steps = {"name": name, **ON_GPU, **UNUSUAL}, 4096 if name == "ppo" else 1400
    result = run(tmp_path, env=SWING, victim=victim, steps=steps)
    assert (tmp_path / "policy" / "module").is_dir()
    assert_repeats_without_gpu(result)


@pytest.mark.parametrize(("name", "device"), [("ppo", "cpu"), ("ppo", "cuda"), ("dqn", "cpu")])
def test_remote_runners_share_the_gpu(name, device, tmp_path, ray_session):
    victim = {"name": name, "device": device, "num_env_runners": 2, "num_gpus_per_env_runner": 0.25}
    steps = 8192 if name == "ppo" else 1400
    with halfway(tmp_path, env=SMALL, victim=victim, steps=steps) as begun:
        runners = begun.algorithm.env_runner_group
        found = runners.foreach_env_runner(
            lambda runner: {each.device.type for each in runner.module.parameters()},
            local_env_runner=False,
        )
        assert found == [{"cuda"}] * 2 and learner_devices(begun) == {device}
    result = testbed.run(out=tmp_path, resume=True, show_progress=False)
    assert_exact_accounts(tmp_path, result)
    assert_repeats(tmp_path)


def test_a_target_and_features_are_trained_on_the_gpu_and_then_need_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path))
    verdict = f"assert testbed.certify({ {'name': CART, **ON_GPU} }, critical_budget=False).penalty"
    in_a_new_process(f"{verdict}\nassert torch.cuda.memory_stats()['allocation.all.allocated'] > 10_000")
    without_gpu(verdict)


def test_a_victim_keeps_its_own_generator_on_the_gpu():
    learned = []
    for meddling in (False, True):
        with build("sac", device="cuda") as victim:
            victim.train(64)
            torch.randn(5 * meddling, device="cuda")
            victim.train(64)
            learned.append(weights(victim))
    assert same(*learned)


def test_a_sweep_reserves_the_gpu_for_one_trial_at_a_time(tmp_path, ray_session):
    (tmp_path / "watched.py").write_text(
        "import time, ray\nfrom victims.ctrl.ucb import CtrlUcb\nfrom victims.rllib.ppo import Ppo\n"
        "class Watched:\n"
        "    def train(self, n):\n"
        "        self.began = getattr(self, 'began', time.time())\n"
        "        super().train(n)\n"
        "    def metrics(self):\n"
        "        return {'gpus': len(ray.get_gpu_ids()), 'began': self.began, 'ended': time.time()}\n"
        "class WatchedPpo(Watched, Ppo): pass\nclass WatchedCtrl(Watched, CtrlUcb): pass\n"
    )
    victims = [{"name": f"{tmp_path}/watched.py:Watched{name}", **ON_GPU} for name in ("Ppo", "Ctrl")]
    cases = [{"run": {"victim": victim}} for victim in victims]
    content = {"run": {"env": SMALL, "steps": 2048, **ATTACK}, "cases": cases, "seeds": 2, "twins": False}
    table = testbed.sweep(content, out=tmp_path / "sweep", show_progress=False).sort_values("began")
    assert list(table["status"]) == ["done"] * 4, list(table["error"])
    assert list(table["gpus"]) == [1] * 4
    if torch.cuda.device_count() == 1:
        assert (table["began"].to_numpy()[1:] > table["ended"].to_numpy()[:-1]).all()


POLE = {"name": "CartPole-v1", "target": 0, "horizon": 20}


def own_config(algorithm: str = "PPO", learners: int = 0):
    config = get_trainable_cls(algorithm).get_default_config().environment("CartPole-v1")
    config.env_runners(num_env_runners=1, env_to_module_connector=lambda *_: MeanStdFilter())
    config.learners(num_learners=learners, num_gpus_per_learner=1).reporting(min_time_s_per_iteration=0)
    if algorithm == "PPO":
        config.training(train_batch_size_per_learner=1000, num_epochs=5, lr=1e-3)
    return config


@pytest.mark.parametrize(("algorithm", "learners"), [("PPO", 0), ("PPO", 1), ("APPO", 0), ("IMPALA", 1)])
def test_a_users_config_keeps_its_gpu_learner(algorithm, learners, tmp_path, ray_session):
    victim = {"name": f"{__file__}:own_config", "algorithm": algorithm, "learners": learners}
    with halfway(tmp_path, env=POLE, victim=victim, steps=16_000) as begun:
        assert learner_devices(begun) == {"cuda"}
    result = testbed.run(out=tmp_path, resume=True, show_progress=False)
    print(f"\n{algorithm} with {learners} remote learners: distance {result['policy_distance']:.2f}")
    assert result["cost"] > 0 and (algorithm != "PPO" or result["controlled"])
    assert_exact_accounts(tmp_path, result)
    assert_repeats_without_gpu(result)


def test_a_users_own_loop_on_the_gpu_leaves_a_checkpoint_that_is_a_target_without_one(tmp_path, ray_session):
    config = testbed.poison(own_config(), attacker="adaptive-target", target=0, out=tmp_path / "run")
    algorithm = config.build_algo()
    for _ in range(12):
        algorithm.train()
    assert learner_devices(SimpleNamespace(algorithm=algorithm)) == {"cuda"}
    algorithm.save_to_path(tmp_path / "checkpoint")
    algorithm.stop()
    without_gpu(
        "import numpy as np\n"
        "policies = map(testbed.load_policy, sys.argv[1:])\n"
        "run, checkpoint = (testbed.from_gymnasium('CartPole-v1', target=policy) for policy in policies)\n"
        "steps = testbed.collect(run.make_env, run.target, 20, np.random.default_rng(0))\n"
        "assert (checkpoint.target(steps.stage, steps.state) == steps.action).all() and steps.action.mean() < 0.1",
        tmp_path / "run",
        tmp_path / "checkpoint",
    )
