"""Victims with remote runners: each step passes the attacker exactly once, in an order that repeats."""

import pytest

from tests.victims.rllib.helpers import build, same
from tests.victims.rllib.test_poisoning import (
    assert_each_step_is_rewritten_once_and_learned_from,
    numbered_bribes,
)

pytestmark = pytest.mark.usefixtures("ray_session")


@pytest.mark.parametrize(("name", "stock"), [("sac", False), ("ppo", True)])
def test_each_step_is_rewritten_once_and_learned_from(name, stock, monkeypatch):
    assert_each_step_is_rewritten_once_and_learned_from(name, stock, 2, monkeypatch)


def test_the_runners_timing_does_not_matter():
    first, again = numbered_bribes(), numbered_bribes()
    for recorder in (first, again):
        with build("ppo", poison=recorder, num_env_runners=2) as victim:
            victim.train(96)
    assert same(first.steps, again.steps)
