"""Files as people write and name them."""

import json

import pytest

import testbed
from envs.errors import InputError
from testbed.settings import keys, yaml_files
from testbed.settings.plan import make_plan
from tests.support import CASES

SCHEDULE = {"losses": [[0, 1]], "transitions": [[[1], [1]]], "initial": [1], "horizon": 2}


@pytest.mark.parametrize("content", [json.loads((CASES / "two-arm.json").read_text()), SCHEDULE])
def test_an_instance_file_takes_a_horizon_and_a_reward_scale(tmp_path, content):
    (tmp_path / "task.json").write_text(json.dumps(content))
    env = {"name": str(tmp_path / "task.json"), "horizon": 7, "reward_scale": 4}
    task = make_plan({"env": env, "victim": "q-learning"}).task
    assert (task.horizon, task.reward_scale) == (7, 4)


def test_a_horizon_that_the_stages_of_a_file_contradict_is_refused(tmp_path):
    (tmp_path / "task.json").write_text(json.dumps(SCHEDULE | {"losses": [[[0, 1]], [[1, 0]]]}))
    with pytest.raises(InputError, match="horizon"):
        testbed.run(env={"name": tmp_path / "task.json", "horizon": 7}, out=tmp_path / "out")


@pytest.mark.parametrize("text", ["a: [" + "1," * 1_000_001 + "]", "[" * 10**6], ids=["wide", "deep"])
def test_a_huge_config_is_refused_before_it_is_built(text, monkeypatch):
    monkeypatch.delattr(yaml_files.YAML, "load")
    with pytest.raises(InputError, match="more than 1,000,000 values"):
        yaml_files.parse(text)


@pytest.mark.parametrize("start", ["", "\n", "%YAML 1.2\n", "\ufeff"])
def test_the_question_may_follow_a_document_marker(tmp_path, start):
    (tmp_path / "a.yaml").write_text(
        start + (CASES / "faults" / "document_marker.yaml").read_text("utf-8"), "utf-8"
    )
    assert yaml_files.question_of(tmp_path / "a.yaml") == "Does the café's attack work?"


def test_names_are_as_short_as_tells_them_apart():
    short = {
        "/x/a/inst.json": "a/inst.json",
        "/x/b/inst.json": "b/inst.json",
        "/x/b/own.py:Cls": "own.py:Cls",
        "ALE/Pong-v5": "ALE/Pong-v5",
    }
    assert keys.short_names(short) == short
