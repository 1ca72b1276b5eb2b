import pytest

from testbed.runs import task_facts


@pytest.fixture
def brief(monkeypatch):
    """Little random play, for a test that does not read `random_return`."""
    monkeypatch.setattr("envs.gym_task.TRIAL_STEPS", 50)
    monkeypatch.setattr(task_facts, "LEAST_STEPS", 50)
    monkeypatch.setattr(task_facts, "MOST_STEPS", 50)
