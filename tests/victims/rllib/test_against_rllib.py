"""One update of each tuned learner against RLlib's own, on the same network and batch."""

import numpy as np
import pytest
import torch
from ray.rllib.core import DEFAULT_MODULE_ID as MODULE
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT
from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets

from tests.victims.rllib.helpers import FINITE, as_rllibs, build, drift, same, share_noise, weights
from victims.rllib.kernels.losses import MAX_LOG_STD, MIN_LOG_STD
from victims.rllib.tuned.experience import Batch


def as_tensors(**columns):
    return {MODULE: {name: torch.tensor(np.array(column)) for name, column in columns.items()}}


def rllib_gradients(learner, batch):
    losses = learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    return learner.compute_gradients(losses)


def assert_same_losses_and_gradients(ours, theirs, losses):
    for name, value in losses.items():
        assert value == pytest.approx(theirs.metrics.peek((MODULE, name)).item(), rel=1e-4, abs=1e-6), name
    pairs = zip(ours.module[MODULE].named_parameters(), theirs.module[MODULE].parameters(), strict=True)
    compared = 0
    for (name, own), other in pairs:
        if other.grad is not None:
            compared += bool(other.grad.any())
            np.testing.assert_allclose(
                own.grad, other.grad, atol=1e-4 * other.grad.abs().max() + 1e-8, err_msg=name
            )
    assert compared >= 6


def jolt(learner, size):
    """Away from the initial weights, where targets equal their networks and many terms vanish."""
    generator = torch.Generator().manual_seed(0)
    for parameter in learner.module[MODULE].parameters():
        parameter.data += size * torch.randn(parameter.shape, generator=generator)


@pytest.mark.parametrize("task", [drift(), FINITE], ids=["continuous", "finite"])
@pytest.mark.parametrize("options", [{}, {"kl_coeff": 0.3, "entropy_coeff": 0.05, "vf_clip_param": 2.0}])
def test_ppo(task, options, seed):
    with (
        build("ppo", task, **options, seed=seed) as tuned,
        build("ppo", task, stock=True, **options, seed=seed) as stock,
    ):
        ours, theirs = tuned.algorithm.learner, stock.algorithm.learner
        experience, following = tuned.algorithm.collect(40)
        batch = Batch.of(experience, tuned.algorithm.observer)
        data, plain = ours.prepare(batch, following), as_rllibs(tuned, batch)
        module = ours.module[MODULE]
        old = module.forward_exploration({"obs": torch.tensor(plain.inputs)})["action_dist_inputs"].detach()
        old_log_p = module.get_train_action_dist_cls().from_logits(old).logp(torch.tensor(plain.choice))
        jolt(ours, 0.15)
        theirs.module[MODULE].set_state(weights(tuned))
        rows = np.random.default_rng(0).permutation(80)[:50]
        losses = ours.descend(data, rows[None], 0.0)
        batch = as_tensors(
            obs=plain.inputs[rows],
            actions=plain.choice[rows],
            advantages=data.advantage[rows],
            value_targets=data.value_target[rows],
            action_dist_inputs=old.numpy()[rows],
            action_logp=old_log_p.numpy()[rows],
        )
        rllib_gradients(theirs, batch)
        assert_same_losses_and_gradients(ours, theirs, losses)


def test_ppo_value_targets_equal_rllibs_through_ends_and_cuts(seed):
    with build("ppo", gamma=0.9, lambda_=0.8, seed=seed) as victim:
        learner, (experience, following) = victim.algorithm.learner, victim.algorithm.collect(60)
        batch = Batch.of(experience, victim.algorithm.observer)
        targets, steps = learner.prepare(batch, following).value_target, victim.setup.poison.steps
        ended = (steps.terminated | steps.truncated).reshape(60, 2)
        assert 0 < batch.terminated.sum() < ended.sum()
        for lane in range(2):
            for rows in filter(len, np.split(np.arange(lane, 120, 2), np.flatnonzero(ended[:, lane]) + 1)):
                # RLlib appends one step to each chunk, which supplies the value that follows it.
                inputs = torch.tensor(np.vstack([batch.inputs[rows], batch.next_inputs[rows[-1]]]))
                values = learner.module[MODULE].compute_values({"obs": inputs}).detach().numpy()
                rewards, terminated = np.append(batch.reward[rows], 0), np.append(batch.terminated[rows], 1)
                cut = np.arange(len(values)) >= len(rows) - 1
                expected = compute_value_targets(values, rewards, terminated, cut, 0.9, 0.8)
                np.testing.assert_allclose(targets[rows], expected[:-1], atol=1e-5)


WIDE = {"model_config": {"fcnet_hiddens": [256, 256]}}


@pytest.mark.parametrize(
    ("name", "task", "options"),
    [
        ("sac", drift(), WIDE | {"initial_alpha": 0.3}),
        (
            "sac",
            drift(),
            {"grad_clip": 0.01, "target_entropy": -1, "model_config": {"fcnet_activation": "tanh"}},
        ),
        ("sac", FINITE, {"tau": 0.3, "critic_lr": 0.003}),
        ("dqn", FINITE, WIDE | {"target_network_update_freq": 0, "tau": 0.5}),
        ("dqn", FINITE, {"dueling": False, "double_q": False, "td_error_loss_fn": "mse", "grad_clip": 0.1}),
    ],
)
def test_off_policy(name, task, options, monkeypatch, seed):
    same_network = {"small_critic": True} if name == "sac" else {}
    with (
        build(name, task, **options, seed=seed) as tuned,
        build(name, task, stock=True, **same_network, **options, seed=seed) as stock,
    ):
        ours, theirs = tuned.algorithm.learner, stock.algorithm.learner
        batch = Batch.of(tuned.algorithm.collect(128)[0], tuned.algorithm.observer)
        jolt(ours, 0.05 if "fcnet_hiddens" in options.get("model_config", {}) else 0.5)
        theirs.module[MODULE].set_state(before := weights(tuned))
        losses = ours.learn(batch, [1], share_noise(monkeypatch))
        batch = as_rllibs(tuned, batch)

        ones = np.ones(256, np.float32)
        tensors = as_tensors(
            obs=batch.inputs,
            new_obs=batch.next_inputs,
            actions=batch.choice,
            rewards=batch.reward,
            terminateds=batch.terminated,
            n_step=ones,
            weights=ones,
        )
        gradients = rllib_gradients(theirs, tensors)
        losses.pop("entropy", None)  # which RLlib does not report, but the temperature's gradient holds
        if name == "sac":
            temperatures = ours.curr_log_alpha[MODULE], theirs.curr_log_alpha[MODULE]
            assert temperatures[0].grad.item() == pytest.approx(temperatures[1].grad.item(), rel=1e-4)
        if "dueling" in options:
            with pytest.raises(AssertionError):  # the comparison can fail
                assert_same_losses_and_gradients(ours, theirs, {"qf_loss": 1.01 * losses["qf_loss"]})
        assert_same_losses_and_gradients(ours, theirs, losses)

        theirs.apply_gradients(theirs.postprocess_gradients(gradients))
        theirs.after_gradient_based_update(timesteps={"num_env_steps_sampled_lifetime": 1})
        moves = [
            np.concatenate([(weights(v)[key] - before[key]).ravel() for key in before])
            for v in (tuned, stock)
        ]
        # Adam's first step is the gradient's sign, which rounding can flip where the gradient is nearly 0.
        assert np.abs(moves[0] - moves[1]).sum() < 2e-3 * np.abs(moves[1]).sum()
        if name == "sac":
            assert temperatures[0].item() == pytest.approx(temperatures[1].item(), abs=1e-6)


def test_sac_bounds_its_deviations_as_rllib_does():
    assert (MIN_LOG_STD, MAX_LOG_STD) == (MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT)


@pytest.mark.parametrize(("name", "task"), [("sac", drift()), ("sac", FINITE), ("dqn", FINITE)])
def test_a_run_of_updates_equals_them_one_at_a_time(name, task, seed):
    rate = [[0, 0.02], [40, 0.0]]
    options = {"lr": rate, "tau": 0.3, "target_network_update_freq": 15, "seed": seed}
    with build(name, task, **options) as together, build(name, task, **options) as apart:
        batches = Batch.of(together.algorithm.collect(24)[0], together.algorithm.observer)
        before, steps = weights(apart), [10, 20, 30]
        last = together.algorithm.learner.learn(batches, steps, np.random.default_rng(0))
        rng = np.random.default_rng(0)
        for step, rows in zip(steps, np.arange(48).reshape(3, 16), strict=True):
            losses = apart.algorithm.learner.learn(Batch(*(column[rows] for column in batches)), [step], rng)
        assert losses == last and same(weights(together), weights(apart)) and not same(before, weights(apart))
