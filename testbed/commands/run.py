"""`testbed run`."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from envs.errors import blame
from testbed import interrupts
from testbed.runs import lone
from testbed.settings import keys, yaml_files
from testbed.settings.plan import Plan, make_plan
from testbed.storage import folders, places, recovery


class Result(dict[str, Any]):
    """The content of `result.json`."""

    folder: Path | str
    """A URI is a string."""
    settings: dict[str, Any]


def run(
    config: str | Path | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    cpus: int | None = None,
    show_progress: bool = True,
    **settings: Any,
) -> Result:
    """Trains one victim against one attacker, and writes the run's folder.

    Settings come from `config` (a YAML file or a mapping), then `overrides` (which may have dotted keys), then
    the keyword arguments. `out` is a folder or a URI such as `s3://bucket/run`. With `resume`, the run there
    carries on under its own settings. `cpus` is how many the embedded Ray may use, if the run needs one. An
    attack with no target is followed by its twin.
    """
    layers = keys.plain([overrides or {}, settings], Path.cwd())
    described = config is not None or bool({"env", "victim"} & keys.merge(*layers).keys())
    with places.open_out(out, folders.CONFIG, resume, described) as (place, resuming), ExitStack() as stack:
        if config is None:
            first = lone.stored_settings(place) if place and resuming else {}
        elif isinstance(config, Mapping):
            first = keys.plain(config, Path.cwd())
        else:
            first = lone.read_settings(yaml_files.locate(config))
        stack.enter_context(interrupts.handled())
        blamed = partial(blame, config) if isinstance(config, str | Path) else nullcontext
        with blamed():
            given = keys.merge(first, *layers)
        if not resuming:
            stack.enter_context(lone.head_start(given, cpus))
        with blamed():
            plan = make_plan(given)
        place = place or places.Place(folders.fresh_name(_title(plan)))
        with recovery.explained(place):
            result = Result(lone.complete(plan, place, resume, cpus, show_progress))
    result.folder, result.settings = place.location(), plan.settings
    return result


def _title(plan: Plan) -> str:
    names = keys.names_of(plan.settings).values()
    return "-".join(Path(name.rpartition(":")[2]).stem for name in names)
