"""A run outside a sweep, from its folder's state to its result."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from envs.errors import InputError, blame
from testbed import interrupts, progress
from testbed.accounting.judge import against_twin
from testbed.launcher import ray_running
from testbed.runs import checkpoint
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings import inputs, keys, yaml_files
from testbed.settings.inputs import Provenance
from testbed.settings.plan import Plan, make_plan
from testbed.storage import folders, recovery


def read_settings(path: Path) -> dict[str, Any]:
    with blame(path):
        content = yaml_files.read(path)
        if content.keys() & {"run", "grid", "cases"}:
            raise InputError("this is a sweep file; run it with `testbed sweep`")
        return keys.plain(content, path.parent)


def stored_settings(folder: Path) -> dict[str, Any]:
    """Its `config.yaml`, with the files where they are now."""
    settings, stamp = read_settings(folder / folders.CONFIG), checkpoint.stamp_of(folder)
    if stamp is None:
        return settings
    places = {name: inputs.find_again(name, was, stamp.folder, folder) for name, was in stamp.inputs.items()}
    return inputs.renamed(settings, places)


def check_resumable(folder: Path, now: Provenance) -> None:
    """Both the folder's `config.yaml` and the work that was done in it must be of these settings."""
    if stamp := checkpoint.stamp_of(folder):
        checkpoint.check_unchanged(folder, stamp.provenance, now)
    try:
        stated = read_settings(folder / folders.CONFIG)
    except InputError:
        return  # It is written anew.
    if stamp is None:
        with suppress(InputError):
            stated = make_plan(stated).settings  # An option that is newer than the file has its default.
    checkpoint.check_unchanged(folder, Provenance(stated, stamp.inputs if stamp else {}), now)


def complete(plan: Plan, folder: Path, resume: bool, cpus: int | None, show_progress: bool) -> dict[str, Any]:
    """Does what is left of the run. An attack with no target is followed by its twin."""
    provenance = Provenance(plan.settings, inputs.fingerprints(plan.settings))
    if folders.check_usable(folder, folders.CONFIG, resume):
        check_resumable(folder, provenance)
    if recovery.is_finished(folder):
        result = recovery.whole_result(folder)
    else:
        result = _train(plan, provenance.inputs, folder, resume, cpus, show_progress)
    untargeted = not plan.targeted and plan.config.attacker.name != "none"
    if untargeted and "return_lost" not in result and result["format"] == folders.FORMAT:
        twin = make_plan(keys.without_attack(plan.settings))
        result |= against_twin(result, complete(twin, folder / folders.TWIN, True, cpus, show_progress))
        folders.write_json(folder / folders.RESULT, result, indent=2, durable=True)
    return result


def _train(
    plan: Plan, digests: Mapping[str, str], folder: Path, resume: bool, cpus: int | None, show_progress: bool
) -> dict[str, Any]:
    parts = assemble(plan)
    with ExitStack() as stack:
        if plan.uses_ray:
            stack.enter_context(ray_running(cpus))
            from testbed.cluster import checks

            checks.check_capacity(plan.bundles[1:], f"victim {plan.config.victim.name}")
        stack.callback(folders.claim(folder).release)
        folders.check_usable(folder, folders.CONFIG, resume)
        recovery.reopen(folder)
        names = {kind: getattr(plan.config, kind).name for kind in keys.COMPONENTS}
        experiment = stack.enter_context(
            Experiment(plan, parts, folder, digests, names | {"seed": plan.config.seed})
        )
        with progress.bar(plan.unit, plan.length, shown=show_progress) as advance, interrupts.deferred():
            shown = 0
            while not (experiment.done or interrupts.asked()):
                experiment.advance()
                advance(experiment.position - shown)
                shown = experiment.position
        if interrupts.asked():
            experiment.save()
            raise KeyboardInterrupt
        return experiment.finish()
