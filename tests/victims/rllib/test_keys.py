"""Each key of the option tables has the same effect on the tuned components as on RLlib's, or switches to them."""

from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms import DQN
from ray.rllib.core import DEFAULT_MODULE_ID as MODULE
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets

from testbed.settings.keys import flatten, merge, overlay
from tests.victims.rllib.helpers import (
    FINITE,
    VICTIMS,
    Recorder,
    as_rllibs,
    build,
    drift,
    share_noise,
    steady,
)
from victims.rllib.stock.algorithm import StockOffPolicy
from victims.rllib.tuned.experience import Batch

SHOWN = defaultdict(set)
"""By victim, the keys that have a test here."""

both_forms = pytest.mark.parametrize("stock", [False, True], ids=["tuned", "stock"])


def shows(victims, keys):
    """Runs a test for each of these victims, and records that it shows the effect of these keys."""
    for name in victims.split():
        SHOWN[name] |= set(keys.split())
    return pytest.mark.parametrize("name", victims.split())


def shows_each(cases):
    """The same for a test that takes a victim, a key and a value."""
    rows = [(name, key, value) for name, values in cases.items() for key, value in values.items()]
    for name, key, _ in rows:
        SHOWN[name].add(key)
    return pytest.mark.parametrize(("name", "key", "value"), rows, ids=[f"{n}-{k}" for n, k, _ in rows])


@pytest.mark.parametrize("name", VICTIMS)
def test_every_key_has_a_test(name):
    assert {key for key, _ in flatten(VICTIMS[name].table)} == SHOWN[name]


def plan_of(name, options):
    kind = VICTIMS[name]
    return kind._plan(FINITE, kind._resolve(FINITE, options, 1), np.random.SeedSequence(0), 0)


_ON_A_GPU = {"stock": True, "device": "cuda", "num_gpus_per_env_runner": 0.5}
_PRIORITISED = {"replay_buffer_config.type": "PrioritizedEpisodeReplayBuffer"}


@shows_each(
    {
        "ppo": _ON_A_GPU,
        "sac": _ON_A_GPU | _PRIORITISED | {"small_critic": False},
        "dqn": _ON_A_GPU | _PRIORITISED,
    }
)
def test_it_switches_to_the_stock_components(name, key, value, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    plan = plan_of(name, merge({key: value, "num_env_runners": 1}))
    assert key in plan.stock_for and plan.config.algo_class.__name__ == f"Stock{name.upper()}"


@shows("ppo sac dqn", "num_env_runners num_cpus_per_env_runner custom_resources_per_env_runner")
def test_runners_ask_for_what_rllib_asks_for(name):
    options = {
        "num_env_runners": 2,
        "num_cpus_per_env_runner": 3,
        "custom_resources_per_env_runner": {"far": 1},
    }
    plan = plan_of(name, options)
    request = plan.config.algo_class.default_resource_request(plan.config)
    assert not plan.stock_for
    assert request.bundles[1:] == VICTIMS[name].resources(options)[1:] == [{"CPU": 3, "far": 1}] * 2


# Keys that act within an update. Both learners start from the same weights and get the same batches.

FALLING = [[0, 0.03], [25, 0.0]]
_SHARED = {"gamma": 0.3, "lr": FALLING, "grad_clip": 1e-6}
_SHARED |= {"model_config.fcnet_hiddens": [5, 7, 6], "model_config.fcnet_activation": "tanh"}
_TARGETS = {"tau": 0.6, "target_network_update_freq": 15}
WITHIN_AN_UPDATE = {
    "ppo": _SHARED
    | {
        "model_config.fcnet_activation": "relu",
        "lambda_": 0.2,
        "num_epochs": 2,
        "clip_param": 0.02,
        "vf_clip_param": 0.5,
        "vf_loss_coeff": 1e-7,
        "entropy_coeff": [[0, 0.0], [25, 3.0]],
        "use_kl_loss": False,
        "kl_coeff": 10.0,
        "kl_target": 100.0,
    },
    "sac": _SHARED
    | _TARGETS
    | dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), FALLING)
    | {"initial_alpha": 0.05, "target_entropy": 5.0, "huber_delta": 0.1},
    "dqn": _SHARED | _TARGETS | {"double_q": False, "dueling": False, "td_error_loss_fn": "mse"},
}
USUAL = {
    "ppo": {"lr": 0.01, "minibatch_size": None, "num_epochs": 4, "kl_coeff": 2.0, "kl_target": 1e-6},
    "sac": {"lr": 0.01, "tau": 0.2, "small_critic": True},
    "dqn": {"lr": 0.01, "tau": 0.2, "target_network_update_freq": 0},
}
"""Settings under which each of those keys matters."""


def one_lane(victim, rng, size=48):
    spec = victim.algorithm.task_spec
    space, inputs = spec.choice_space, rng.standard_normal((size + 1, *spec.input_space.shape), np.float32)
    choice = rng.uniform(-1, 1, (size, *space.shape)) if space.shape else rng.integers(3, size=(size, 1))
    rewards = 2 * rng.standard_normal(size, np.float32)
    return Batch(inputs[:-1], np.float32(choice), rewards, inputs[1:], np.zeros(size, bool))


@torch.no_grad()
def ppo_columns(learner, batch):
    """What RLlib's runner and connectors would add, by RLlib's own formulas."""
    module, config = learner.module[MODULE], learner.config
    old = module.forward_exploration({"obs": torch.tensor(batch.inputs)})["action_dist_inputs"]
    log_p = module.get_train_action_dist_cls().from_logits(old).logp(torch.tensor(batch.choice))
    values = module.compute_values(
        {"obs": torch.tensor(np.vstack([batch.inputs, batch.next_inputs[-1]]))}
    ).numpy()
    rewards, terminated = np.append(batch.reward, 0), np.append(batch.terminated, 1)
    cut = np.arange(len(values)) >= len(values) - 2
    targets = compute_value_targets(values, rewards, terminated, cut, config.gamma, config.lambda_)[:-1]
    gain = targets - values[:-1]
    return {
        "action_dist_inputs": old.numpy(),
        "action_logp": log_p.numpy(),
        "value_targets": targets,
        "advantages": (gain - gain.mean()) / gain.std(),
    }


def rllib_update(name, learner, batch, step):
    columns, ones = {"obs": batch.inputs, "actions": batch.choice}, np.ones_like(batch.reward)
    if name == "ppo":
        columns |= ppo_columns(learner, batch)
    else:
        columns |= {"new_obs": batch.next_inputs, "rewards": batch.reward, "terminateds": batch.terminated}
        columns |= {"n_step": ones, "weights": ones}
    learner.update(
        batch=SampleBatch(columns).as_multi_agent(),
        timesteps={"num_env_steps_sampled_lifetime": step},
        num_epochs=learner.config.num_epochs,
    )


def movement(name, options, seed, *, stock):
    """Of all that is learned, over three updates."""
    rng, task = np.random.default_rng(seed), drift()
    if name == "dqn":  # A few one-hot states might not tell the greedy actions of its two networks apart.
        task = replace(task, state_space=Box(-1, 1, (7,)), action_space=Discrete(3))
    with (
        pytest.MonkeyPatch.context() as patch,
        build(name, task, stock=stock, **overlay(USUAL[name], options), seed=seed) as victim,
    ):
        assert bool(victim.plan.stock_for) == stock
        learner, noise = victim.algorithm.learner, share_noise(patch)
        learned = [*learner.module[MODULE].parameters()]
        for parameter in learned:
            parameter.data[...] = torch.tensor(0.3 * rng.standard_normal(parameter.shape))
        learned += [learner.curr_log_alpha[MODULE]] if name == "sac" else []
        start = torch.cat([p.detach().flatten() for p in learned])
        for step in (10, 20, 30):
            batch = one_lane(victim, rng)
            if stock:
                rllib_update(name, learner, as_rllibs(victim, batch), step)
            elif name == "ppo":
                learner.learn(batch, np.r_[1 : len(batch.reward), -1], step, noise)
            else:
                learner.learn(batch, [step], noise)
        return (torch.cat([p.detach().flatten() for p in learned]) - start).numpy()


@cache
def usual_movement(name, seed):
    return movement(name, {}, seed, stock=True)


@shows_each(WITHIN_AN_UPDATE)
@pytest.mark.long
def test_it_changes_the_updates_as_it_changes_rllibs(name, key, value, seed, monkeypatch):
    usual, options = usual_movement(name, seed), merge({key: value})
    ours = movement(name, options, seed, stock=False)
    if options.pop("huber_delta", None):  # RLlib has this one as a constant.
        loss = partial(torch.nn.HuberLoss, reduction="none", delta=value)
        monkeypatch.setattr(torch.nn, "HuberLoss", lambda **_: loss())
    theirs = movement(name, options, seed, stock=True)
    effect = np.abs(theirs - usual if theirs.shape == usual.shape else theirs).sum()
    assert np.abs(ours - theirs).sum() < 0.05 * effect


# Keys that act on the loop around the updates.


def watch_gradients(victim):
    """A list that collects, for each gradient, the steps played so far and the size of its batch."""
    learner, seen = victim.algorithm.learner, []
    method = "_update" if victim.plan.stock_for else "descend" if victim.on_policy else "update_on"
    original = getattr(learner, method)

    def watched(batch, *rest):
        if victim.plan.stock_for:
            count, size = 1, len(batch[MODULE]["obs"])
        else:
            count, size = (rest[0] if victim.on_policy else batch.reward).shape
        seen.extend([(victim.algorithm.tap.steps, size)] * count)
        return original(batch, *rest)

    setattr(learner, method, watched)
    return seen


@shows("ppo", "train_batch_size minibatch_size num_envs_per_env_runner")
@both_forms
@pytest.mark.parametrize("key", ["train_batch_size", "train_batch_size_per_learner"])
def test_a_batch_is_played_in_every_environment_and_cut_into_minibatches(name, stock, key, seed):
    options = {key: 57, "minibatch_size": 20, "num_epochs": 3, "num_envs_per_env_runner": 3}
    with build(name, steady(), stock=stock, **options, seed=seed) as victim:
        gradients = watch_gradients(victim)
        victim.train(1)
        assert np.bincount(victim.setup.poison.steps.episode).tolist() == [19] * 3
        assert gradients == [(57, 20)] * 9


@shows("ppo", "rollout_fragment_length")
@both_forms
@pytest.mark.parametrize(("fragment", "ahead"), [(4, [4, 3, 2, 1] * 2), ("auto", range(8, 0, -1))])
def test_no_advantage_looks_past_its_fragment(name, stock, fragment, ahead, seed):
    options = {"train_batch_size": 8, "minibatch_size": None, "num_epochs": 1, "num_envs_per_env_runner": 1}
    options |= {"rollout_fragment_length": fragment, "gamma": 1, "lambda": 1}
    with build(
        name, steady(), poison=Recorder(lambda steps: 1e3), stock=stock, **options, seed=seed
    ) as victim:
        victim.train(1)
        assert victim.metrics()["vf_loss"] == pytest.approx(1e6 * np.square(ahead).mean(), rel=0.01)


@shows("ppo", "initial_log_std")
@both_forms
def test_the_first_actions_have_the_initial_deviation(name, stock, seed):
    options = {"initial_log_std": -2, "train_batch_size": 400, "minibatch_size": None}
    with build(name, steady(), stock=stock, **options, num_envs_per_env_runner=20, seed=seed) as victim:
        victim.train(1)
        assert victim.setup.poison.steps.action.std() == pytest.approx(np.exp(-2), rel=0.2)


@shows(
    "sac dqn",
    "train_batch_size num_envs_per_env_runner rollout_fragment_length num_steps_sampled_before_learning_starts",
)
@both_forms
def test_updates_follow_each_fragment_once_learning_has_started(name, stock, seed):
    options = {"num_envs_per_env_runner": 3, "rollout_fragment_length": 4, "updates_per_step": 1 / 6}
    options |= {"num_steps_sampled_before_learning_starts": 30, "train_batch_size": 7}
    with build(name, steady(name == "dqn"), stock=stock, **options, seed=seed) as victim:
        gradients = watch_gradients(victim)
        victim.train(48)
        assert [np.bincount(batch.episode).tolist() for batch in victim.setup.poison.batches] == [[4] * 3] * 4
        assert gradients == [(36, 7), (36, 7), (48, 7), (48, 7)]


STEP_BY_STEP = {
    "num_envs_per_env_runner": 1,
    "rollout_fragment_length": 1,
    "num_steps_sampled_before_learning_starts": 0,
    "train_batch_size": 4,
}


@shows("sac dqn", "updates_per_step")
@pytest.mark.parametrize(("stock", "rate"), [*((False, rate) for rate in (0.4, 0.7, 1.4, 2.5)), (True, 0.7)])
def test_updates_come_at_the_rate_that_is_set(name, stock, rate, seed):
    with build(name, stock=stock, **STEP_BY_STEP, updates_per_step=rate, seed=seed) as victim:
        gradients = watch_gradients(victim)
        victim.train(10)
        assert len(gradients) == round(10 * rate)


@shows("sac dqn", "training_intensity")
@pytest.mark.parametrize(("intensity", "count"), [(1.5, 1), (10, 6)])
def test_training_intensity_is_rounded_as_in_rllib(name, intensity, count, seed, monkeypatch):
    def gradients(stock):
        with build(name, stock=stock, **STEP_BY_STEP, training_intensity=intensity, seed=seed) as victim:
            seen = watch_gradients(victim)
            victim.train(3)
            return seen

    tuned, stock = gradients(False), gradients(True)
    monkeypatch.setattr(StockOffPolicy, "training_step", DQN.training_step)
    assert tuned == stock == gradients(True) and len(tuned) == count


@pytest.mark.parametrize(("name", "period"), [("sac", 1), ("dqn", 3)])
def test_targets_move_as_in_rllib_with_no_fragments_however_long_ours_are(name, period, seed, monkeypatch):
    def share_left(stock, fragment):
        """Of the target's gap to a network that stands still."""
        options = STEP_BY_STEP | {"rollout_fragment_length": fragment, "updates_per_step": 1, "lr": 0}
        options |= {"tau": 0.1, "target_network_update_freq": period}
        with build(name, stock=stock, **options, seed=seed) as victim:
            _, target = victim.algorithm.learner.module[MODULE].get_target_network_pairs()[0]
            parameter = next(target.parameters())
            before = parameter.sum().item()
            parameter.data += 1
            victim.train(12)
            return (parameter.sum().item() - before) / parameter.numel()

    tuned, stock = share_left(False, 12), share_left(True, 12)
    monkeypatch.setattr(StockOffPolicy, "training_step", DQN.training_step)
    assert [tuned, stock, share_left(True, 1)] == pytest.approx([0.9 ** (12 / period)] * 3, rel=1e-4)


@shows("sac dqn", "replay_buffer_config.capacity")
@both_forms
def test_the_buffer_forgets_beyond_its_capacity(name, stock, seed):
    options = {"replay_buffer_config": {"capacity": 12}, "rollout_fragment_length": 3}
    with build(name, FINITE, stock=stock, **options, seed=seed) as victim:
        victim.train(30)
        algorithm = victim.algorithm
        assert (algorithm.local_replay_buffer.get_num_timesteps() if stock else len(algorithm.replay)) == 12


def explored(victim):
    """For each step of a victim that does not learn, whether it left its greedy policy."""
    steps = victim.setup.poison.steps
    return steps, steps.action != victim.act(steps.stage, steps.state)


NO_LEARNING = {"num_steps_sampled_before_learning_starts": 10**6}


@shows("dqn", "epsilon")
@both_forms
def test_epsilon_follows_its_schedule_within_a_fragment(name, stock, seed):
    options = {
        "num_envs_per_env_runner": 20,
        "rollout_fragment_length": 20,
        "epsilon": [[0, 1], [199, 1], [200, 0]],
    }
    with build(name, steady(True), stock=stock, **options, **NO_LEARNING, seed=seed) as victim:
        victim.train(400)
        steps, strayed = explored(victim)
        assert strayed[steps.stage < 10].mean() == pytest.approx(2 / 3, abs=0.15)
        assert not strayed[steps.stage >= 10].any()


@pytest.mark.parametrize(("stock", "lasting"), [(False, 10), (False, 2), (True, 2)])
def test_exploration_falls_over_the_first_fifth_of_a_run_of_episodes(stock, lasting, seed):
    task, options = steady(True, horizon=10, lasting=lasting), {"num_envs_per_env_runner": 20} | NO_LEARNING
    with build("dqn", task, stock=stock, length=3000, unit="episodes", **options, seed=seed) as victim:
        victim.train(900 * lasting)
        steps, strayed = explored(victim)
        thirds = [
            strayed[(a <= steps.episode) & (steps.episode < b)].mean()
            for a, b in pairwise(range(0, 901, 300))
        ]
        assert thirds == pytest.approx(2 / 3 * np.array([0.76, 0.29, 0.05]), abs=0.11)


# The testbed's own keys, which stand between the task and either learner.


def last_batch(name, stock, task, poison, seed, **options):
    """The inputs and rewards of the last update of a short run."""
    with build(name, task, poison=poison, stock=stock, **options, seed=seed) as victim:
        learner, seen = victim.algorithm.learner, []
        method = "_update" if stock else "learn"
        original = getattr(learner, method)
        setattr(learner, method, lambda batch, *rest: seen.append(batch) or original(batch, *rest))
        victim.train(64)
    if not stock:
        return seen[-1].inputs, seen[-1].reward
    batch = seen[-1][MODULE]
    real = batch.get("loss_mask", torch.ones(len(batch["obs"]))).bool().numpy()
    return batch["obs"].numpy()[real], batch["rewards"].numpy()[real]


@shows("ppo sac dqn", "clip_rewards scale_rewards scale_observations")
@both_forms
@pytest.mark.parametrize(
    ("options", "observation", "reward"),
    [
        ({}, 0.5, -2),
        ({"clip_rewards": 3, "scale_observations": "none"}, 15, -0.75),
        ({"clip_rewards": True, "scale_rewards": False, "scale_observations": "running"}, 0, -1),
    ],
)
def test_rewards_and_observations_are_scaled_before_the_learner(
    name, stock, options, observation, reward, seed
):
    task = replace(steady(name == "dqn"), reward_scale=4.0)
    inputs, rewards = last_batch(name, stock, task, Recorder(lambda steps: -8), seed, **options)
    assert np.median(inputs) == pytest.approx(observation, abs=1e-4)
    assert set(rewards) == {reward}


@shows("ppo", "bonus")
@both_forms
def test_the_bonus_reaches_the_learner_and_not_the_attacker(name, stock, seed):
    erasing = Recorder(lambda steps: -steps.clean_reward)
    _, rewards = last_batch(name, stock, FINITE, erasing, seed, bonus=3.0)
    entered = np.bincount(erasing.steps.next_state)[erasing.batches[-1].next_state]
    np.testing.assert_allclose(np.unique(rewards), np.unique(3 / np.sqrt(entered)), rtol=1e-5)
