"""`testbed report`."""

from contextlib import ExitStack
from pathlib import Path

from envs.errors import InputError, RunError
from testbed.audits.answers import Answers
from testbed.reports import page, reading
from testbed.reports.audit.page import of_audit
from testbed.reports.findings.question import ask
from testbed.reports.study import Study
from testbed.runs.behaviour.clips import CLIPS
from testbed.storage import folders, places
from testbed.storage.places import Place


def report(
    folder: str | Path | Place,
    *more: str | Path,
    out: str | Path | None = None,
    about: str | None = None,
    run_code: bool = False,
) -> Path | str:
    """Writes `report.html`, which stands alone, and its figures and tables as files under `report/`.

    Each folder is a run's, a sweep's, an audit's, or one above several, and may be a URI. The report goes to `out`,
    or else into the one folder. It opens with `about`: a swept key, `time` or `verdict`; by default the sweep's
    question. `run_code` lets it film clips even where that runs the user's environment, which the folder
    names.
    """
    if more and out is None:
        raise InputError("a report of several folders needs --out: the folder to write it to")
    with ExitStack() as stack:
        sources = [stack.enter_context(places.opened(each)) for each in dict.fromkeys((folder, *more))]
        target = sources[0] if out is None else stack.enter_context(places.opened(out))
        page.check_replaceable(target)
        content = _content(sources, about, run_code)
        target.pull(page.PAGE, f"{page.ASSETS}/*")
        try:
            page.write(content, target.path)
        except OSError as error:
            raise RunError(f"cannot write the report to {target}: {error.strerror or error}") from None
        target.push()
        return target.location(page.PAGE)


def _content(sources: list[Place], about: str | None, run_code: bool) -> page.Content:
    if len(sources) == 1 and about is None and sources[0].read(folders.AUDIT):
        return of_audit(Answers.model_validate(folders.read_json(sources[0].path / folders.AUDIT)))
    for source in sources:
        source.pull(*reading.RESULTS, folders.CURVES, folders.POLICIES, f"{CLIPS}/*")
    study = Study.read(*(source.path for source in sources))
    return page.of_study(study, ask(study, about), run_code)
