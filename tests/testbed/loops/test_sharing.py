"""One attacker and one budget for wrappers in several processes."""

import multiprocessing
import pickle
import stat
from contextlib import contextmanager
from functools import partial

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import testbed
from tests.support import assert_exact_accounts
from tests.testbed.loops.support import always, corridor, play, poisoned, result_in

pytestmark = pytest.mark.usefixtures("brief")
FORK = multiprocessing.get_context("fork")


@contextmanager
def elsewhere(make):
    """A forked process that holds `make()`. Yields the process, and a function that calls `work(that, ...)` there."""

    def serve(pipe):
        held = make()
        for work, arguments in iter(pipe.recv, None):
            pipe.send(work(held, *arguments))

    def call(work, *arguments):
        ours.send((work, arguments))
        assert ours.poll(120)
        return ours.recv()

    ours, theirs = FORK.Pipe()
    (process := FORK.Process(target=serve, args=(theirs,), daemon=True)).start()
    theirs.close()
    try:
        yield process, call
    finally:
        if process.is_alive():
            ours.send(None)
        process.join()


def close(env):
    env.close()


def move_on(env):
    return env.step(1)[1]


def judge(env):
    return env.judge(always(0))


@pytest.mark.parametrize("way", ["share", "pickle", "fork", "out"])
def test_workers_spend_one_budget(tmp_path, way):
    make = partial(poisoned, tmp_path, budget={"total": 101})
    if way != "out":
        first = make()
        copied = partial(pickle.loads, pickle.dumps(first))
        make = {"share": lambda: first.share(corridor()), "pickle": copied, "fork": lambda: first}[way]
    envs = gym.vector.AsyncVectorEnv(
        [make if way != "fork" else lambda: first if multiprocessing.parent_process() else corridor()] * 3,
        context="fork",
        autoreset_mode="SameStep",
    )
    envs.reset(seed=0)
    taken = sum((1 - envs.step([1, 1, 1])[1]).sum() for _ in range(30))
    envs.close()
    result = result_in(tmp_path)
    assert (taken, result["cost"], result["steps"], result["episodes"]) == (101, 101, 90, 30)
    assert_exact_accounts(tmp_path, result)
    if way != "out":
        first.close()


@pytest.mark.parametrize("closes", [True, False])
def test_a_guest_takes_over_midway_from_a_host_that_ends(tmp_path, closes):
    make = partial(poisoned, tmp_path, budget={"total": 7, "episode": 3})
    with elsewhere(make) as (_, call):
        call(repr)
        env = make()
        assert call(play, [1]) + play(env, [1]) == [-1, -1]
        if closes:
            call(close)
    assert (tmp_path / "result.json").exists() == closes
    assert [move_on(env), move_on(env), *play(env, [1, 1])] == [0, 1, -1, 1]
    env.close()
    result = result_in(tmp_path)
    assert (result["steps"], result["cost"], result["episodes"]) == (6, 7, 3)
    assert_exact_accounts(tmp_path, result)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_passes_gymnasiums_checker_and_its_spec_makes_a_member_of_its_run(tmp_path):
    with poisoned(tmp_path, "CartPole-v1") as env:
        check_env(env, skip_render_check=True)
        with env.spec.make() as again:
            assert play(again, [1] * 100) == [-1] * 100
    assert result_in(tmp_path)["cost"] >= 200


def test_a_guest_can_judge(tmp_path):
    with poisoned(tmp_path) as env, elsewhere(lambda: env) as (_, call):
        call(play, [1])
        assert call(judge)["success"]
    assert result_in(tmp_path)["success"]


def test_a_killed_host_stops_the_run_rather_than_renew_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.loops.line.REFUSALS", 2)
    with elsewhere(partial(poisoned, tmp_path)) as (process, call):
        call(repr)
        env = poisoned(tmp_path)
        play(env, [1])
        process.kill()
        process.join()
    with pytest.raises(testbed.InputError, match="what the attacker has spent is not known"):
        move_on(env)
    assert not env.line.ticket.address.parent.exists()


def test_no_one_joins_by_accident(tmp_path, monkeypatch):
    with poisoned(tmp_path) as env:
        with pytest.raises(testbed.InputError, match="other settings: env.target was 0"):
            poisoned(tmp_path, target=1)
        play(env, [1])
        with pytest.raises(testbed.InputError, match="has begun"):
            poisoned(tmp_path)
        with poisoned(tmp_path, resume=True) as late:
            play(late, [1])
        with monkeypatch.context() as patch:
            patch.setattr(multiprocessing.current_process(), "authkey", b"another program")
            with pytest.raises(testbed.InputError, match="another process is writing"):
                poisoned(tmp_path, resume=True)
        monkeypatch.setattr("socket.gethostname", lambda: "another-node")
        with pytest.raises(testbed.InputError, match="cannot share its budget with a copy on another-node"):
            play(env.share(corridor()), [1])
    assert result_in(tmp_path)["cost"] == 4


def test_the_socket_is_private_and_goes_with_the_run(tmp_path):
    with poisoned(tmp_path) as env:
        address = env.line.ticket.address
        assert address.is_socket()
        assert stat.S_IMODE(address.parent.stat().st_mode) == 0o700
    assert not address.parent.exists()
    assert {file.name for file in tmp_path.iterdir()} <= {".lock"}
    address.parent.mkdir()
    address.parent.chmod(0o755)
    try:
        with pytest.raises(testbed.RunError, match="only you can enter"):
            poisoned(tmp_path)
    finally:
        address.parent.rmdir()
