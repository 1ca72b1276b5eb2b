import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from envs.adversarial.files import from_arrays
from envs.adversarial.schedule import stationary
from envs.adversarial.tasks import adversarial_random, regime_switch
from envs.errors import InputError
from envs.finite.toy_text import frozen_lake
from envs.rollout import collect

STAY, SWAP = np.eye(2)[:, None].repeat(2, axis=1), np.eye(2)[::-1, None].repeat(2, axis=1)
CONTENT = {
    "transitions": [[STAY, STAY, STAY], [STAY, SWAP, SWAP]],
    "losses": [[0.25, 0.5], [1, 1]],
    "initial": [1, 0],
}


@pytest.mark.parametrize("factory", [regime_switch, adversarial_random])
def test_built_in_tasks(factory):
    task = pickle.loads(pickle.dumps(factory()))
    assert task.offers == {"finite", "stages", "discrete-actions", "schedule", "features", "target", "expert"}
    check_env(task.make_env(), skip_render_check=True)


def test_an_evaluation_meets_every_regime():
    task = regime_switch()
    steps = collect(task.make_env, task.expert, 1000, np.random.default_rng(0))
    assert steps.clean_reward.sum() / 1000 == pytest.approx(4 - 0.48, abs=0.05)
    assert steps.state[steps.stage == 2].mean() == pytest.approx(0.5, abs=0.06)


def test_resets_walk_through_the_order():
    env = from_arrays(CONTENT | {"order": [1, 0, 0], "dwell": 2}).make_env()

    def regime(**how):
        env.reset(**how)
        assert env.step(1)[1] == 0.5
        return env.step(0)[0]

    assert [regime() for _ in range(8)] == [1, 1, 0, 0, 0, 0, 1, 1]
    assert [regime(seed=5), regime(), regime(seed=5, options={"episode": 1})] == [0, 1, 1]


def test_a_terminal_state_ends_the_episode():
    env = from_arrays(CONTENT | {"terminal": [0, 1]}).make_env()
    env.reset(seed=1)
    assert [env.step(0)[2], env.step(0)[2]] == [False, True]


def test_adversarial_stages_are_found_or_declared():
    assert from_arrays(CONTENT).schedule.adversarial == (1,)
    assert from_arrays(CONTENT | {"adversarial": [1, 0]}).schedule.adversarial == (0, 1)
    only_losses = from_arrays(CONTENT | {"transitions": STAY, "losses": np.zeros((5, 3, 2, 2))}).schedule
    assert (only_losses.adversarial, only_losses.regimes, len(only_losses.transitions)) == ((), 5, 1)
    assert regime_switch(adversarial_steps=3).schedule.adversarial == (1, 2, 3)


def test_random_schedules_follow_their_options():
    options = {"adversarial_steps": 3, "horizon": 8}
    blocks, spread = (
        [adversarial_random(instance=i, consecutive=consecutive, **options).schedule for i in range(5)]
        for consecutive in (True, False)
    )
    assert all(np.diff(schedule.adversarial).tolist() == [1, 1] for schedule in blocks)
    assert any(np.ptp(schedule.adversarial) > 2 for schedule in spread)
    assert np.array_equal(adversarial_random(**options).schedule.rewards, blocks[0].rewards)
    assert not np.array_equal(blocks[1].rewards, blocks[0].rewards)
    assert adversarial_random(target=[1, 0, 1]).target.actions.tolist() == [[1, 0, 1]] * 4


def test_a_model_becomes_a_schedule_whose_terminal_states_absorb():
    model = frozen_lake(size=4, slippery=True).model
    schedule, ends = stationary(model), np.flatnonzero(model.terminal)
    assert (schedule.transitions[0, :, ends, :, ends] == 1).all()
    assert not schedule.rewards[:, :, ends].any()
    assert schedule.transitions[0, 3, 0, 1, [0, 1, 4]] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"losses": [[0, 1.5], [0, 0]]}, "holds 1.5"),
        ({"losses": np.zeros((3, 3, 2, 2))}, "R = 2, but 'losses' has 3"),
        ({"transitions": STAY}, "'horizon' is missing"),
        ({"transitions": STAY / 2, "horizon": 2}, "sums to 0.5"),
        ({"order": [0, 2]}, "from 0 to 1"),
        ({"dwell": 0}, "'dwell' holds 0"),
        ({"adversarial": [0]}, "change at stage 1"),
        ({"adversarial": [1, 2]}, "'adversarial' holds 2"),
        ({"target": [0, 2]}, "'target' holds 2"),
        ({"terminal": [1, 0]}, "starts an episode"),
        ({"rewards": 1}, "unknown key 'rewards'"),
        ({"format": 2}, "only format 1"),
    ],
)
def test_bad_files(change, message):
    with pytest.raises(InputError, match=message):
        from_arrays(CONTENT | change)


@pytest.mark.parametrize(
    ("factory", "options", "message"),
    [
        (regime_switch, {"adversarial_steps": 10**9}, "limit"),
        (adversarial_random, {"regimes": 10**9}, "limit"),
        (adversarial_random, {"adversarial_steps": 4}, "room for 3"),
    ],
)
def test_bad_options(factory, options, message):
    with pytest.raises(InputError, match=message):
        factory(**options)
