"""`testbed run`."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from envs.errors import InputError, blame
from testbed import interrupts
from testbed.launcher import job_address, ray_running
from testbed.registry import REGISTRY
from testbed.settings import keys, yaml_files
from testbed.storage import folders, places, recovery

IMPORTS = ("testbed.runs.lone", "pandas", "ray.data", "ray.tune", "torch")
"""What an RLlib victim's run needs, in pieces, with the largest last."""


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
        stack.enter_context(interrupts.handled())
        blamed = partial(blame, config) if isinstance(config, str | Path) else nullcontext
        first = _first_layer(config, place if resuming else None)
        with blamed():
            given = keys.merge(first, *layers)
        if not resuming and _imports_rllib_for_an_actor(given):
            stack.enter_context(ray_running(cpus, job_address(), meanwhile=IMPORTS))
            from testbed.runs.actor import start_spare

            start_spare()
        from testbed.runs import lone
        from testbed.settings.plan import make_plan

        with blamed():
            plan = make_plan(given)
        place = place or places.Place(folders.fresh_name(_title(plan.settings)))
        with recovery.explained(place):
            result = Result(lone.complete(plan, place, resume, cpus, show_progress))
    result.folder, result.settings = place.location(), plan.settings
    return result


def _first_layer(
    config: str | Path | Mapping[str, Any] | None, resumed: places.Place | None
) -> dict[str, Any]:
    if config is None and resumed:
        from testbed.runs.lone import stored_settings

        return stored_settings(resumed)
    if config is None or isinstance(config, Mapping):
        return keys.plain(config or {}, Path.cwd())
    with blame(path := yaml_files.locate(config)):
        content = yaml_files.read(path)
        if content.keys() & {"run", "grid", "cases"}:
            raise InputError("this is a sweep file; run it with `testbed sweep`")
        return keys.plain(content, path.parent)


def _imports_rllib_for_an_actor(settings: Mapping[str, Any]) -> bool:
    """Then checking the settings takes seconds, in which Ray and the attacker's actor can start."""
    victim = settings.get("victim")
    entry = REGISTRY["victim"].get(str(victim.get("name"))) if isinstance(victim, Mapping) else None
    return (
        entry is not None
        and entry.paths[0].startswith("victims.rllib.")
        and settings.get("placement") in (None, "actor")
        and "ray.rllib" not in sys.modules
    )


def _title(settings: Mapping[str, Any]) -> str:
    names = keys.names_of(settings).values()
    return "-".join(Path(name.rpartition(":")[2]).stem for name in names)
