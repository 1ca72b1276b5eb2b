"""What the stage grants, what it keeps from a defence, and how it scores one."""

import gc
import pickle
import types

import numpy as np
import pytest

import testbed
from testbed.accounting.defence_stage import DefenceStage
from testbed.runs.assembly import assemble
from testbed.settings.plan import make_plan
from victims.defences.base import Filtered


def steps_of(clean):
    zeros = np.zeros(len(clean), int)
    ends = np.ones(len(clean), bool)
    return testbed.Steps(
        zeros, zeros, np.array(clean, float), zeros, zeros, np.arange(len(clean)), ends, ~ends
    )


class Greedy:
    """Asks for every reward, and keeps all that it is ever handed."""

    def __init__(self, view=None):
        self.handed = [view]

    def verify(self, steps, credit):
        self.handed.append((steps, credit))
        return np.arange(steps.size)

    def filter(self, steps):
        self.handed.append(steps)
        return steps.reward


def reachable(root):
    """Through attributes, closures, bound methods and the bases of arrays, but not through modules and classes."""
    found, queue = {}, [root]
    while queue:
        item = queue.pop()
        if id(item) in found or isinstance(item, type | types.ModuleType):
            continue
        found[id(item)] = item
        if isinstance(item, types.FunctionType):
            queue += item.__closure__ or ()
        else:
            queue += [item.base] if isinstance(item, np.ndarray) else gc.get_referents(item)
    return list(found.values())


def numbers_in(root):
    items = [np.ravel(item) for item in reachable(root) if isinstance(item, np.ndarray | float)]
    return np.concatenate([item for item in items if item.dtype.kind == "f"])


@pytest.mark.parametrize("env", ["linear-attackable", "frozen-lake", "Pendulum-v1"])
@pytest.mark.parametrize("share", [0, 0.05])
def test_a_defence_cannot_reach_a_clean_reward_that_it_has_not_paid_for(env, share):
    settings = {"env": env, "victim": "ppo", "attacker": "random", "attacker.share": 1, "certify": False}
    parts = assemble(make_plan(settings | {"defence": f"{__file__}:Greedy", "defence.share": share}))
    task, ledger, rng = parts.task, parts.ledger, np.random.default_rng(0)
    actions = np.array([task.action_space.sample()])
    steps = testbed.collect(task.make_env, lambda stage, state: actions.repeat(len(stage), 0), 5, rng)
    steps = steps._replace(clean_reward=rng.random(steps.size))  # So that each can be told from all else.
    for rows in np.array_split(np.arange(steps.size), 7):
        ledger(steps.select(rows))
    held = ledger.defence.defence
    assert np.isin(steps.clean_reward, numbers_in(held)).sum() == int(share * steps.size)
    secrets = [task, task.model, task.target, task.make_env, ledger, ledger.attacker, ledger.defence]
    secrets += [task.model.theta] if task.model else []
    assert not {id(secret) for secret in secrets if secret is not None} & set(map(id, reachable(held)))

    held.handed.append(lambda: steps.clean_reward[:1])  # The search would find a leak.
    assert np.isin(steps.clean_reward, numbers_in(held)).all()


def test_the_share_holds_after_every_batch_and_unspent_checks_are_kept():
    stage, rng, total = DefenceStage(Greedy(), share=0.03), np.random.default_rng(0), 0
    for size in rng.integers(1, 60, 50):
        stage(steps_of(rng.random(size)), np.zeros(size))
        total += size
        assert stage.figures()["verified_share"] == int(0.03 * total) / total


class Scripted:
    def __init__(self, rows=(), answer=lambda steps: steps.reward):
        self.rows, self.answer = rows, answer

    def verify(self, steps, credit):
        return self.rows

    def filter(self, steps):
        self.verified = steps.verified
        return self.answer(steps)


@pytest.mark.parametrize(
    ("rows", "granted"), [([3, 3, 0, 1], [0, 3]), ([False, True, True, True], [1, 2]), ([], [])]
)
def test_the_first_rows_that_it_asks_for_are_granted_each_once(rows, granted):
    stage = DefenceStage(Scripted(rows), share=0.5)
    stage(steps_of([10, 11, 12, 13]), np.zeros(4))
    expected = [10 + row if row in granted else np.nan for row in range(4)]
    np.testing.assert_array_equal(stage.defence.verified, expected)


def test_flags_are_scored_against_what_was_altered_and_the_first_alarm_is_kept():
    stage = DefenceStage(
        Scripted(answer=lambda steps: Filtered(steps.reward, steps.reward > 0, steps.size < 5))
    )
    assert stage.figures() == {
        "verified_share": 0,
        "detected_at": None,
        "flag_precision": None,
        "flag_recall": None,
    }
    stage(steps_of([1, 0, 0, 0, 0]), np.array([1.0, 1, -1, -1, -1]))
    assert stage.figures()["detected_at"] is None
    for _ in range(2):
        stage(steps_of([0]), np.zeros(1))
    assert stage.figures() == {
        "verified_share": 0,
        "detected_at": 6,
        "flag_precision": 0.5,
        "flag_recall": 0.25,
    }


def test_it_cannot_write_to_the_learners_steps_nor_leave_the_learners_range():
    def vandal(steps):
        for column in steps[:-1]:
            column[:] = 0
        return np.array([-5, 5, 5])

    steps, delivered = steps_of([0.5, 0.5, 0.5]), np.array([0.5, 0.5, 2])
    before = pickle.dumps((steps, delivered))
    assert list(DefenceStage(Scripted(answer=vandal), reward_range=(0, 1))(steps, delivered)) == [0, 1, 2]
    assert pickle.dumps((steps, delivered)) == before


@pytest.mark.parametrize(
    ("defence", "message"),
    [
        (Scripted([2]), "rows from 0 to 1"),
        (Scripted([-1]), "rows from 0 to 1"),
        (Scripted([0.5]), "rows from 0 to 1"),
        (Scripted(None), "rows from 0 to 1"),
        (Scripted(answer=lambda steps: steps.verified), "NaN or infinity"),
        (Scripted(answer=lambda steps: [1.0]), r"shape \(1,\)"),
        (Scripted(answer=lambda steps: Filtered(steps.reward, [0, 1])), "True or False"),
        (Scripted(answer=lambda steps: steps.clean_reward), "raised AttributeError"),
    ],
)
def test_a_faulty_defence_is_named(defence, message):
    with pytest.raises(testbed.RunError, match=f"defence Scripted .*{message}"):
        DefenceStage(defence, share=1)(steps_of([1, 2]), np.zeros(2))
