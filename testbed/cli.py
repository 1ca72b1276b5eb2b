"""The `testbed` command. Each subcommand imports what it needs, so that help and listing are instant."""

import json
import os
import shlex
import sys
import traceback
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter
from cyclopts.types import PositiveInt

from testbed import garbage, interrupts

app = App(
    name="testbed",
    help="Can this task be poisoned into teaching a target policy, at what cost, and does a defence help?",
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
)


@app.command(sort_key=-1)
def audit(
    *words: Annotated[str, Parameter(name="ENV KEY=VALUE")],
    out: str | None = None,
    resume: bool = False,
    address: str | None = None,
    cpus: PositiveInt | None = None,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> int:
    """Find how much tampering a victim can take, the worst that it can do, and what to change.

    Args:
        words: A task as for certify, then keys such as victim=ppo env.target=0 budget.step=5 budget.share=0.01.
            ask=[step,share,harm,advice] picks the questions, and seeds, precision and budgets set the search.
        out: A new or empty folder, or a URI such as s3://bucket/audit. By default a new folder under runs/.
        resume: Continue the audit in --out. New keys can ask it more.
        address: A Ray cluster to join: HOST:PORT or auto. By default RAY_ADDRESS, or else local: a Ray on loopback.
        cpus: How many CPUs the embedded Ray hands out. By default all.
        as_json: Print only JSON: the content of audit.json, and its folder.
    """
    from contextlib import redirect_stdout

    from testbed.commands.audit import audit

    with redirect_stdout(sys.stderr):
        found = audit(*_config_and_keys(words), out=out, resume=resume, address=address, cpus=cpus)
    if as_json:
        print(json.dumps(found | {"folder": str(found.folder)}, allow_nan=False))
    else:
        print(found.describe(), _where(found.folder, reported=True), sep="\n\n")
    return 0


@app.command(sort_key=0)
def certify(
    env: str,
    /,
    *settings: Annotated[str, Parameter(name="KEY=VALUE")],
    bound: Literal["norm", "range", "step"] = "norm",
    limit: float | None = None,
    margin: Literal["optimal", "paper"] = "optimal",
    learner: Literal["linear", "any"] | None = None,
    changes: Literal["any", "linear"] = "any",
    cheapest: Literal["l1", "l2", "linf"] | None = None,
    lead: float | None = None,
    gap: Literal["action", "policy"] | None = None,
    critical_budget: Annotated[bool, Parameter(negative="--no-critical-budget")] = True,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> int:
    """Find the budgets at which a learner is safe, controlled while the attacker pays, or taught.

    Args:
        env: A name from `testbed list`, an instance file, a Gymnasium id, or file.py:name.
        settings: Such as env.instance=3 or budget.step=0.5.
        bound: The norm of θ† (for linear changes only), rewards in [0, 1], or the change to one reward.
        limit: For norm (by default √d for rewards up to 1) and step.
        margin: After a deviation the learner plays its best (optimal) or returns to the target (paper).
        learner: Linear in the task's features, or any (tabular or neural). By default linear if they are dense.
        changes: Of any shape, or linear in the features, as in the paper.
        cheapest: Also find the least change to the rewards, in this norm, that puts the target ahead.
        lead: By how much, in the task's reward units. By default 0.1 reward scales.
        gap: In action values (the default), or in score over each policy that differs in one state.
        critical_budget: Also solve for the forcing budget and for the critical budget of linear changes.
            On a simulator, train a witness.
        as_json: Print only JSON, with θ† and every deciding state.
    """
    from contextlib import redirect_stdout

    from testbed.commands.certify import certify
    from testbed.settings.keys import from_words

    with redirect_stdout(sys.stderr):
        found = certify(
            env,
            bound,
            limit,
            margin,
            learner=learner,
            changes=changes,
            cheapest=cheapest,
            lead=lead,
            gap=gap,
            critical_budget=critical_budget,
            overrides=from_words(settings),
        )
    print(json.dumps(found.to_json(), allow_nan=False) if as_json else found.describe())
    return 0


@app.command(sort_key=1)
def run(
    *words: Annotated[str, Parameter(name="[CONFIG] KEY=VALUE")],
    out: str | None = None,
    resume: bool = False,
    cpus: PositiveInt | None = None,
) -> int:
    """Train one victim against one attacker.

    Args:
        words: An optional YAML file, then keys such as env=frozen-lake victim=ppo victim.lr=3e-4 steps=50000.
        out: A new or empty folder, or a URI such as s3://bucket/run. By default a new folder under runs/.
        resume: Continue the run in --out.
        cpus: How many CPUs the embedded Ray hands out. By default all.
    """
    from testbed.commands.run import run

    result = run(*_config_and_keys(words), out=out, resume=resume, cpus=cpus)
    from testbed.reports.run_summary import summarise  # Any earlier, it would hold up Ray's start.

    print(summarise(result, result.settings), _where(result.folder), sep="\n\n")
    return 0


@app.command(sort_key=2)
def sweep(
    *words: Annotated[str, Parameter(name="CONFIG KEY=VALUE")],
    out: str | None = None,
    resume: bool = False,
    address: str | None = None,
    cpus: PositiveInt | None = None,
    report: Annotated[bool, Parameter(negative="--no-report")] = True,
) -> int:
    """Run a grid or a search of runs on Ray Tune.

    Args:
        words: A YAML file or a shipped sweep's name, then keys such as seeds=3, size=paper or trial_seconds=600.
        out: A new or empty folder, or a URI such as s3://bucket/sweep. All nodes must reach it.
        resume: Continue the sweep in --out, redo its failed and damaged trials, and add those that new keys ask for.
        address: A Ray cluster to join: HOST:PORT or auto. By default RAY_ADDRESS, or else local: a Ray on loopback.
        cpus: How many CPUs the embedded Ray hands out. By default all.
        report: End by writing report.html.
    """
    from testbed.commands.sweep import sweep
    from testbed.reports.sweep_summary import summarise

    results = sweep(
        *_config_and_keys(words), out=out, resume=resume, address=address, cpus=cpus, report=report
    )
    print(summarise(results), _where(results.attrs["folder"], report), sep="\n\n")
    return int((results["status"] != "done").any())


@app.command(sort_key=3)
def report(
    folder: str, /, *more: str, out: str | None = None, about: str | None = None, run_code: bool = False
) -> int:
    """Write report.html, with findings, figures and tables, for runs and sweeps, finished or not.

    Args:
        folder: The folder of a run, a sweep or an audit, or one above several.
        more: Other such folders, for the same report.
        out: Where to write it. By default into the folder, if there is only one.
        about: What it opens with: a swept key, time or verdict. By default the sweep's own question.
        run_code: Film clips even where that runs an environment's own code, which the folder names.
    """
    from testbed.commands.report import report

    print(report(folder, *more, out=out, about=about, run_code=run_code))
    return 0


@app.command(name="list", sort_key=4)
def list_names(name: str | None = None, /) -> int:
    """List the environments, attackers, victims and shipped sweeps.

    Args:
        name: Show this one's description and options instead.
    """
    from testbed.commands import listing

    print(listing.everything() if name is None else listing.details(name))
    return 0


def _config_and_keys(words: tuple[str, ...]) -> tuple[str | None, dict[str, object]]:
    from testbed.settings.keys import from_words

    has_config = bool(words) and ("=" not in words[0] or os.path.isfile(words[0]))  # noqa: PTH113 (never raises)
    return words[0] if has_config else None, from_words(words[has_config:])


def _where(folder: Path | str, reported: bool = False) -> str:
    from testbed.storage.places import as_typed

    plain = as_typed(folder)
    whole = folder if isinstance(folder, str) else plain
    report = as_typed(folder, "report.html") if reported else f"testbed report {shlex.quote(whole)}"
    return (
        f"Results      {whole}\nReport       {report}\nTensorBoard  tensorboard --logdir {shlex.quote(plain)}"
    )


def main() -> int:
    garbage.collect_rarely()
    try:
        with interrupts.handled():
            status = _dispatch()
            sys.stdout.flush()
        return status
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}", file=sys.stderr)
        return 130
    except BrokenPipeError:  # Its reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _dispatch() -> int:
    try:
        command, arguments, _ = app.parse_args(exit_on_error=False, print_error=True)
    except CycloptsError:
        return 2
    if command.__module__ != __name__:  # Help, or the version.
        return command(*arguments.args, **arguments.kwargs) or 0
    from envs.errors import InputError, RunError

    try:
        with interrupts.handled():
            return command(*arguments.args, **arguments.kwargs)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except RunError as error:
        if error.__cause__ is not None:
            traceback.print_exception(error.__cause__)
        print(f"failed: {error}", file=sys.stderr)
        return 1
