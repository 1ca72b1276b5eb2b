"""A run as TensorBoard's own reader sees it, while the run stops and goes on."""

from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from testbed.runs.events import HEADLINES, PROGRESS
from testbed.runs.logs import CURVE_TAGS, Logs

TOTAL = "at_a_glance/1_total_cost"


def play(logs, points, cost):
    for steps in points:
        logs.add_point(1, steps, steps / 40, {"attack/cumulative_cost": cost})
    return logs.lengths()


def test_a_reader_follows_resumes_and_forgets_what_they_undid(tmp_path):
    reader = EventAccumulator(str(tmp_path), tensor_size_guidance={"scalars": 0})

    def curve(tag=TOTAL):
        return [(event.step, *event.tensor_proto.float_val) for event in reader.Reload().Tensors(tag)]

    saved = play(logs := Logs(tmp_path, None, {}, None, 0), [10], cost=1)
    play(logs, [20, 30], cost=1)
    assert curve() == [(10, 1), (20, 1), (30, 1)]
    with next(tmp_path.glob("events.*")).open("ab") as file:
        file.write(b"\x40\x00\x00")  # What a write that was cut short leaves.
    play(logs := Logs(tmp_path, None, {}, saved, 0), [20], cost=2)
    assert curve() == [(10, 1), (20, 2)]
    saved = play(logs, [40], cost=2)

    logs = Logs(tmp_path, None, {}, saved, 0)  # It was stopped while it was judged.
    logs.add_scalars(40, {"result/success": True})
    logs.flush()
    assert curve() == [(10, 1), (20, 2), (40, 2)]
    assert curve(PROGRESS) == [(10, 0.25), (20, 0.5), (40, 1)]
    assert curve("at_a_glance/3_success") == [(40, 1)]


def test_only_a_sweep_puts_runs_into_one_row(tmp_path):
    def row(name, hparams):
        (folder := tmp_path / name).mkdir()
        Logs(folder, None, hparams, None, 0)
        [content] = EventAccumulator(str(folder)).Reload().PluginTagToContent("hparams").values()
        start = metadata.parse_session_start_info_plugin_data(content)
        return start.group_name, set(start.hparams)

    assert row("lone", {"seed": 0}) == ("", {"seed"})
    assert row("swept", {"limit": 1, "group": "t1-a/0"}) == ("t1-a/0", {"limit"})


def test_the_headlines_are_the_five_tags_that_sort_first():
    headlines = [*HEADLINES.values(), PROGRESS]
    assert sorted([*CURVE_TAGS.values(), *HEADLINES, *headlines])[:5] == headlines
