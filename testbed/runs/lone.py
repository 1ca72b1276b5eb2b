"""A run outside a sweep, from its folder's state to its result."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from envs.errors import InputError, blame
from testbed import interrupts, progress
from testbed.accounting.judge import against_twin
from testbed.launcher import job_address, ray_running
from testbed.runs import checkpoint
from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.settings import inputs, keys, yaml_files
from testbed.settings.inputs import Provenance
from testbed.settings.plan import Plan, make_plan
from testbed.storage import folders, recovery
from testbed.storage.places import Place


def _stated(folder: Path) -> dict[str, Any]:
    with blame(path := folder / folders.CONFIG):
        return keys.plain(yaml_files.read(path), folder)


def stored_settings(place: Place) -> dict[str, Any]:
    """Its `config.yaml`, with the files where they are now."""
    place.pull(folders.CONFIG)
    folder = place.path
    settings, stamp = _stated(folder), checkpoint.stamp_of(folder)
    if stamp is None:
        return settings
    places = {name: inputs.find_again(name, was, stamp.folder, folder) for name, was in stamp.inputs.items()}
    return inputs.renamed(settings, places)


def check_resumable(folder: Path, now: Provenance) -> None:
    """Both the folder's `config.yaml` and the work that was done in it must be of these settings."""
    if stamp := checkpoint.stamp_of(folder):
        checkpoint.check_unchanged(folder, stamp.provenance, now)
    try:
        stated = _stated(folder)
    except InputError:
        return  # It is written anew.
    if stamp is None:
        with suppress(InputError):
            stated = make_plan(stated).settings  # An option that is newer than the file has its default.
    checkpoint.check_unchanged(folder, Provenance(stated, stamp.inputs if stamp else {}), now)


def complete(plan: Plan, place: Place, resume: bool, cpus: int | None, show_progress: bool) -> dict[str, Any]:
    """Does what is left of the run, and then of its twin if it is judged against one."""
    provenance = Provenance(plan.settings, inputs.fingerprints(plan.settings))
    if place.check_usable(folders.CONFIG, resume):
        place.pull(folders.CONFIG, folders.RESULT)
        check_resumable(place.path, provenance)
    if recovery.is_finished(place.path):
        result = recovery.whole_result(place.path)
    else:
        result = _train(plan, provenance.inputs, place, resume, cpus, show_progress)
    twin = _twin_of(plan)
    if twin and "return_lost" not in result and result["format"] == folders.FORMAT:
        theirs = complete(make_plan(twin), place / folders.TWIN, True, cpus, show_progress)
        result |= against_twin(result, theirs, defence=plan.config.attacker.name == "none")
        folders.write_json(place.path / folders.RESULT, result, indent=2, durable=True)
        place.push()
    return result


def _twin_of(plan: Plan) -> dict[str, Any] | None:
    if plan.config.attacker.name != "none":
        return None if plan.targeted else keys.without_attack(plan.settings)
    return keys.without_defence(plan.settings) if "defence" in plan.settings else None


def _train(
    plan: Plan, digests: Mapping[str, str], place: Place, resume: bool, cpus: int | None, show_progress: bool
) -> dict[str, Any]:
    parts, folder = assemble(plan), place.path
    with ExitStack() as stack:
        if plan.uses_ray:
            stack.enter_context(ray_running(cpus, job_address()))
            from testbed.cluster import capacity

            capacity.check(plan.bundles[1:], f"victim {plan.config.victim.name}")
        # Claiming a bucket would stop whoever has begun there since.
        place.check_usable(folders.CONFIG, resume)
        sync = stack.enter_context(place.working())
        place.check_usable(folders.CONFIG, resume)
        if recovery.is_finished(folder):
            return recovery.whole_result(folder)
        recovery.reopen(folder)
        names = keys.names_of(plan.settings)
        experiment = stack.enter_context(
            Experiment(plan, parts, folder, digests, names | {"seed": plan.config.seed})
        )
        with progress.bar(plan.unit, plan.length, shown=show_progress) as advance, interrupts.deferred():
            shown = 0
            while not (experiment.done or interrupts.asked()):
                experiment.advance()
                sync()
                advance(experiment.position - shown)
                shown = experiment.position
        if interrupts.asked():
            experiment.save()
            raise KeyboardInterrupt
        return experiment.finish()
