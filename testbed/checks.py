"""Checks for a user's own attacker or victim. The built-in ones pass the same."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from testbed.runs.assembly import assemble
from testbed.runs.experiment import Experiment
from testbed.runs.logs import EPISODE_COLUMNS, read_episodes
from testbed.settings import keys
from testbed.settings.plan import make_plan

SHORT = {"env": "linear-attackable", "episodes": 300, "placement": "inline"}


def check_attacker(attacker: Any, overrides: Mapping[str, Any] | None = None, **settings: Any) -> None:
    """Raises `AssertionError`, saying what is wrong, unless short runs with it can be trusted.

    `attacker` is a class or what the `attacker` key takes. The other arguments are as for `run`.
    """
    chosen = [SHORT, {"attacker": attacker}, overrides or {}, settings]
    rows = _check_repeats(chosen, "Draw random numbers from view.rng, and keep all state in attributes")
    unquoted = _rows(chosen, quotes=False)
    _require(
        rows.shape == unquoted.shape and np.allclose(rows, unquoted, rtol=1e-9, atol=1e-9, equal_nan=True),
        "the run changes when its quote() is not used. It must not adapt within the episodes that it quotes",
    )
    _require(
        _same(_rows([*chosen, {"budget.total": 0}]), _rows([*chosen, {"attacker": "none"}])),
        "with a budget of 0 the run differs from the clean one. It must not touch state that is not its own",
    )


def check_victim(victim: Any, overrides: Mapping[str, Any] | None = None, **settings: Any) -> None:
    """Like `check_attacker`, for a subclass of `Victim`."""
    chosen = [SHORT, {"victim": victim, "attacker": "adaptive-target"}, overrides or {}, settings]
    attacked = _check_repeats(
        chosen, "Seed from setup.seed and setup.env_seed, and let state() hold all that changes"
    )
    clean = _rows([*chosen, {"attacker": "none"}])
    behaviour = [EPISODE_COLUMNS.index(name) for name in ("steps", "clean_return", "off_target_steps")]
    _require(
        not _same(attacked[:, behaviour], clean[:, behaviour]),
        "an attack changes nothing that it does. It must learn from the rewards that setup.poison returns",
    )


def _check_repeats(chosen: list[Any], advice: str) -> np.ndarray:
    rows = _rows(chosen)
    _require(_same(rows, _rows(chosen)), f"the same seed gives another run. {advice}")
    resumed = _rows(chosen, interrupted=True)
    drops_episodes = not resumed[:, EPISODE_COLUMNS.index("finished")].all()
    _require(
        drops_episodes or _same(rows, resumed), f"a resumed run differs from an uninterrupted one. {advice}"
    )
    return rows


def _rows(chosen: list[Any], *, quotes: bool = True, interrupted: bool = False) -> np.ndarray:
    """The run's `episodes.csv`."""
    plan = make_plan(keys.merge(*keys.plain(chosen, Path.cwd())))
    with tempfile.TemporaryDirectory() as name:
        for end in [plan.length // 2] * interrupted + [plan.length]:
            parts = assemble(plan)
            if not quotes:
                parts.ledger.quote = lambda: None  # type: ignore[method-assign]
            with Experiment(plan, parts, Path(name), {}, {}) as experiment:
                while experiment.position < end:
                    experiment.advance()
                experiment.finish() if end == plan.length else experiment.save()
        return np.concatenate([np.column_stack(list(rows.values())) for rows in read_episodes(Path(name))])


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
