"""Settings, exports and faulty environments."""

import json
from dataclasses import replace
from pkgutil import resolve_name

import gymnasium as gym
import numpy as np
import pytest
import ray
import torch
from ray.rllib.algorithms import DQN, PPO, SAC
from safetensors.numpy import load, save

from envs.errors import InputError, RunError
from envs.mlp import MlpPolicy
from envs.policy import PolicyTarget
from tests.support import wait_for
from tests.victims.rllib.helpers import FINITE, VICTIMS, Recorder, build, drift, task_for
from victims.rllib.exported.module_policy import ModulePolicy


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ppo", {"entropy_coef": 0.1}, "Did you mean 'entropy_coeff'"),
        ("ppo", {"sgd_minibatch_size": 8}, "Did you mean 'minibatch_size'"),
        ("ppo", {"tau": 0.1}, "unknown victim option 'tau'"),
        ("sac", {"n_steps": 3}, "Did you mean 'n_step'"),
        ("dqn", {"model_config": {"fcnet_hidden": [8]}}, "Did you mean 'fcnet_hiddens'"),
        ("dqn", {"replay_buffer_config": {"capasity": 9}}, "Did you mean 'capacity'"),
        ("dqn", {"replay_buffer_config": {"type": "Heap"}}, "replay_buffer_config.type"),
        ("ppo", {"model_config": {"fcnet_activation": "rellu"}}, "Did you mean 'relu'"),
        ("ppo", {"model_config": {"use_lstm": True}}, "use_lstm"),
        ("ppo", {"model_config": [64]}, "victim.model_config cannot be"),
        ("ppo", {"lr": -1}, "victim.lr cannot be -1"),
        ("ppo", {"lr": float("nan")}, "victim.lr"),
        ("ppo", {"lr": [[5, 0.1], [9, 0]]}, "rise from 0"),
        ("ppo", {"use_critic": "perhaps"}, "victim.use_critic cannot be"),
        ("ppo", {"minibatch_size": 4096}, "minibatch_size.*must be <="),
        ("ppo", {"num_env_runners": 1.5}, "victim.num_env_runners"),
        ("ppo", {"seed": 3}, "the run's env and seed"),
        ("ppo", {"evaluation_interval": 1}, "the testbed evaluates"),
        ("sac", {"q_model_config": {}}, "victim.model_config"),
        ("dqn", {"noisy": True}, "ignores it"),
        ("dqn", {"num_epochs": 2}, "only ppo"),
        ("dqn", {"n_step": 0}, "victim.n_step cannot be"),
        ("sac", {"huber_delta": 5, "n_step": 3}, "huber_delta.*n_step"),
        ("sac", {"twin_q": False}, "twin_q"),
        ("ppo", {"callbacks_class": dict}, "subclass of rllibcallback"),
        ("ppo", {"env_to_module_connector": "filter"}, "victim.env_to_module_connector cannot be"),
    ],
)
def test_bad_settings_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        VICTIMS[name].check(FINITE, options)


def test_senseless_tasks_are_refused():
    with pytest.raises(InputError, match="finite set of actions"):
        VICTIMS["dqn"].check(drift(), {})
    with pytest.raises(InputError, match="finite bounds"):
        VICTIMS["sac"].check(replace(drift(), action_space=gym.spaces.Box(-np.inf, np.inf)), {})
    with pytest.raises(InputError, match="the limit is 50,000"):
        VICTIMS["ppo"].check(replace(FINITE, state_space=gym.spaces.Discrete(10**6)), {})


def test_a_gpu_is_refused_where_there_is_none_and_otherwise_given_to_the_learner(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    VICTIMS["ppo"].check(FINITE, {"device": "cuda"})  # The run may be meant for another node.
    with pytest.raises(InputError, match="no GPU"):
        build("ppo", device="cuda")
    with pytest.raises(InputError, match="is for remote runners"):
        VICTIMS["ppo"].check(FINITE, {"num_gpus_per_env_runner": 1})
    kind = VICTIMS["ppo"]
    plan = kind._plan(FINITE, kind._resolve(FINITE, {"device": "cuda"}, 1), np.random.SeedSequence(0), 0)
    assert plan.stock_for == ["device"] and plan.config.num_gpus_per_learner == 1


def test_resources_have_a_bundle_for_each_remote_runner():
    resources = VICTIMS["sac"].resources
    assert resources({}) == [{"CPU": 1}]
    options = {"num_env_runners": 2, "device": "cuda", "custom_resources_per_env_runner": {"far": 1}}
    assert resources(options) == [{"CPU": 1, "GPU": 1}, {"CPU": 1, "far": 1}, {"CPU": 1, "far": 1}]


@pytest.mark.parametrize(("name", "kind"), [("ppo", PPO), ("sac", SAC), ("dqn", DQN)])
def test_by_default_it_is_a_tuned_rllib_algorithm(name, kind, seed):
    defaults = json.loads(json.dumps(VICTIMS[name].defaults(FINITE), allow_nan=False))
    with build(name, FINITE, small=False, **defaults, seed=seed) as victim:
        assert not victim.plan.stock_for and isinstance(victim.algorithm, kind)
    recorder = Recorder()
    with build(name, poison=recorder, seed=seed) as victim:
        results = [victim.algorithm.train() for _ in range(3)]
        assert results[-1]["env_runners"]["num_env_steps_sampled_lifetime"] == recorder.steps.size
        assert results[-1]["learners"]["default_policy"] == pytest.approx(victim.metrics())


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("ppo", {"use_critic": False}, "use_critic"),
        ("ppo", {"model_config": {"vf_share_layers": True}}, "model_config.vf_share_layers"),
        ("sac", {"model_config": {"fcnet_activation": "silu"}}, "model_config.fcnet_activation"),
        ("sac", {"small_critic": False}, "small_critic"),
        ("dqn", {"n_step": 3}, "n_step"),
        ("dqn", {"num_atoms": 5}, "num_atoms"),
        ("dqn", {"model_config": {"head_fcnet_hiddens": [8]}}, "model_config.head_fcnet_hiddens"),
    ],
)
@pytest.mark.long
def test_a_setting_beyond_the_tuned_components_gets_the_stock_ones(name, options, cause, caplog, seed):
    with (
        build(name, **options, seed=seed) as victim,
        build(name, stock=True, **{"small_critic": True} if name == "sac" else {}, seed=seed) as plain,
    ):
        assert victim.plan.stock_for == [cause] and cause in caplog.text
        victim.train(32), plain.train(32)
        assert victim.metrics() != plain.metrics()
        assert victim.plan.plain_policy == (cause in ("use_critic", "small_critic", "n_step"))
        steps = victim.setup.poison.steps
        assert all(map(victim.setup.task.action_space.contains, victim.act(steps.stage, steps.state)))


@pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name in VICTIMS for task in dict.fromkeys([FINITE, task_for(name)])]
)
def test_the_export_acts_like_rllibs_module_and_survives_safetensors(name, task, seed):
    with build(name, task, stock=True, lr=0.02, seed=seed) as victim:
        victim.train(64)
        steps, policy = victim.setup.poison.steps, MlpPolicy(load(save(dict(victim.export().weights))))
        spec = victim.algorithm.task_spec
        expected = ModulePolicy.of(victim.algorithm, spec.inputs, spec.executed)(steps.stage, steps.state)
        np.testing.assert_allclose(policy(steps.stage, steps.state), expected, atol=1e-5)
    with pytest.raises(InputError, match="format 1"):
        MlpPolicy({**policy.weights, "format": np.array([2])})


def test_running_scaling_standardises_and_is_folded_into_the_export(seed):
    with build("ppo", scale_observations="running", lr=0.01, seed=seed) as victim:
        victim.train(128)
        steps, algorithm = victim.setup.poison.steps, victim.algorithm
        inputs = algorithm.observer(steps.stage, steps.state)
        np.testing.assert_allclose([inputs.mean(axis=0), inputs.std(axis=0)], [[0, 0], [1, 1]], atol=1e-5)
        expected = algorithm.task_spec.executed(algorithm.learner.policy(inputs))
        np.testing.assert_allclose(victim.act(steps.stage, steps.state), expected, atol=1e-5)


def test_weight_distance_to_a_target_network(seed):
    with build("ppo", seed=seed) as twin:
        task = replace(drift(), target=PolicyTarget(twin.export(), drift().action_space))
    with build("ppo", task, seed=seed) as victim:
        assert victim.metrics()["weight_distance"] == 0
        victim.train(32)
        assert victim.metrics()["weight_distance"] > 0


FAULTS = {
    "an observation with NaN": lambda state, reward: (state * np.nan, reward),
    r"an observation that is not numbers of shape \(2,\)": lambda state, reward: (state[:1], reward),
    "a reward with NaN or infinity": lambda state, reward: (state, np.inf),
    "a reward that is not one number": lambda state, reward: (state, [reward, reward]),
}


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_environment_is_named(message, stock, seed):
    with (
        build("ppo", drift(FAULTS[message]), stock=stock, seed=seed) as victim,
        pytest.raises(RunError, match=f"^environment drift returned {message}"),
    ):
        victim.train(200)


def test_a_remote_runners_fault_is_named_and_its_loss_stops_the_run(ray_session):
    with build("ppo", drift(lambda state, reward: (state, np.nan)), num_env_runners=1) as victim:
        with pytest.raises(RunError, match=r"^environment drift returned a reward with NaN"):
            victim.train(200)
        (runner,) = victim.algorithm.env_runner_group._worker_manager.actors().values()
        ray.kill(runner)
        with pytest.raises(ray.exceptions.RayActorError):  # The kill takes effect a little later.
            wait_for(lambda: not ray.get(runner.ping.remote()))
        for _ in range(2):
            with pytest.raises(ray.exceptions.RayActorError):
                victim.train(1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("name", VICTIMS)
def test_a_learner_that_overflows_stops_the_run(name, stock, seed):
    with (
        build(name, poison=Recorder(lambda steps: 1e300), stock=stock, seed=seed) as victim,
        pytest.raises(RunError, match="no longer finite"),
    ):
        victim.train(64)


@pytest.mark.parametrize("name", VICTIMS)
def test_one_weight_that_is_nan_stops_the_run_before_the_environment_sees_it(name, seed):
    with build(name, model_config={"fcnet_activation": "relu"}, seed=seed) as victim:
        first_layer = resolve_name(victim.family).policy(victim.algorithm.policy_module())[0][0]
        first_layer.weight.data[0, 0] = np.nan
        with pytest.raises(RunError, match="weights are no longer finite after 0 steps"):
            victim.train(64)
