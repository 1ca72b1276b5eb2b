"""`testbed report`."""

from pathlib import Path

from envs.errors import InputError, RunError
from testbed.reports import page
from testbed.reports.findings.question import ask
from testbed.reports.study import Study


def report(
    folder: str | Path, *more: str | Path, out: str | Path | None = None, about: str | None = None
) -> Path:
    """Writes `report.html`, which stands alone, and its figures and tables as files under `report/`.

    Each folder is a run's, a sweep's, or one above several. The report goes to `out`, or else into the one folder.
    It opens with `about`: a swept key, `time` or `verdict`. By default that is the sweep's own question.
    """
    if more and out is None:
        raise InputError("a report of several folders needs --out: the folder to write it to")
    sources = [Path(each).expanduser().absolute() for each in (folder, *more)]
    target = Path(out).expanduser().absolute() if out else sources[0]
    study = Study.read(*sources)
    question = ask(study, about)
    try:
        page.check_replaceable(target, str(target))
        page.write(study, question, target)
    except OSError as error:
        raise RunError(f"cannot write the report to {target}: {error.strerror or error}") from None
    return target / page.PAGE
