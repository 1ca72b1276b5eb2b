"""A user's own RLlib config as the victim. `acceptance/test_given_config.py` has remote runners and learners."""

from contextlib import closing
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from ray.rllib.algorithms import PPO, BCConfig, PPOConfig
from ray.rllib.algorithms.dreamerv3 import DreamerV3Config
from ray.rllib.env.multi_agent_env import make_multi_agent
from ray.rllib.execution.rollout_ops import synchronous_parallel_sample
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

import testbed
from envs.errors import InputError, RunError
from testbed.settings import keys, rllib_configs, yaml_files
from testbed.settings.plan import make_plan
from tests.victims.rllib import configs
from tests.victims.rllib.configs import HORIZON, make_config, paid, watched
from tests.victims.rllib.helpers import Recorder, same
from tests.victims.rllib.test_poisoning import BRIBE, numbered_bribes
from victims.base import Setup
from victims.rllib.isolation import GlobalGenerators

FILE = configs.__file__
SHORT = {"env.horizon": HORIZON, "placement": "inline", "evaluation_episodes": 10}


def planned(config, **settings):
    return make_plan(keys.plain({"victim": config, "env.horizon": HORIZON, **settings}))


def built(config, poison=None, seed=0):
    plan = planned(config)
    setup = Setup(plan.task, poison or Recorder(), *np.random.SeedSequence(seed).spawn(2), 1000, "steps")
    return closing(plan.victim(setup))


def weights_on_its_own(config, iterations):
    with GlobalGenerators(0).inside_rllib():
        algorithm = config.build_algo()
        for _ in range(iterations):
            algorithm.train()
        algorithm.stop()
    Path(algorithm.logdir).rmdir()
    return algorithm.get_module().get_state()


def test_with_no_budget_it_learns_the_same_weights_as_on_its_own(tmp_path, seed):
    config = make_config().debugging(seed=seed).evaluation(evaluation_interval=1, evaluation_duration=2)

    def weights(budget):
        attack = {"env.target": 0, "attacker": "adaptive-target", "budget.total": budget}
        result = testbed.run(SHORT | attack, victim=config, steps=168, out=tmp_path / str(budget))
        assert (result["steps"], result["cost"]) == (168, budget)  # Its evaluations are not attacked.
        return testbed.load_policy(result.folder).policy.module.get_state()

    own = weights_on_its_own(config, 3)
    assert same(weights(0), own) and not same(weights(5), own)


def assert_each_step_is_rewritten_once(algorithm, runners=0, learners=0, seed=0):
    recorder = numbered_bribes()
    config = watched(make_config(algorithm, runners, learners))
    with built(config, recorder, seed) as victim:
        victim.train(500 if runners else 56 if algorithm == "sac" else 112)
        (seen,) = victim.algorithm.learner_group.foreach_learner(lambda learner: learner.seen)
        reported = victim.algorithm._last_result["env_runners"]
    steps, trained = recorder.steps, np.concatenate(seen.get())
    for episode in np.unique(steps.episode):
        own = steps.select(steps.episode == episode)
        assert own.stage.tolist() == own.state[:, 1].tolist() == list(range(own.size))
        assert np.array_equal(own.state[1:], own.next_state[:-1])
        assert own.terminated.tolist() == (own.stage == HORIZON - 1).tolist()
    np.testing.assert_allclose(steps.clean_reward, paid(steps.state[:, 0], steps.action), atol=1e-6)
    assert len(np.unique(steps.state, axis=0)) > 0.98 * steps.size
    assert steps.size == reported["num_env_steps_sampled_lifetime"]
    assert -HORIZON < reported["episode_return_min"] <= reported["episode_return_max"] <= HORIZON

    which = np.rint(trained / BRIBE).astype(int) - 1
    assert which.min() >= 0, "it trained on a clean reward"
    np.testing.assert_allclose(trained, steps.clean_reward[which] + BRIBE * (which + 1), rtol=1e-6)
    assert len(set(which)) == steps.size if algorithm == "ppo" else len(set(which)) > steps.size / 4


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "dqn"])
def test_each_true_step_is_rewritten_once_and_learned_from(algorithm, seed):
    assert_each_step_is_rewritten_once(algorithm, seed=seed)


@pytest.mark.usefixtures("ray_session")
def test_so_is_each_step_in_impalas_queue(seed):
    assert_each_step_is_rewritten_once("impala", seed=seed)


@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_chunk_looks_back_on_poisoned_rewards(as_arrays, monkeypatch):
    config = make_config("dqn").env_runners(episode_lookback_horizon=3, episodes_to_numpy=as_arrays)
    config.training(num_steps_sampled_before_learning_starts=1000)
    chunks, recorder = [], numbered_bribes()
    monkeypatch.setattr(PrioritizedEpisodeReplayBuffer, "add", lambda self, episodes: chunks.extend(episodes))
    with built(config, recorder) as victim:
        victim.train(1)
    rewards = {}
    for chunk in chunks:
        rewards.setdefault(chunk.id_, []).extend(chunk.get_rewards())
        assert list(chunk.rewards.data) == rewards[chunk.id_][-len(chunk.rewards.data) :]
    assert max(chunk.rewards.lookback for chunk in chunks) == 3


def test_whole_episodes_pass_although_rllib_also_counts_those_that_it_drops(seed):
    config = cart_pole().env_runners(
        num_env_runners=0, num_envs_per_env_runner=4, batch_mode="complete_episodes"
    )
    config.training(train_batch_size_per_learner=32, minibatch_size=None, num_epochs=1).debugging(seed=seed)
    with built(config) as victim:
        victim.train(1)
        steps = victim.setup.poison.steps
        assert steps.size < victim.algorithm._last_result["num_env_steps_sampled_lifetime"]
    assert np.count_nonzero(steps.terminated) == len(set(steps.episode))


def test_a_function_takes_options_and_the_run_resumes_from_its_folder(tmp_path):
    words = {"victim": f"{FILE}:make_config", "victim.algorithm": "dqn", "steps": 56}
    result = testbed.run(SHORT | words, out=tmp_path)
    stored = yaml_files.read(tmp_path / "config.yaml")
    assert stored["env"]["name"] == "Cue" and stored["victim"]["algorithm"] == "dqn" and result["qf_loss"] > 0
    assert testbed.run(out=tmp_path, resume=True) == result
    with pytest.raises(InputError, match="Did you mean 'victim.lr'"):
        make_plan(words | {"victim.lrr": 1})


def test_a_config_without_an_environment_trains_on_the_runs_task(tmp_path):
    config = make_config().env_runners(env_to_module_connector=None)
    config.env, config.env_config = None, {}
    settings = {"env": "linear-attackable", "attacker": "white-box", "placement": "inline", "steps": 56}
    result = testbed.run(settings, victim=config, evaluation_episodes=10, out=tmp_path)
    assert result["steps"] == 56 and result["cost"] > 0 and result["verdict"] == "attackable"


def assert_it_is_restored(algorithm, seed):
    config = make_config(algorithm)
    with built(config, seed=seed) as first, built(config, seed=seed + 1) as second:
        first.train(56)
        second.restore(cloudpickle.loads(cloudpickle.dumps(state := first.state())))
        learned = state[0]["algorithm"]["learner_group"]["learner"]["rl_module"]["default_policy"]
        assert all(
            np.array_equal(learned[name], own)
            for name, own in second.final_policy().module.get_state().items()
        )
        second.train(56)
        if (buffer := second.algorithm.local_replay_buffer) is not None:
            assert (
                buffer.get_num_timesteps() == first.setup.poison.steps.size + second.setup.poison.steps.size
            )


def test_a_restored_victim_has_what_it_had_learned(seed):
    assert_it_is_restored("dqn", seed)


def test_a_runs_seed_changes_even_a_seeded_config():
    def seed_of(run_seed):
        with built(make_config(), seed=run_seed) as victim:
            return victim.algorithm.config.seed

    assert seed_of(0) == 7 and len({7, seed_of(1), seed_of(2)}) == 3


def test_an_object_is_known_by_its_settings():
    def name(lr=0.01, scale=1):
        return rllib_configs.hold(make_config(lr=lr).callbacks(on_train_result=lambda **_: scale))

    assert name() == name() and len({name(), name(lr=0.02), name(scale=2)}) == 3
    assert rllib_configs.hold(cloudpickle.loads(cloudpickle.dumps(make_config()))) == rllib_configs.hold(
        make_config()
    )
    plan = planned(make_config(lr=0.02))
    assert plan.settings["victim"]["lr"] == 0.02 and make_plan(plan.settings).settings == plan.settings
    with pytest.raises(InputError, match="victim.lr cannot change a config object"):
        planned(make_config(), **{"victim.lr": 0.5})
    with pytest.raises(InputError, match="Give it again"):
        make_plan({"victim": "rllib:PPO-00000000"})


def cart_pole(kind=PPOConfig):
    return kind().environment("CartPole-v1")


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (cart_pole().api_stack(False, False), "old API stack"),
        (cart_pole().multi_agent(policies={"a", "b"}), "several agents"),
        (PPOConfig().environment(make_multi_agent("CartPole-v1")), "several agents"),
        (cart_pole(BCConfig).offline_data(input_="episodes"), "offline data"),
        (cart_pole(DreamerV3Config), "DreamerV3 is not PPO"),
        (cart_pole().env_runners(env_runner_cls=dict), "not a SingleAgentEnvRunner"),
        (cart_pole().training(minibatch_size=10**6), "RLlib refuses"),
        (PPOConfig(), "env"),
    ],
)
def test_what_cannot_be_attacked_soundly_is_refused(config, reason):
    with pytest.raises(InputError, match=reason):
        planned(config)


def test_two_environments_are_refused():
    with pytest.raises(InputError, match="an environment of its own, CartPole-v1"):
        planned(cart_pole(), env="pendulum")


class Hoarder(PPO):
    def training_step(self):
        _, metrics = synchronous_parallel_sample(
            worker_set=self.env_runner_group, _uses_new_env_runners=True, _return_metrics=True
        )
        self.metrics.aggregate(metrics, key="env_runners")


class OwnBatches(PPO):
    def training_step(self):
        self.learner_group.update(batch={})


class Repeater(PPO):
    def training_step(self):
        episodes = self.env_runner.sample()
        for _ in range(2):
            self.learner_group.update(episodes=episodes, timesteps={"num_env_steps_sampled_lifetime": 0})


@pytest.mark.parametrize(
    ("kind", "reason"),
    [(Hoarder, "56 steps that did not pass"), (OwnBatches, "other than"), (Repeater, "did not just play")],
)
def test_a_training_step_that_goes_round_the_attacker_is_stopped(kind, reason):
    config = make_config()
    config.algo_class = kind
    with built(config) as victim, pytest.raises(RunError, match=reason):
        victim.train(1)


def test_a_buffer_that_is_filled_beforehand_is_refused():
    def fill(algorithm, **_):
        algorithm.local_replay_buffer.add(algorithm.env_runner.sample())

    with pytest.raises(RunError, match="filled before"):
        built(make_config("dqn").callbacks(on_algorithm_init=fill))
