"""Settings that an earlier release wrote still mean the same."""

import pytest

from testbed.settings import keys, yaml_files
from testbed.settings.plan import make_plan


@pytest.mark.parametrize("attacker", ["online", "two-stage"])
@pytest.mark.parametrize("caution", [2.0, 0.25])
def test_the_caution_of_format_1_opens_as_confidence(attacker, caution, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(f"env: pendulum\nvictim: ppo\nattacker: {{name: {attacker}, caution: {caution}}}")
    options = make_plan(keys.merge(yaml_files.read(file))).config.attacker.options
    assert options["confidence"] == caution
    assert "caution" not in options


@pytest.mark.parametrize("options", ["method: surrogate", "method: null, probes: 600"])
def test_a_continuous_tasks_choice_of_margin_is_passed_over(options, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(f"env: {{name: pendulum, {options}}}\nvictim: ppo")
    assert "method" not in make_plan(keys.merge(yaml_files.read(file))).config.env.options
