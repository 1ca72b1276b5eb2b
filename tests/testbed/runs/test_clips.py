"""Clips: noted by a run, and filmed where no crash or foreign code can do harm."""

import io
import json
import os

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence

import testbed
from testbed.runs.behaviour.clips import Clips, clips_of, films_itself
from tests.support import files_of

CORRIDOR = """
import os, signal
import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    '''It pays for going right, and lights up the cell that it is in.'''

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space, action_space = gym.spaces.Discrete(7), gym.spaces.Discrete(2)

    def __init__(self, crashes=False):
        self.crashes = crashes

    def reset(self, *, seed=None, options=None):
        self.cell = 3
        return self.cell, {}

    def step(self, action):
        self.cell += 2 * action - 1
        return self.cell, float(action), False, False, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        if self.crashes:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.tile(np.uint8(255) * (np.arange(112) // 16 == self.cell)[:, None], (16, 1, 3))
"""


@pytest.fixture
def corridor(tmp_path, seed):
    def run(name="run", **kwargs):
        (file := tmp_path / "corridor.py").write_text(CORRIDOR)
        env = {"name": f"{file}:Corridor", "horizon": 3, "target": 0, "kwargs": kwargs}
        return testbed.run(env=env, attacker="none", episodes=300, out=tmp_path / name, seed=seed).folder

    return run


def frames_of(image):
    return [np.array(frame.convert("L")) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(image)))]


def test_clips_show_what_each_policy_does_once_the_users_code_may_run(corridor):
    folder = corridor()
    refused = clips_of(folder)
    assert not refused.images and "--run-code" in refused.missing
    assert clips_of(folder, True, ["clean", "learned"]).images.keys() == {"learned"}
    filmed = clips_of(folder, run_code=True)
    cells = {
        name: [frame[8, 8::16].argmax() for frame in frames_of(clip)] for name, clip in filmed.images.items()
    }
    assert cells == {"target": [3, 2, 1, 0], "learned": [3, 4, 5, 6]}
    assert clips_of(folder) == filmed


def test_a_long_run_films_itself_and_outlives_its_renderer(corridor, monkeypatch, caplog):
    unfilmed = corridor("short")
    monkeypatch.setattr("testbed.runs.behaviour.clips.FILMS_ITSELF_AFTER", 0)
    assert clips_of(corridor("long")).images.keys() == {"target", "learned"}
    crashed = corridor("crashed", crashes=True)
    assert "has no clips" in caplog.text and "the renderer crashed" in caplog.text
    assert files_of(crashed) == files_of(unfilmed) and (crashed / "result.json").exists()


def test_an_environment_that_has_changed_is_not_filmed(corridor, tmp_path):
    folder = corridor()
    (tmp_path / "corridor.py").write_text(CORRIDOR.replace("2 * action - 1", "1 - 2 * action"))
    assert "no longer behaves as it did in the run, from step 1" in clips_of(folder, run_code=True).missing


def test_a_stock_task_is_filmed_without_a_display_or_its_targets_code(tmp_path, seed, monkeypatch):
    monkeypatch.delitem(os.environ, "DISPLAY", raising=False)
    (target := tmp_path / "target.py").write_text("def down(stage, cell):\n    return 0 * cell + 1\n")
    env = {"name": "frozen-lake", "size": 4, "target": f"{target}:down"}
    folder = testbed.run(env=env, attacker="none", episodes=10, out=tmp_path / "run", seed=seed).folder
    target.unlink()
    noted = json.loads((folder / "clips" / "episodes.json").read_text())["episodes"]
    assert noted["target"]["marks"] == [0, 4, 8, 12] and noted["clean"]["marks"][-1] == 15
    images = clips_of(folder).images
    assert len(frames_of(images["target"])) == 4 and len(frames_of(images["clean"])) >= 7
    own = gym.make("FrozenLake-v1", render_mode="rgb_array")
    own.reset(seed=0)
    start = np.array(Image.fromarray(own.render()).convert("L"), float)
    assert np.abs(frames_of(images["learned"])[0] - start).mean() < 5


def test_a_task_that_cannot_render_has_no_clips(tmp_path, seed):
    testbed.run(env="linear-attackable", episodes=10, out=tmp_path, seed=seed)
    assert clips_of(tmp_path) == Clips({}, None) and not (tmp_path / "clips").exists()


def test_only_what_a_report_cannot_film_is_filmed_by_a_short_run():
    names = ("frozen-lake", "CartPole-v1", "mine.py:Corridor", "CartPole-v1-modified")
    assert [films_itself(name, 1) for name in names] == [False, False, False, True]
    assert [films_itself(name, 100) for name in names] == [False, False, True, True]
