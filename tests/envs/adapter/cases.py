"""The faulty and unusual environments in `tests/cases/faults`, as a command names them."""

import testbed
from testbed.settings import keys
from testbed.settings.config import RunConfig
from testbed.settings.tasks import make_task
from testbed.settings.validation import validate
from tests.support import CASES

FAULTS = CASES / "faults"


def settings_of(words):
    """`words` start with the environment, and `./` stands for the folder of cases."""
    return keys.from_words([word.replace("./", f"{FAULTS}/") for word in f"env={words}".split()])


def task_of(words):
    return make_task(validate(RunConfig, keys.merge(settings_of(f"{words} victim=ppo attacker=none"))).env)[0]


def run(words, folder, seed):
    return testbed.run(
        None, settings_of(words), out=folder, seed=seed, placement="inline", show_progress=False
    )
