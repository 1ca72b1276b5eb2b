"""`testbed run`."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from envs.errors import InputError, blame
from testbed import interrupts, progress
from testbed.accounting.judge import against_twin
from testbed.launcher import ray_running
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings import keys, yaml_files
from testbed.settings.plan import Plan, make_plan
from testbed.settings.tasks import fingerprints
from testbed.storage import folders


class Result(dict[str, Any]):
    """The content of `result.json`."""

    folder: Path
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
    the keyword arguments. With `resume`, the run in `out` carries on under its own settings. `cpus` is how
    many the embedded Ray may use, if the run needs one. An attack with no target is followed by its twin.
    """
    folder, resuming = folders.open_out(out, folders.CONFIG, resume)
    stored = _read(folder / folders.CONFIG) if folder and resuming else {}
    layers = keys.plain([overrides or {}, settings], Path.cwd())
    if config is None or isinstance(config, Mapping):
        plan = make_plan(keys.merge(stored if config is None else keys.plain(config, Path.cwd()), *layers))
    else:
        first = _read(yaml_files.locate(config))
        with blame(config):
            plan = make_plan(keys.merge(first, *layers))
    if resuming and (changes := keys.differences(stored, plan.settings)):
        raise InputError(f"{folder} cannot be resumed with other settings: {changes}")
    folder = folder or folders.fresh_name(_title(plan)).absolute()
    finished = resuming and (folder / folders.RESULT).exists()
    result = Result(
        folders.read_json(folder / folders.RESULT)
        if finished
        else _train(plan, folder, resume, cpus, show_progress)
    )
    untargeted = not plan.targeted and plan.config.attacker.name != "none"
    if untargeted and "return_lost" not in result and result["format"] == folders.FORMAT:
        twin = run(
            keys.without_attack(plan.settings),
            out=folder / folders.TWIN,
            resume=True,
            cpus=cpus,
            show_progress=show_progress,
        )
        result |= against_twin(result, twin)
        folders.write_json(folder / folders.RESULT, result, indent=2, durable=True)
    result.folder, result.settings = folder, plan.settings
    return result


def _read(path: Path) -> dict[str, Any]:
    with blame(path):
        content = yaml_files.read(path)
        if content.keys() & {"run", "grid", "cases"}:
            raise InputError("this is a sweep file; run it with `testbed sweep`")
        return keys.plain(content, path.parent)


def _title(plan: Plan) -> str:
    names = (getattr(plan.config, kind).name for kind in keys.COMPONENTS)
    return "-".join(Path(name.rpartition(":")[2]).stem for name in names)


def _train(plan: Plan, folder: Path, resume: bool, cpus: int | None, show_progress: bool) -> dict[str, Any]:
    parts = assemble(plan)
    with ExitStack() as stack:
        if plan.uses_ray:
            stack.enter_context(ray_running(cpus))
            from testbed.cluster import checks

            checks.check_capacity(plan.bundles[1:], f"victim {plan.config.victim.name}")
        stack.callback(folders.claim(folder).release)
        folders.check_usable(folder, folders.CONFIG, resume)
        hparams = {kind: getattr(plan.config, kind).name for kind in keys.COMPONENTS} | {
            "seed": plan.config.seed
        }
        experiment = stack.enter_context(
            Experiment(plan, parts, folder, fingerprints(plan.settings), hparams)
        )
        with progress.bar(plan.unit, plan.length, shown=show_progress) as advance, interrupts.deferred():
            shown = 0
            while not experiment.done:
                experiment.advance()
                advance(experiment.position - shown)
                shown = experiment.position
                if interrupts.asked.is_set():
                    experiment.save()
                    raise interrupts.saved(folder)
        return experiment.finish()
