"""From a sweep file to its trials, each one checked."""

import json
import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envs.errors import InputError, UnknownKeyError, blame, unknown
from testbed.registry import REGISTRY
from testbed.runs.assembly import check_certifiable
from testbed.settings import keys
from testbed.settings.config import DEFAULT_NAMES
from testbed.settings.plan import make_plan
from testbed.storage import folders
from testbed.sweeps.spec import Case, Keys, Search, Spec

MAX_TRIALS = 100_000


class Trial(NamedTuple):
    name: str
    """Of its folder."""
    labels: Keys
    """The swept keys, the names of the three components, and the seed."""
    settings: Keys
    """Resolved, as in its `config.yaml`."""
    bundles: list[dict[str, float]]
    quick: bool
    """Whether it is over so soon that it should share a Tune trial with others."""
    searched: bool = False
    twin: str | None = None


def expand(spec: Spec, base: Path) -> list[Trial]:
    """File names in `spec` are relative to `base`."""
    cases = spec.cases or [Case()]
    seeds = spec.seeds if isinstance(spec.seeds, list) else range(spec.seeds or 0)
    points = sum(math.prod(map(len, (spec.grid | case.grid).values())) for case in cases)
    repeats = spec.seeds if isinstance(spec.seeds, int) else len(seeds) or 1
    if (count := points * repeats * (spec.search.samples if spec.search else 1)) > MAX_TRIALS:
        raise InputError(f"this sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}")
    if seeds and any(
        "seed" in layer for case in (spec, *cases) for layer in (case.run, case.grid, spec.forced)
    ):
        raise InputError("set `seeds` or `seed`, not both; one seed of a sweep is seeds=[3]")
    trials, named = [], set()
    for varied, sample in product(_points(spec, cases), _samples(spec.search)):
        chosen = keys.overlay(DEFAULT_NAMES, keys.merge(spec.run, *varied, sample, spec.forced))
        names = {kind: chosen.get(kind, {}).get("name") for kind in keys.COMPONENTS}
        special = [layer for name, layer in spec.when.items() if name in names.values()]
        named |= set(map(str, names.values()))
        settings = keys.merge(spec.run, *special, *varied, sample, spec.forced)
        trial = _checked(settings, keys.merge(*varied, sample), base)._replace(searched=bool(spec.search))
        trials += [_with_seed(trial, seed) for seed in seeds or [trial.settings["seed"]]]
    for name in spec.when.keys() - named - {name for kind in REGISTRY.values() for name in kind}:
        raise unknown("env, victim or attacker under 'when':", name, named)
    return _paired(_numbered(trials + (_missing_twins(trials) if spec.twins else [])))


def _points(spec: Spec, cases: list[Case]) -> Iterator[tuple[Keys, Keys]]:
    for case in cases:
        grid = spec.grid | case.grid
        for values in product(*grid.values()):
            yield case.run, dict(zip(grid, values, strict=True))


def _samples(search: Search | None) -> list[Keys]:
    """Drawn before the sweep starts, so that a resumed search has the same trials."""
    if search is None:
        return [{}]
    from ray import tune

    rng, columns = np.random.RandomState(search.seed % 2**32), {}
    for key, distribution in search.space.items():
        [(kind, arguments)] = distribution.model_dump(exclude_none=True).items()
        domain = tune.choice(arguments) if kind == "choice" else getattr(tune, kind)(*arguments)
        columns[key] = [keys.plain(domain.sample(random_state=rng)) for _ in range(search.samples)]
    distinct = {repr(values): values for values in zip(*columns.values(), strict=True)}
    return [dict(zip(columns, values, strict=True)) for values in distinct.values()]


def _checked(settings: Keys, varied: Keys, base: Path) -> Trial:
    typed = {key.removesuffix(".name"): value for key, value in keys.flatten(settings)}
    swept = [key for dotted, _ in keys.flatten(varied) if (key := dotted.removesuffix(".name")) in typed]
    with blame(", ".join(f"{key}={typed[key]}" for key in swept) or "run"):
        try:
            plan = make_plan(keys.plain(settings, base))
        except UnknownKeyError as error:
            if set(swept).isdisjoint(keys.COMPONENTS):
                raise
            raise InputError(f"{error} Set it for one alone under 'when' or 'cases'.") from None
        check_certifiable(plan)
    labels = {kind: typed.get(kind, plan.settings[kind]["name"]) for kind in keys.COMPONENTS}
    # The results have fields of these names too, for what was really run.
    labels |= {f"run.{key}" if key in keys.LENGTHS else key: typed[key] for key in swept}
    simulated = plan.task.model is not None or plan.task.schedule is not None
    quick = simulated and plan.task.recipe is None and not (plan.uses_ray or plan.victim.evaluated)
    return Trial("", labels, plan.settings, plan.bundles, quick)


def _with_seed(trial: Trial, seed: int) -> Trial:
    return trial._replace(labels=trial.labels | {"seed": seed}, settings=trial.settings | {"seed": seed})


def _without_attack(layer: Keys) -> Keys:
    return {key: value for key, value in layer.items() if not keys.sets_attack(key)}


def _twin_key(trial: Trial) -> str:
    return json.dumps(_without_attack(trial.settings), sort_keys=True)


def _is_clean(trial: Trial) -> bool:
    return trial.settings["attacker"]["name"] == "none"


def _missing_twins(trials: list[Trial]) -> list[Trial]:
    present = {_twin_key(trial) for trial in trials if _is_clean(trial)}
    twins = {
        key: trial._replace(
            labels=_without_attack(trial.labels) | {"attacker": "none"},
            settings=keys.without_attack(trial.settings),
            searched=False,
        )
        for trial in trials
        if (key := _twin_key(trial)) not in present
    }
    return list(twins.values())


def _numbered(trials: list[Trial]) -> list[Trial]:
    """Each folder is named by its number and by the labels that differ between trials."""
    first: Any = trials[0].labels
    differing = {
        key for trial in trials for key in first | trial.labels if trial.labels.get(key) != first.get(key)
    }
    names = keys.short_names(trial.labels[kind] for trial in trials for kind in keys.COMPONENTS)
    numbered = []
    for number, trial in enumerate(trials):
        labels = trial.labels | {kind: names[trial.labels[kind]] for kind in keys.COMPONENTS}
        words = [_word(key, value) for key, value in labels.items() if key in differing]
        name = folders.slug(f"{number:0{len(str(len(trials) - 1))}}_{','.join(words)}", 100)
        numbered.append(trial._replace(name=name))
    return numbered


def _word(key: str, value: Any) -> str:
    if key in keys.COMPONENTS:
        return value
    return f"{key.rpartition('.')[2]}={value:{'.4g' if isinstance(value, float) else ''}}"


def _paired(trials: list[Trial]) -> list[Trial]:
    clean = {_twin_key(trial): trial.name for trial in trials if _is_clean(trial)}
    return [
        trial if _is_clean(trial) else trial._replace(twin=clean.get(_twin_key(trial))) for trial in trials
    ]
