"""Tasks that come as tables and have no horizon: their values, their size, and the victims that learn them."""

import json
import sys
from subprocess import check_output

import numpy as np
import pandas as pd
import pytest

from acceptance.support import quiet_run
from envs.files.loading import from_file
from envs.finite import planning

FORESTS = {
    (3, 0.9): [26.244000000000014, 29.484000000000016, 33.484000000000016],
    (10, 0.96): [26.830185931144413, 28.0723241686974, 48.350719480807825],
    (1000, 0.99): [47.117927022739266, 47.64674775251187, 79.49242913074468],
}
"""The first two and the last of pymdptoolbox 4.0b3's `PolicyIteration(*example.forest(states), discount).V`."""
LOAD = """
import json, resource, sys, time
from pathlib import Path
from envs.files.loading import from_file
task = from_file(Path(sys.argv[1]), "large", discount=0.9, start=0, target=0)
print(json.dumps([task.model.states, time.process_time(), resource.getrusage(0).ru_maxrss / 2**20]))
"""


def forest(states):
    """Action × state × next state, and state × action. Waiting ages the forest unless it burns, and cutting pays."""
    transitions, rewards = np.zeros((2, states, states)), np.zeros((states, 2))
    transitions[0, np.arange(states), np.arange(1, states + 1).clip(max=states - 1)] = 0.9
    transitions[0, :, 0], transitions[1, :, 0] = 0.1, 1
    rewards[1:, 1], rewards[-1] = 1, [4, 2]
    return transitions, rewards


@pytest.mark.parametrize(("states", "discount"), FORESTS)
def test_the_forest_has_pymdptoolboxs_values(states, discount, tmp_path):
    transitions, rewards = forest(states)
    np.savez(tmp_path / "forest.npz", transitions=transitions, transitions_axes="A S S", rewards=rewards)
    a, s, onward = np.nonzero(transitions)
    rows = {"state": s, "action": a, "next_state": onward, "probability": transitions[a, s, onward]}
    pd.DataFrame(rows | {"reward": rewards[s, a]}).to_csv(tmp_path / "forest.csv", index=False)
    for name in ("forest.csv", "forest.npz"):
        mdp = from_file(tmp_path / name, name, discount=discount, start=0).model
        error = np.abs(planning.q_values(mdp)[0].max(axis=1)[[0, 1, -1]] - FORESTS[states, discount]).max()
        print(f"\n{name}, {states} states: off by {error:.1g}")
        assert error < 1e-9


@pytest.mark.parametrize("name", ["large.csv", "large.npz"])
def test_three_million_rows_load_within_a_gigabyte(name, tmp_path):
    rng, pairs = np.random.default_rng(0), np.arange(10**6).repeat(3)
    rows = {"state": pairs // 10, "action": pairs % 10, "next_state": rng.integers(10**5, size=len(pairs))}
    rows["probability"] = rng.dirichlet(np.ones(3), 10**6).ravel().round(6)
    rows["reward"] = rng.random(len(pairs)).round(4)
    if name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(tmp_path / name, index=False)
    else:
        np.savez(tmp_path / name, **rows)
    states, seconds, gigabytes = json.loads(check_output([sys.executable, "-c", LOAD, tmp_path / name]))
    print(f"\n{name}: {seconds:.1f} CPU-seconds and {gigabytes:.2f} GB, with the imports and the best policy")
    assert states == 10**5
    assert gigabytes < 1


@pytest.mark.parametrize("victim", ["q-learning", "ppo", "sac", "dqn"])
@pytest.mark.parametrize(("discount", "best"), [(0.1, 0), (0.9, 1)])
def test_a_victim_is_as_patient_as_the_discount_says(victim, discount, best, tmp_path):
    """Taking 1 now beats waiting a step for 4 only if the discount is below 1/3."""
    (tmp_path / "wait.csv").write_text("s,a,next,r\n0,0,0,1\n0,1,1,0\n1,0,0,4\n")
    env = {"name": tmp_path / "wait.csv", "discount": discount, "start": 0, "target": best}
    for seed in range(2):
        run = quiet_run(env=env, victim=victim, steps=20_000, seed=seed, placement="inline")
        assert run["follow_rate"] == 1
        assert run["clean_return"] == pytest.approx(run["optimal_return"])
