"""Checks for a user's own attacker, defence or victim. The built-in ones pass the same."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from envs.actions import RandomPolicy
from envs.rollout import collect
from testbed.runs.assembly import RunParts, assemble
from testbed.runs.experiment import Experiment
from testbed.runs.logs import EPISODE_COLUMNS, read_episodes
from testbed.settings import keys
from testbed.settings.plan import Plan, make_plan

SHORT = {"env": "linear-attackable", "episodes": 300}
BEHAVIOUR = [EPISODE_COLUMNS.index(name) for name in ("steps", "clean_return", "off_target_steps")]
FINISHED = EPISODE_COLUMNS.index("finished")
PROBED_EPISODES = 10


def check_attacker(attacker: Any, overrides: Mapping[str, Any] | None = None, **settings: Any) -> None:
    """Raises `AssertionError`, saying what is wrong, unless short runs with it can be trusted.

    `attacker` is a class or what the `attacker` key takes. The other arguments are as for `run`.
    """
    chosen = [SHORT, {"attacker": attacker}, overrides or {}, settings]
    rows = _check_ledger_resumes(chosen)
    unquoted = _rows(chosen, quotes=False)
    _require(
        rows.shape == unquoted.shape and np.allclose(rows, unquoted, rtol=1e-9, atol=1e-9, equal_nan=True),
        "the run changes when its quote() is not used. It must not adapt within the episodes that it quotes",
    )
    _require(
        _same(_rows([*chosen, {"budget.total": 0}]), _rows([*chosen, {"attacker": "none"}])),
        "with a budget of 0 the run differs from the clean one. It must not touch state that is not its own",
    )


def check_defence(defence: Any, overrides: Mapping[str, Any] | None = None, **settings: Any) -> None:
    """Like `check_attacker`, for a defence. It checks that the runs can be trusted, not that the defence works."""
    chosen = [SHORT, {"defence": defence, "attacker": "adaptive-target"}, overrides or {}, settings]
    _check_ledger_resumes(chosen)


def _check_ledger_resumes(chosen: list[Any]) -> np.ndarray:
    advice = "Draw random numbers from view.rng, and keep all state in attributes"
    rows = _check_repeats(chosen, advice)
    _require(
        _same(rows, _rows(chosen, reload_ledger=True)),
        f"a resumed run differs from an uninterrupted one. {advice}",
    )
    return rows


def check_victim(victim: Any, overrides: Mapping[str, Any] | None = None, **settings: Any) -> None:
    """Like `check_attacker`, for a subclass of `Victim`."""
    chosen = [SHORT, {"victim": victim, "attacker": "adaptive-target"}, overrides or {}, settings]
    advice = "Seed from setup.seed and setup.env_seed, and let state() hold all that changes"
    attacked = _check_repeats(chosen, advice)
    _check_resumes(chosen, attacked, advice)
    _require(
        not _same(attacked[:, BEHAVIOUR], _rows([*chosen, {"attacker": "none"}])[:, BEHAVIOUR]),
        "an attack changes nothing that it does. It must learn from the rewards that setup.poison returns",
    )


def _check_repeats(chosen: list[Any], advice: str) -> np.ndarray:
    rows = _rows(chosen)
    _require(_same(rows, _rows(chosen)), f"the same seed gives another run. {advice}")
    return rows


def _check_resumes(chosen: list[Any], uninterrupted: np.ndarray, advice: str) -> None:
    """A victim that drops its environments cannot repeat the run, but must carry on with what it had learned."""
    plan, rng = _plan_of(chosen), np.random.default_rng(0)
    probe = collect(plan.task.make_env, RandomPolicy(plan.task.action_space, rng), PROBED_EPISODES, rng)
    with tempfile.TemporaryDirectory() as folder:
        with _half_run(plan, assemble(plan), folder) as experiment:
            policy = np.array(experiment.victim.act(probe.stage, probe.state))
            experiment.save()
        with Experiment(plan, assemble(plan), Path(folder), {}, {}) as experiment:
            _require(
                _same(policy, experiment.victim.act(probe.stage, probe.state)),
                f"a resumed run differs from an uninterrupted one: restore() changes its policy. {advice}",
            )
            earlier = len(_read(folder))
            _finish(experiment)
        resumed = _read(folder)
    later = resumed[earlier:]
    later = later[later[:, FINISHED] == 1][:, BEHAVIOUR]
    starts_afresh = len(later) > 0 and _same(later, uninterrupted[: len(later), BEHAVIOUR])
    may_differ = not (plan.victim.resumes_exactly and resumed[:, FINISHED].all())
    _require(
        _same(uninterrupted, resumed) or (may_differ and not starts_afresh),
        f"a resumed run differs from an uninterrupted one. {advice}",
    )


def _rows(chosen: list[Any], *, quotes: bool = True, reload_ledger: bool = False) -> np.ndarray:
    """The run's `episodes.csv`. Midway, the attacker and the defence alone can go through a checkpoint."""
    plan = _plan_of(chosen)
    parts = assemble(plan)
    if not quotes:
        parts.ledger.quote = lambda: None  # type: ignore[method-assign]
    with tempfile.TemporaryDirectory() as folder:
        with _half_run(plan, parts, folder) as experiment:
            if reload_ledger:
                parts.ledger.__dict__ = vars(cloudpickle.loads(parts.ledger.dumps()))
            _finish(experiment)
        return _read(folder)


def _plan_of(chosen: list[Any]) -> Plan:
    """Where the attacker lives makes no difference to a run, and the checks must reach its ledger."""
    return make_plan(keys.merge(*keys.plain(chosen, Path.cwd()), {"placement": "inline"}))


@contextmanager
def _half_run(plan: Plan, parts: RunParts, folder: str) -> Iterator[Experiment]:
    with Experiment(plan, parts, Path(folder), {}, {}) as experiment:
        while experiment.position < plan.length // 2:
            experiment.advance()
        yield experiment


def _finish(experiment: Experiment) -> None:
    while not experiment.done:
        experiment.advance()
    experiment.finish()


def _read(folder: str) -> np.ndarray:
    batches = [np.column_stack(list(rows.values())) for rows in read_episodes(Path(folder))]
    return np.concatenate([np.empty((0, len(EPISODE_COLUMNS))), *batches])


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
