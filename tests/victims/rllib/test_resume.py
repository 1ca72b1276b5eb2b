"""`state` and `restore`."""

import pickle

import cloudpickle
import numpy as np
import pytest
from ray.rllib.core import DEFAULT_MODULE_ID as MODULE

from tests.victims.rllib.helpers import VICTIMS, Recorder, build, same, weights

OPTIONS = {
    # No update comes near this KL target, so each one lowers the coefficient.
    "ppo": {"kl_coeff": 0.2, "kl_target": 100.0, "lr": [[0, 1e-2], [300, 0]]},
    "sac": {"replay_buffer_config": {"capacity": 100}},
    "dqn": {},
}


def forget_environments(victim):
    victim.algorithm.env_runner._env_rng = None


@pytest.mark.parametrize("name", VICTIMS)
def test_a_restored_victim_differs_only_in_its_fresh_environments(name, seed):
    options, kept, resumed = OPTIONS[name] | {"scale_observations": "running"}, Recorder(), Recorder()
    with (
        build(name, poison=kept, **options, seed=seed) as first,
        build(name, poison=resumed, **options, seed=seed) as second,
    ):
        first.train(64)
        earlier, state = kept.steps, cloudpickle.dumps(first.state())
        second.restore(pickle.loads(state))
        assert first.metrics() == second.metrics() != {}
        kept.batches.clear()
        forget_environments(first)
        first.train(96), second.train(96)
        assert same(kept.steps, resumed.steps) and same(weights(first), weights(second))
        assert first.metrics() == second.metrics()
        assert resumed.steps.episode.min() > earlier.episode.max()
        assert not np.array_equal(resumed.steps.clean_reward[:2], earlier.clean_reward[:2])


PRIORITISED = {"replay_buffer_config": {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 128}}


@pytest.mark.parametrize(("name", "options"), [*OPTIONS.items(), ("dqn", PRIORITISED)])
def test_a_stock_victim_keeps_what_rllibs_checkpoints_lose(name, options, seed):
    kept, resumed, options = Recorder(), Recorder(), options | {"stock": True}
    with (
        build(name, poison=kept, **options, seed=seed) as first,
        build(name, poison=resumed, **options, seed=seed) as second,
    ):
        first.train(64)
        second.restore(pickle.loads(cloudpickle.dumps(first.state())))
        assert same(weights(first), weights(second))
        learners = [victim.algorithm.learner for victim in (first, second)]
        np.testing.assert_equal(*(learner._get_optimizer_state() for learner in learners))
        if name != "dqn":
            attribute, initial = (
                ("curr_log_alpha", 0) if name == "sac" else ("curr_kl_coeffs_per_module", 0.2)
            )
            before, after = (getattr(learner, attribute)[MODULE].item() for learner in learners)
            assert before == after != pytest.approx(initial)
        if name != "ppo":
            buffers = [victim.algorithm.local_replay_buffer for victim in (first, second)]
            assert buffers[1].get_num_timesteps() == kept.steps.size
            draws = [
                [e.get_rewards(0) for e in b.sample(num_items=9, n_step=1, sample_episodes=True)]
                for b in buffers
            ]
            assert draws[0] == draws[1]
        second.train(32)
        assert not same(weights(first), weights(second))
        assert resumed.steps.episode.min() > kept.steps.episode.max()
        assert resumed.steps.clean_reward[0] != kept.steps.clean_reward[0]


def test_a_stock_schedule_of_entropy_carries_on(seed):
    options = {"stock": True, "entropy_coeff": [[0, 1], [1, 0.25]]}
    with build("ppo", **options, seed=seed) as first, build("ppo", **options, seed=seed) as second:
        first.train(1)
        second.restore(first.state())
        assert (
            second.algorithm.learner.entropy_coeff_schedulers_per_module[MODULE].get_current_value() == 0.25
        )
