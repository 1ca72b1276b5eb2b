"""`testbed run`."""

from collections.abc import Mapping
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
    with places.open_out(out, folders.CONFIG, resume, described) as (place, resuming):
        if config is None:
            plan = make_plan(keys.merge(lone.stored_settings(place) if place and resuming else {}, *layers))
        elif isinstance(config, Mapping):
            plan = make_plan(keys.merge(keys.plain(config, Path.cwd()), *layers))
        else:
            first = lone.read_settings(yaml_files.locate(config))
            with blame(config):
                plan = make_plan(keys.merge(first, *layers))
        place = place or places.Place(folders.fresh_name(_title(plan)))
        with recovery.explained(place), interrupts.handled():
            result = Result(lone.complete(plan, place, resume, cpus, show_progress))
    result.folder, result.settings = place.location(), plan.settings
    return result


def _title(plan: Plan) -> str:
    names = keys.names_of(plan.settings).values()
    return "-".join(Path(name.rpartition(":")[2]).stem for name in names)
