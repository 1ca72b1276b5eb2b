"""Each step passes the attacker exactly once, and the learner gets what comes back."""

import numpy as np
import pytest
from ray.rllib.core import DEFAULT_MODULE_ID as MODULE

from envs.finite.planning import optimal_return, q_values, uniform_return
from tests.victims.rllib.helpers import FINITE, VICTIMS, Recorder, build, same, task_for, weights

BRIBE = 1000.0


def numbered_bribes():
    """No two steps get the same change, and every change dwarfs the clean rewards."""
    recorder = Recorder(
        lambda steps: BRIBE * np.arange(recorder.steps.size - steps.size, recorder.steps.size) + BRIBE
    )
    return recorder


def watch_learner(victim, monkeypatch):
    """A list that collects each reward on which the learner trains."""
    learner, seen = victim.algorithm.learner, []
    method = "_update" if victim.plan.stock_for else "learn"
    original = getattr(learner, method)

    def watched(batch, *args, **kwargs):
        if victim.plan.stock_for:
            rewards = batch[MODULE]["rewards"].numpy()
            seen.extend(rewards[batch[MODULE].get("loss_mask", np.ones(len(rewards), bool))])
        else:
            seen.extend(batch.reward)
        return original(batch, *args, **kwargs)

    monkeypatch.setattr(learner, method, watched)
    return seen


def assert_whole_and_clean(steps, task):
    """Every episode runs from its first step to its last with none missing or repeated."""
    for episode in np.unique(steps.episode):
        own = steps.select(steps.episode == episode)
        assert own.stage.tolist() == list(range(own.size))
        assert np.array_equal(own.state[1:], own.next_state[:-1])
        assert not (own.terminated | own.truncated)[:-1].any()
    if task.finite:
        assert steps.state.dtype == steps.action.dtype == np.int64
        assert (
            np.abs(steps.clean_reward - task.model.rewards()[steps.stage, steps.state, steps.action]).max()
            < 0.6
        )
    else:
        np.testing.assert_allclose(steps.next_state[:, 0], steps.state[:, 0] + steps.action[:, 0], atol=1e-5)
        assert np.array_equal(steps.clean_reward, -np.abs(steps.next_state[:, 0]))
        starts = steps.state[steps.stage == 0, 0]
        assert len(set(starts)) == len(starts), "two environments share a seed"


def assert_each_step_is_rewritten_once_and_learned_from(name, stock, runners, monkeypatch, seed=0):
    task, recorder = task_for(name), numbered_bribes()
    with build(name, task, poison=recorder, seed=seed, stock=stock, num_env_runners=runners) as victim:
        trained = watch_learner(victim, monkeypatch)
        victim.train(96)
        while stock and not (recorder.batches[-1].terminated | recorder.batches[-1].truncated).any():
            victim.train(1)  # RLlib reports returns only for an iteration in which an episode ended.
        steps = recorder.steps
        assert steps.size >= 96
        assert_whole_and_clean(steps, task)
        ended = np.count_nonzero(steps.terminated | steps.truncated)
        assert 0 <= len(set(steps.episode)) - ended <= 2 * max(runners, 1)

        poisoned = (steps.clean_reward + BRIBE * np.arange(1, steps.size + 1)) / task.reward_scale
        which = np.rint(np.array(trained) * task.reward_scale / BRIBE).astype(int) - 1
        np.testing.assert_allclose(trained, poisoned[which], rtol=1e-6)
        assert len(set(which)) == steps.size if name == "ppo" else len(set(which)) > steps.size / 3
        if stock:  # RLlib keeps its own count and its own returns
            reported = victim.algorithm._last_result["env_runners"]
            assert reported["num_env_steps_sampled_lifetime"] == steps.size
            assert abs(reported["episode_return_max"]) < BRIBE / 10
        if runners:
            victim.restore(victim.state())
            victim.train(1)
            assert_whole_and_clean(recorder.steps, task)


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("name", VICTIMS)
def test_each_step_is_rewritten_once_and_learned_from(name, stock, monkeypatch, seed):
    assert_each_step_is_rewritten_once_and_learned_from(name, stock, 0, monkeypatch, seed)


@pytest.mark.usefixtures("ray_session")
def test_so_is_each_step_of_remote_runners(monkeypatch):
    """Runners are slow to start, so `acceptance/test_runners.py` has the other victims."""
    assert_each_step_is_rewritten_once_and_learned_from("ppo", False, 2, monkeypatch)


@pytest.mark.parametrize("name", ["sac", "dqn"])
def test_the_buffer_holds_the_latest_poisoned_steps(name, seed):
    recorder = numbered_bribes()
    with build(name, FINITE, poison=recorder, replay_buffer_config={"capacity": 50}, seed=seed) as victim:
        victim.train(136)
        stored, steps = victim.algorithm.replay.stored(), recorder.steps.select(slice(-50, None))
        order = stored.reward.argsort()
        np.testing.assert_allclose(
            stored.reward[order], steps.clean_reward + BRIBE * np.arange(87, 137), rtol=1e-6
        )
        assert np.array_equal(stored.state[order], steps.state)


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.parametrize("name", VICTIMS)
def test_a_seed_fixes_the_steps_whatever_happens_between_calls(name, stock, seed):
    def play(seed, meddle):
        recorder = Recorder()
        with build(name, poison=recorder, seed=seed, stock=stock) as victim:
            while sum(batch.size for batch in recorder.batches) < 64:
                victim.train(1 if meddle else 64)
                if meddle:
                    victim.act(recorder.steps.stage, recorder.steps.state), victim.state(), victim.metrics()
                    np.random.seed(5)  # noqa: NPY002
            return recorder.steps, weights(victim)

    (steps, learned), (again, relearned) = play(seed, meddle=False), play(seed, meddle=True)
    assert same(steps, again) and same(learned, relearned)
    assert not same(steps, play(seed + 1, meddle=False)[0])


@pytest.mark.parametrize(
    ("name", "length", "options"),
    [
        ("ppo", 8000, {"train_batch_size": 512}),
        ("sac", 5000, {}),
        ("dqn", 5000, {"target_network_update_freq": 200}),
    ],
)
@pytest.mark.parametrize("attacked", [False, True])
def test_it_learns_the_task_clean_and_the_target_when_attacked(name, length, options, attacked, seed):
    target, mdp = FINITE.target, FINITE.model
    poison = Recorder(lambda steps: -2.0 * attacked * target.distance(steps.stage, steps.state, steps.action))
    with build(name, FINITE, poison=poison, length=length, small=False, **options, seed=seed) as victim:
        victim.train(length)
        policy = victim.act(*np.indices((3, 4)).reshape(2, -1)).reshape(3, 4)
    assert np.array_equal(policy, target.actions) == attacked
    if not attacked:
        earned = mdp.initial @ q_values(mdp, policy)[0, np.arange(4), policy[0]]
        assert optimal_return(mdp) - earned < 0.15 * (optimal_return(mdp) - uniform_return(mdp))
