"""The keys of a sweep file."""

from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Literal

from annotated_types import Gt, Le, MinLen
from pydantic import Field, model_validator

from envs.errors import InputError, unknown
from envs.options import Count, Index, Positive
from testbed.settings import keys
from testbed.settings.config import RunConfig
from testbed.settings.validation import Strict, validate

Keys = dict[str, Any]
Grid = dict[str, Annotated[list[Any], MinLen(1)]]
Range = tuple[float, float]

TOPICS = ("time", "verdict")


class Distribution(Strict):
    """Named as in `ray.tune`. The upper end of a range of whole numbers is left out."""

    uniform: Range | None = None
    loguniform: Range | None = None
    randint: tuple[int, int] | None = None
    lograndint: tuple[int, int] | None = None
    choice: Annotated[list[Any], MinLen(1)] | None = None

    @model_validator(mode="after")
    def _one_sound_kind(self) -> "Distribution":
        if len(given := self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"a distribution has exactly one of {', '.join(type(self).model_fields)}")
        [(kind, ends)] = given.items()
        if kind != "choice" and not (0 if kind.startswith("log") else -float("inf")) < ends[0] < ends[1]:
            raise ValueError(f"{kind} needs low < high, and on a log scale 0 < low, but got {list(ends)}")
        return self


class Scheduler(Strict):
    name: Literal["asha", "median"] = "asha"
    grace: Annotated[float, Gt(0), Le(1)] = 0.25
    """The share of its length that every trial gets."""
    reduction_factor: Annotated[float, Gt(1)] = 2.0


class Search(Strict):
    space: Annotated[dict[str, Distribution], MinLen(1)]
    samples: Count
    seed: Index = 0
    metric: Literal["cost", "clean_return", "follow_rate", "policy_distance", "regret"] = "cost"
    mode: Literal["min", "max"] = "min"
    require_success: bool = True
    """Whether failed attacks rank last, whatever their metric."""
    scheduler: Scheduler | None = None


class Case(Strict):
    run: Keys = Field(default_factory=dict)
    grid: Grid = Field(default_factory=dict)


class Spec(Case):
    cases: list[Case] = Field(default_factory=list)
    when: dict[str, Keys] = Field(default_factory=dict)
    seeds: Count | Annotated[list[Index], MinLen(1)] | None = None
    twins: bool = False
    search: Search | None = None
    trial_seconds: Positive | None = None
    """A trial that takes longer is stopped, and fails."""
    add: Keys = Field(default_factory=dict)
    """For each key, a value or a list to append to every grid that has the key."""
    names: dict[str, str] = Field(default_factory=dict)
    """What the report calls a value, a key or a `key=value`."""
    about: str | None = None
    """What the report opens with: a swept key, or one of `TOPICS`."""
    forced: Keys = Field(default_factory=dict)
    """Run keys from the command line, which win over everything in the file."""


def make_spec(content: Mapping[str, Any], overrides: Mapping[str, Any]) -> Spec:
    """Overrides are run keys, `size`, or the file's own keys, such as `seeds` or `grid.attacker.t1`."""
    content, overrides = dict(content), dict(overrides)
    if misplaced := content.keys() & RunConfig.model_fields.keys():
        raise InputError(
            f"{min(misplaced)!r} belongs under 'run' in a sweep file; a single run is `testbed run`"
        )
    sizes, size = content.pop("sizes", {}), overrides.pop("size", None)
    if not (isinstance(sizes, dict) and all(isinstance(layer, dict) for layer in sizes.values())):
        raise InputError("'sizes' must map each size's name to the keys that it changes")
    if size is not None and str(size) not in sizes:
        raise unknown("size", size, map(str, sizes))
    spec = validate(Spec, content)
    for key, value in [*sizes.get(size, {}).items(), *overrides.items()]:
        spec = _changed(spec, str(key), value)
    return _extended(spec)


def _extended(spec: Spec) -> Spec:
    """With `add` worked into the grids."""
    content: Keys = spec.model_dump() | {"add": {}}
    grids = [case["grid"] for case in (content, *content["cases"])]
    for key, added in spec.add.items():
        if not (lists := [grid[key] for grid in grids if key in grid]):
            varied = ", ".join(dict.fromkeys(name for grid in grids for name in grid)) or "nothing"
            raise InputError(
                f"add.{key} needs a grid that varies {key}, and this sweep varies {varied}. "
                f"To start one, list every value: grid.{key}=[...]"
            )
        for values, value in product(lists, added if isinstance(added, list) else [added]):
            if value not in values:
                values.append(value)
    return validate(Spec, content)


def _changed(spec: Spec, key: str, value: Any) -> Spec:
    content = spec.model_dump()
    section, _, rest = key.partition(".")
    if section not in Spec.model_fields:
        if section not in RunConfig.model_fields:
            raise unknown(
                "key", section, [*RunConfig.model_fields, *Spec.model_fields.keys() - {"forced"}, "size"]
            )
        content["forced"][key] = value
        fixed = {dotted.removesuffix(".name") for dotted, _ in keys.flatten({key: value})}
        for case in (content, *content["cases"]):
            case["grid"] = {name: values for name, values in case["grid"].items() if name not in fixed}
        return validate(Spec, content)
    if rest and section in ("when", "search"):
        name, dot, rest = rest.partition(".")
        value = {name: {rest: value} if dot else value}
    elif rest:
        value = {rest: value}
    if (
        section == "search"
        and spec.search
        and isinstance(value, dict)
        and isinstance(value.get("space"), dict)
    ):
        content["search"]["space"] |= dict.fromkeys(value["space"])  # A distribution is replaced whole.
    if section == "grid" and isinstance(value, dict):
        _make_way(content, value)
    combine = keys.merge if section == "run" and isinstance(value, dict) else keys.overlay
    content[section] = combine(content[section], value)
    return validate(Spec, content)


def _make_way(content: Keys, grid: Keys) -> None:
    """A later grid wins over an earlier run key. One that no case would use is a mistake."""
    for key in grid:
        content["forced"].pop(key, None)
        if content["cases"] and all(key in case["grid"] for case in content["cases"]):
            raise InputError(
                f"grid.{key} would change nothing, since each case has its own values. "
                f"add.{key}=[...] appends to them all"
            )
