"""From a sweep file to its trials, each one checked."""

import json
import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envs.errors import InputError, UnknownKeyError, blame, unknown
from testbed.registry import REGISTRY
from testbed.runs.assembly import check_certifiable
from testbed.runs.events import GROUP
from testbed.settings import inputs, keys
from testbed.settings.config import DEFAULT_NAMES
from testbed.settings.plan import make_plan
from testbed.storage import folders
from testbed.sweeps.spec import TOPICS, Case, Keys, Search, Spec

MAX_TRIALS = 100_000
REPEATS = ("seed", "env.instance")
"""Trials that differ only in these are averaged over."""


class Trial(NamedTuple):
    name: str
    """Of its folder."""
    labels: Keys
    """The swept keys, the names of the components, and the seed. A defence counts only if the sweep has one."""
    hparams: Keys
    """Its row in TensorBoard's table."""
    settings: Keys
    """Resolved, as in its `config.yaml`."""
    bundles: list[dict[str, float]]
    quick: bool
    """Whether it is over so soon that it should share a Tune trial with others."""
    searched: bool = False
    twin: str | None = None


Checked = dict[str, Trial]
"""Spares a sweep that grows in rounds from checking its earlier trials again."""


def expand(
    spec: Spec,
    base: Path,
    moved: Mapping[str, str] | None = None,
    draws: Sequence[int] = (),
    checked: Checked | None = None,
) -> list[Trial]:
    """The trials that `spec` lists, each once, as yet with no names and no added twins.

    Its file names are relative to `base`, though some files may have `moved` since. `draws` are the sizes
    that its search had earlier.
    """
    cases = spec.cases or [Case()]
    seeds = list(dict.fromkeys(spec.seeds)) if isinstance(spec.seeds, list) else range(spec.seeds or 0)
    points = sum(math.prod(map(len, (spec.grid | case.grid).values())) for case in cases)
    repeats = spec.seeds if isinstance(spec.seeds, int) else len(seeds) or 1
    if (total := points * repeats * (spec.search.samples if spec.search else 1)) > MAX_TRIALS:
        raise InputError(f"this sweep has {total:,} trials, and the limit is {MAX_TRIALS:,}")
    if seeds and any(
        "seed" in layer for case in (spec, *cases) for layer in (case.run, case.grid, spec.forced)
    ):
        raise InputError("set `seeds` or `seed`, not both; one seed of a sweep is seeds=[3]")
    listed: dict[str, Trial] = {}
    used: set[str] = set()
    checked = {} if checked is None else checked
    for varied, sample in product(_points(spec, cases), _samples(spec.search, draws)):
        chosen = keys.overlay(DEFAULT_NAMES, keys.merge(spec.run, *varied, sample, spec.forced))
        names = {kind: chosen.get(kind, {}).get("name") for kind in keys.NAMED}
        special = [layer for name, layer in spec.when.items() if name in names.values()]
        used |= set(map(str, names.values()))
        settings = keys.merge(spec.run, *special, *varied, sample, spec.forced)
        swept = keys.merge(*varied, sample)
        if (key := repr((settings, swept))) not in checked:
            checked[key] = _checked(settings, swept, base, moved or {})
        trial = checked[key]._replace(searched=bool(spec.search))
        listed.setdefault(json.dumps([trial.labels, trial.settings], sort_keys=True), trial)
    trials = [
        _with_seed(trial, seed) for trial in listed.values() for seed in seeds or [trial.settings["seed"]]
    ]
    for name in spec.when.keys() - used - {name for kind in REGISTRY.values() for name in kind}:
        raise unknown("env, victim, attacker or defence under 'when':", name, used)
    labels = {key.removeprefix("run.") for trial in trials for key in trial.labels} | spec.forced.keys()
    if spec.about and spec.about.removeprefix("run.") not in (topics := [*TOPICS, *sorted(labels)]):
        raise unknown("topic under 'about':", spec.about, topics)
    if all(trial.labels["defence"] == "none" for trial in trials):
        for trial in trials:
            del trial.labels["defence"]
    return trials


def _points(spec: Spec, cases: list[Case]) -> Iterator[tuple[Keys, Keys]]:
    for case in cases:
        grid = spec.grid | case.grid
        for values in product(*grid.values()):
            yield case.run, dict(zip(grid, values, strict=True))


def _samples(search: Search | None, draws: Sequence[int]) -> list[Keys]:
    """Drawn before the sweep starts, and in a round for each size it has had, so that its trials stay."""
    if search is None:
        return [{}]
    from ray import tune

    rng = np.random.RandomState(search.seed % 2**32)
    columns: dict[str, list[Any]] = {key: [] for key in search.space}
    for size, key in product([*(size for size in draws if size < search.samples), search.samples], columns):
        [(kind, arguments)] = search.space[key].model_dump(exclude_none=True).items()
        domain = tune.choice(arguments) if kind == "choice" else getattr(tune, kind)(*arguments)
        columns[key] += [keys.plain(domain.sample(random_state=rng)) for _ in range(size - len(columns[key]))]
    distinct = {repr(values): values for values in zip(*columns.values(), strict=True)}
    return [dict(zip(columns, values, strict=True)) for values in distinct.values()]


def _checked(settings: Keys, varied: Keys, base: Path, moved: Mapping[str, str]) -> Trial:
    typed = {key.removesuffix(".name"): value for key, value in keys.flatten(settings)}
    swept = [key for dotted, _ in keys.flatten(varied) if (key := dotted.removesuffix(".name")) in typed]
    with blame(", ".join(f"{key}={typed[key]}" for key in swept) or "run"):
        try:
            plan = make_plan(inputs.renamed(keys.plain(settings, base), moved))
        except UnknownKeyError as error:
            if set(swept).isdisjoint(keys.NAMED):
                raise
            raise InputError(f"{error} Set it for one alone under 'when' or 'cases'.") from None
        check_certifiable(plan)
    labels = {kind: typed.get(kind, getattr(plan.config, kind).name) for kind in keys.NAMED}
    if "share" not in plan.settings.get("defence", {}):  # It means nothing to a defence that never verifies.
        swept = [key for key in swept if key != "defence.share"]
    # The results have fields of these names too, for what was really run.
    labels |= {f"run.{key}" if key in keys.LENGTHS else key: typed[key] for key in swept}
    simulated = plan.task.model is not None or plan.task.schedule is not None
    quick = simulated and plan.task.recipe is None and not (plan.uses_ray or plan.victim.evaluated)
    return Trial("", labels, {}, plan.settings, plan.bundles, quick)


def _with_seed(trial: Trial, seed: int) -> Trial:
    return trial._replace(labels=trial.labels | {"seed": seed}, settings=trial.settings | {"seed": seed})


def twin_key(trial: Trial) -> str:
    """The same for a clean run and for all the attacks on it."""
    return json.dumps({k: v for k, v in trial.settings.items() if not keys.sets_attack(k)}, sort_keys=True)


def is_clean(trial: Trial) -> bool:
    return trial.settings["attacker"]["name"] == "none"


def _twin_of(trial: Trial) -> Trial | None:
    """An attacked run without its attack, or a clean one without its defence."""
    if not is_clean(trial):
        labels = {key: value for key, value in trial.labels.items() if not keys.sets_attack(key)}
        labels, settings = labels | {"attacker": "none"}, keys.without_attack(trial.settings)
    elif "defence" in trial.settings:
        labels = {key: value for key, value in trial.labels.items() if not key.startswith("defence.")}
        labels, settings = labels | {"defence": "none"}, keys.without_defence(trial.settings)
    else:
        return None
    return Trial("", labels, {}, settings, trial.bundles, trial.quick)


def with_twins(trials: list[Trial]) -> list[Trial]:
    present = {twin_key(trial) for trial in trials if is_clean(trial)}
    missing = {key: twin for twin in map(_twin_of, trials) if twin and (key := twin_key(twin)) not in present}
    return with_twins([*trials, *missing.values()]) if missing else trials


def paired(trials: list[Trial]) -> list[Trial]:
    """A trial that has a twin keeps it."""
    clean = {twin_key(trial): trial.name for trial in trials if is_clean(trial)}
    return [
        trial._replace(twin=clean.get(twin_key(twin)))
        if not trial.twin and (twin := _twin_of(trial))
        else trial
        for trial in trials
    ]


def named(trials: list[Trial], sweep: str) -> list[Trial]:
    """Gives those that have none a folder, named by a number and the swept labels, and a row in HParams."""
    swept = _swept(trials)
    columns = swept.difference(REPEATS) or keys.COMPONENTS
    short = keys.short_names(
        value for trial in trials for key, value in trial.labels.items() if key in keys.NAMED
    )
    rows = {_setting(trial): trial.hparams for trial in trials if GROUP in trial.hparams}
    sweep = next((row[GROUP].rpartition("/")[0] for row in rows.values()), f"{sweep}-{secrets.token_hex(3)}")
    numbers = (f"{n:0{len(str(len(trials) - 1))}}" for n in count(sum(bool(trial.name) for trial in trials)))

    def introduced(trial: Trial) -> Trial:
        number = next(numbers)
        labels = {key: short[v] if key in keys.NAMED else v for key, v in trial.labels.items()}
        words = [_word(key, value) for key, value in labels.items() if key in swept]
        shown = {key: value for key, value in labels.items() if key in columns}
        row = rows.setdefault(_setting(trial), shown | {GROUP: f"{sweep}/{number}"})
        return trial._replace(name=folders.slug(f"{number}_{','.join(words)}", 100), hparams=row)

    return [trial if trial.name else introduced(trial) for trial in trials]


def _swept(trials: list[Trial]) -> set[str]:
    """The labels that differ, except a length that follows from the others."""
    first, lengths = trials[0].labels, [f"run.{key}" for key in keys.LENGTHS]
    differing = {
        key for trial in trials for key in first | trial.labels if trial.labels.get(key) != first.get(key)
    }
    implied = len({_setting(trial, *lengths) for trial in trials}) == len(set(map(_setting, trials)))
    return differing.difference(lengths) if implied else differing


def _setting(trial: Trial, *ignored: str) -> str:
    """The same for trials that are repeats of one another."""
    return repr(sorted(item for item in trial.labels.items() if item[0] not in (*REPEATS, *ignored)))


def _word(key: str, value: Any) -> str:
    if key in keys.NAMED and (key, value) != ("defence", "none"):
        return value
    return f"{key.rpartition('.')[2]}={value:{'.4g' if isinstance(value, float) else ''}}"
