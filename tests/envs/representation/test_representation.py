import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from envs.actions import RandomPolicy
from envs.continuous.probes import Probes
from envs.continuous.tasks import pendulum
from envs.errors import InputError
from envs.finite import planning
from envs.finite.generators import linear_attackable
from envs.finite.toy_text import frozen_lake
from envs.representation import ctrl
from envs.representation.card import make_card
from envs.representation.ctrl import ValueHeads, learn_features, spectral
from envs.representation.finite import rewrite, sample_transitions, with_learned_features
from envs.representation.layers import FeatureNetwork, checked_device
from envs.representation.settings import FeatureTraining
from envs.rollout import collect
from envs.steps import Steps

TASK = pendulum()


def random_steps(seed):
    rng = np.random.default_rng(seed)
    return collect(TASK.make_env, RandomPolicy(TASK.action_space, rng), 15, rng)


def learned(loss="spectral", updates=200, seed=0, steps=None, task=TASK):
    settings = FeatureTraining(loss, dim=12, updates=updates, hidden=32, batch=128)
    rng = np.random.default_rng(seed)
    return learn_features(steps or random_steps(0), task.state_space, task.action_space, settings, rng)


def probes_of(steps, value):
    action = np.random.default_rng(0).uniform(-6, 6, (steps.size, 3, 1))
    probes = Probes(steps.stage, steps.state, steps.episode, action, None, None, None)
    return probes._replace(q=value(*probes.pairs).reshape(-1, 3))


def card(features, value=lambda stage, state, action: state[:, 0] + action[:, 0]):
    steps = random_steps(1), random_steps(2)
    return make_card(features, TASK.state_space, steps, tuple(probes_of(part, value) for part in steps))


def test_the_spectral_loss_matches_its_definition():
    phi, mu = torch.tensor(np.random.default_rng(0).normal(size=(2, 9, 4)))
    crossed = [(phi[i] @ mu[j]) ** 2 for i in range(9) for j in range(9) if i != j]
    assert spectral(phi, mu) == pytest.approx(
        np.mean(crossed) - 2 * np.mean([phi[i] @ mu[i] for i in range(9)])
    )


@pytest.mark.parametrize("loss", ["spectral", "infonce"])
def test_training_improves_the_held_out_fit(loss, seed):
    before, after = card(learned(loss, updates=1, seed=seed)), card(learned(loss, seed=seed))
    assert after.reward > max(0.95, before.reward)
    assert after.next_state > 0.9
    assert after.effective_rank > before.effective_rank


def test_each_guides_values_become_linear_in_the_features(seed, monkeypatch):
    """A step earns 1 + x, for a fresh x of mean 0. A positive first action ends the episode."""
    rng, count, made = np.random.default_rng(seed), 4000, []
    state, action, following = (rng.uniform(-1, 1, (count, width)) for width in (1, 2, 1))
    stage = np.zeros(count, int)
    steps = Steps(state, action, 1 + state[:, 0], following, stage, stage, action[:, 0] > 0, stage > 0)
    guides = [lambda stage, state, first=first: np.full((1, 2), first)[stage] for first in (-0.8, 0.8)]
    monkeypatch.setattr(ctrl, "ValueHeads", lambda *given: made.append(ValueHeads(*given)) or made[0])
    boxes, settings = (
        (Box(-1, 1, (width,)) for width in (1, 2)),
        FeatureTraining("infonce", 0, 8, 600, 32, 128),
    )
    features = learn_features(steps, *boxes, settings, rng, guides=guides, discount=0.8)
    phi = torch.tensor(features(stage[:2], np.zeros((2, 1)), np.array([[-0.8, -0.8], [0.8, 0.8]])))
    staying, ending = made[0].gain * made[0].head(phi).detach().numpy() * steps.clean_reward.std()
    assert staying - ending == pytest.approx([0.8 / (1 - 0.8), 0.8], abs=0.5)


def test_features_have_norm_one_and_a_constant_in_numpy_and_in_torch(seed):
    features, steps = learned(updates=5, seed=seed), random_steps(1)
    phi = features(steps.stage, steps.state, steps.action)
    assert phi.shape == (steps.size, features.dim) == (3000, 12)
    assert np.linalg.norm(phi, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.ptp(phi[:, -1]) == 0
    pairs = torch.tensor(np.hstack([steps.state, steps.action]))
    np.testing.assert_allclose(FeatureNetwork.frozen(features)(pairs), phi, atol=1e-5)


def test_the_seed_alone_decides_a_representation():
    state = torch.get_rng_state()
    first, again, other = (learned(updates=5, seed=seed).weights["weight0"] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_the_card_tells_a_fit_of_q_from_a_fit_of_the_gaps():
    def value(stage, state, action):
        return 100 * state[:, 0] + action[:, 0]

    exact = card(lambda stage, state, action: np.hstack([state, action]), value)
    blind = card(lambda stage, state, action: state, value)
    assert (exact.q, exact.action_gaps) == pytest.approx((1, 1))
    assert blind.q > 0.99 and blind.action_gaps <= 0


@pytest.mark.parametrize("slippery", [False, True])
def test_a_lake_on_learned_features_is_still_the_same_mdp(slippery, seed):
    task = frozen_lake(size=4, slippery=slippery)
    steps = sample_transitions(task.model, 4000, np.random.default_rng(0))
    table = task.model.mu[0].reshape(16, 4, 16)
    assert table[steps.state, steps.action, steps.next_state].min() > 0
    features = learned(updates=50, steps=steps, task=task, seed=seed)
    model = rewrite(task.model, features)
    np.testing.assert_allclose(planning.q_values(model), planning.q_values(task.model), atol=1e-9)
    assert np.array_equal(planning.reachable(model), planning.reachable(task.model))
    start = (np.zeros(1, int),) * 3
    assert np.corrcoef(model.features(*start)[0, :12], features(*start)[0])[0, 1] == pytest.approx(1)


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="all stages share"):
        with_learned_features(linear_attackable())
    with pytest.raises(InputError, match="cannot use the device"):
        checked_device("cuda:99")
