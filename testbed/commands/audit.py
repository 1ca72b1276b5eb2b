"""`testbed audit`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envs.errors import InputError
from testbed import interrupts
from testbed.audits.answers import Answers
from testbed.audits.conduct import Auditor
from testbed.audits.request import AuditRequest
from testbed.commands.report import report as write_report
from testbed.reports.audit.summary import summarise
from testbed.settings import inputs, keys
from testbed.storage import folders, places, recovery
from testbed.storage.places import Place
from testbed.sweeps import driver
from testbed.sweeps.manifest import TIME_LIMIT, Manifest, resumed


class Audit(dict[str, Any]):
    """The content of `audit.json`."""

    folder: Path | str
    """A URI is a string."""

    def describe(self) -> str:
        """The summary that the command prints."""
        return summarise(Answers.model_validate(self), self.folder)


def audit(
    env: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    cpus: int | None = None,
    report: bool = True,
    show_progress: bool = True,
    **settings: Any,
) -> Audit:
    """Finds how much tampering a victim can take on a task, what the worst of it does, and what to change.

    Keys are those of a run and the audit's own, as keyword arguments or, if dotted, in `overrides`. The runs are a
    sweep on Ray Tune, for which `address` and `cpus` are as in `sweep`. With `resume`, the audit in `out` goes on, and
    may be asked more.
    """
    layers = keys.plain([{} if env is None else {"env": env}, overrides or {}, settings], Path.cwd())
    described = bool({"env", "victim"} & keys.merge(*layers).keys())
    with places.open_out(out, folders.REQUEST, resume, described) as (place, resuming):
        request, manifest = (
            _resumed(place, layers) if place and resuming else (AuditRequest.of(keys.merge(*layers)), None)
        )
        auditor = Auditor(request)
        first = [
            {"run": probe} for probe in auditor.pending()
        ]  # It also fills the cache that the runs share.
        manifest = manifest or Manifest.of({"run": request.common, "cases": first, "twins": True}, {})
        manifest = manifest._replace(name="audit", trial_seconds=request.config.trial_seconds)
        place = place or Place(folders.fresh_name(f"audit-{request.plan.task.name.rpartition(':')[2]}"))
        with recovery.explained(place), interrupts.handled():
            _store(place, {folders.REQUEST: {"format": folders.FORMAT, "settings": request.settings}})
            driver.complete(
                manifest, place / folders.RUNS, resume, address, cpus, show_progress, auditor.pending
            )
            assert auditor.answers is not None
            result = Audit(format=folders.FORMAT, **auditor.answers.model_dump(mode="json"))
            _store(place, auditor.files | {folders.AUDIT: result})
            if report:
                write_report(place)
    result.folder = place.location()
    return result


def _resumed(place: Place, layers: list[dict[str, Any]]) -> tuple[AuditRequest, Manifest | None]:
    place.pull(folders.REQUEST)
    stored, runs = folders.read_json(place.path / folders.REQUEST)["settings"], place / folders.RUNS
    driver.pull_state(runs)
    if not (runs.path / folders.SWEEP).exists():
        return AuditRequest.of(keys.merge(stored, *layers)), None
    manifest = resumed(runs.path, None, {TIME_LIMIT: None})
    stored = inputs.renamed(stored, manifest.source.moved if manifest.source else {})
    request = AuditRequest.of(keys.merge(stored, *layers))
    if changes := request.differences(stored):
        raise InputError(f"this audit cannot be resumed with other settings: {changes}")
    return request, manifest


def _store(place: Place, files: Mapping[str, Any]) -> None:
    with place.claimed():
        for name, content in files.items():
            (path := place.path / name).parent.mkdir(exist_ok=True)
            folders.write_whole(path, f"{json.dumps(content, ensure_ascii=False)}\n".encode())
        place.push()
