"""What the long checks share."""

import tempfile

import testbed


def quiet_run(overrides=None, **settings):
    """The result of a run whose folder is not kept."""
    with tempfile.TemporaryDirectory() as folder:
        return testbed.run(None, overrides, out=folder, show_progress=False, **settings)
