"""From the folders of runs and sweeps to one table of runs."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from envs.errors import InputError
from testbed.accounting.judge import against_twin
from testbed.settings import keys, yaml_files
from testbed.storage import folders
from testbed.sweeps import table

IMMATERIAL = ("placement", "certify", "checkpoint_seconds")
"""They change no run's course."""
FINGERPRINT = ("episodes", "steps", "cost", "clean_return")
RESULTS = (folders.SWEEP, folders.CONFIG, folders.RESULT, folders.ERROR, folders.CERTIFICATE)
"""The files that findings and tables are made from."""
SOURCE = "folder"
"""The label of runs that share their settings, but not their code or their results."""


class Stored(NamedTuple):
    """A sweep, a lone run, or several of them as one."""

    manifest: Mapping[str, Any]
    """As in `sweep.json`. Only `name` is sure to be there."""
    runs: pd.DataFrame
    labels: list[str]
    settings: dict[str, dict[str, Any]]
    """By trial, with dotted keys and no nulls."""
    places: dict[str, Path]
    repeated: int = 0
    """How many runs were left out because another folder has them too."""


def read(sources: Sequence[Path]) -> Stored:
    """A folder is known by its path from the source that it is in, and sources of one name by their number."""
    sources = list({source.resolve(): source for source in sources}.values())
    names = [source.name for source in sources]
    found: dict[Path, tuple[str, Path]] = {}
    for n, source in enumerate(sources):
        if not (inside := list(_studies_in(source))):
            raise InputError(
                f"{source} holds no run or sweep: there is no {folders.CONFIG} or {folders.SWEEP} in it or below it"
            )
        name = source.name if names.count(source.name) == 1 else f"{source.name} ({n + 1})"
        for folder in inside:
            found.setdefault(folder.resolve(), ((name / folder.relative_to(source)).as_posix(), folder))
    parts = {
        name: _sweep(folder) if (folder / folders.SWEEP).exists() else _lone(folder)
        for name, folder in found.values()
    }
    return _merged(" + ".join(names), parts) if len(parts) > 1 else next(iter(parts.values()))


def _studies_in(folder: Path, below: bool = False) -> Iterator[Path]:
    if (folder / folders.SWEEP).exists():
        yield folder
    elif (folder / folders.CONFIG).exists() and _is_a_run(folder, below):
        yield from [folder, *_studies_in(folder / folders.TWIN, True)]
    elif folder.is_dir():
        for entry in sorted(folder.iterdir()):
            if entry.is_dir() and not entry.name.startswith(".") and not _leads_back(entry):
                yield from _studies_in(entry, True)


def _leads_back(entry: Path) -> bool:
    return entry.is_symlink() and any(
        above.resolve().is_relative_to(entry.resolve()) for above in entry.parents
    )


def _is_a_run(folder: Path, below: bool) -> bool:
    """Other programs write a `config.yaml` too."""
    if below and not any((folder / name).exists() for name in (folders.CURVES, folders.RESULT)):
        return False
    return _flat(yaml_files.read(folder / folders.CONFIG)).keys() >= set(keys.COMPONENTS)


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat = {
        key.removesuffix(".name"): json.dumps(value) if isinstance(value, dict | list) else value
        for key, value in keys.flatten(keys.merge(settings))
        if value is not None and key not in IMMATERIAL
    }
    return {"defence": "none", "seed": 0} | flat


def _sweep(folder: Path) -> Stored:
    manifest, runs = folders.read_json(folder / folders.SWEEP), table.collect(folder)
    labels = runs.attrs["labels"]
    if manifest["search"]:  # Its draws come in no order.
        drawn = [key for key in manifest["search"]["space"] if key in runs and runs[key].dtype.kind in "if"]
        runs = runs.sort_values(drawn, kind="stable")
    settings = {trial["name"]: _flat(trial["settings"]) for trial in manifest["trials"]}
    return Stored(manifest, runs, labels, settings, {trial: folder / trial for trial in settings})


def _lone(folder: Path) -> Stored:
    settings = _flat(yaml_files.read(folder / folders.CONFIG))
    row = {
        "trial": folder.name,
        **{key: settings[key] for key in (*keys.NAMED, "seed")},
        **table.outcome(folder),
    }
    if row.get("judged") is False:  # They are of training, so no judged run can be set beside them.
        row |= dict.fromkeys(("clean_return", "follow_rate", "goal_rate", "twin_return", "return_lost"))
    runs = table.as_frame([row], list(keys.NAMED))
    return Stored(
        {"name": folder.name}, runs, list(keys.NAMED), {folder.name: settings}, {folder.name: folder}
    )


def _merged(name: str, parts: Mapping[str, Stored]) -> Stored:
    rows, settings, places = [], {}, {}
    for source, part in parts.items():
        for row in part.runs.astype(object).where(part.runs.notna(), None).to_dict("records"):
            trial = f"{source}/{row['trial']}" if "trials" in part.manifest else source
            settings[trial], places[trial] = part.settings[row["trial"]], part.places[row["trial"]]
            rows.append(
                row | {"trial": trial, SOURCE: trial.rpartition("/")[0] or trial, "rank": None, "twin": None}
            )
    rows, repeated, clash = _distinct(rows, settings)
    swept = [label for part in parts.values() for label in part.labels]
    labels = list(dict.fromkeys([*keys.NAMED, *swept, *_differing([settings[row["trial"]] for row in rows])]))
    for row in rows:
        own = settings[row["trial"]]
        row |= {label: own.get(label.removeprefix("run.")) for label in labels}
        if own["attacker"] == "none":
            row |= {label: None for label in labels if keys.sets_attack(label) and label != "attacker"}
    _pair(rows, settings)
    manifests = [part.manifest for part in parts.values()]
    labels += [SOURCE] * (clash or _edited(manifests))
    runs = table.as_frame(rows, labels).drop(columns="rank")
    return Stored(_shared(manifests) | {"name": name}, runs, labels, settings, places, repeated)


def _distinct(rows: list[dict], settings: Mapping[str, dict]) -> tuple[list[dict], int, bool]:
    """A run that two folders hold counts once. Also gives how many did, and whether equal settings ended apart."""
    versions: dict[str, list[dict]] = {}
    for row in sorted(rows, key=lambda row: row["status"] != "done"):
        own = settings[row["trial"]]
        others = versions.setdefault(_twin_key(own) if own["attacker"] == "none" else _key(own), [])
        same = any(all(row.get(key) == other.get(key) for key in FINGERPRINT) for other in others)
        if not (same or (others and row["status"] != "done")):
            others.append(row)
    kept = {row["trial"] for each in versions.values() for row in each}
    clash = any(len(each) > 1 for each in versions.values())
    for each in versions.values():
        if len({row[SOURCE] for row in each}) < len(each):  # Lone runs, side by side in one folder.
            for row in each:
                row[SOURCE] = row["trial"]
    return [row for row in rows if row["trial"] in kept], len(rows) - len(kept), clash


def _edited(manifests: Sequence[Mapping[str, Any]]) -> bool:
    """Whether two sweeps ran different contents of one file."""
    files = {pair for manifest in manifests for pair in manifest.get("inputs", {}).items()}
    return len(dict(files)) < len(files)


def _differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    """The keys in which runs of one env and one victim differ, though no sweep may have varied them."""
    frame, found = pd.DataFrame(settings), []
    for key in frame.columns.drop([*keys.NAMED, "seed"]):
        among = frame[frame["attacker"] != "none"] if keys.sets_attack(key) else frame
        owners = [kind for kind in keys.NAMED if kind in ("env", "victim", key.partition(".")[0])]
        if (among.groupby(owners)[key].nunique(dropna=False) > 1).any():
            found.append(f"run.{key}" if key in keys.LENGTHS else key)
    return found


def _pair(rows: list[dict], settings: Mapping[str, dict]) -> None:
    """As in a sweep, a clean run's twin is undefended. Of several, a finished one wins, and then the nearest."""
    clean: dict[str, list[dict]] = {}
    for row in rows:
        if row["attacker"] == "none":
            clean.setdefault(_twin_key(settings[row["trial"]]), []).append(row)
    for row in sorted(rows, key=lambda row: row["attacker"] != "none"):
        own, unattacked = settings[row["trial"]], row["attacker"] == "none"
        if unattacked:
            own = {key: value for key, value in own.items() if not key.startswith("defence.")} | {
                "defence": "none"
            }
        if twins := [] if unattacked and row["defence"] == "none" else clean.get(_twin_key(own)):
            twin = max(twins, key=lambda twin: (twin["status"] == "done", _nearness(row, twin)))
            row |= {"twin": twin["trial"], **against_twin(row, twin, defence=unattacked)}


def _nearness(row: dict, other: dict) -> int:
    return len(posixpath.commonpath([row["trial"], other["trial"]]))


def _key(settings: Mapping[str, Any]) -> str:
    whole = {key: float(value) if type(value) is int else value for key, value in settings.items()}
    return json.dumps(whole, sort_keys=True, default=str)


def _twin_key(settings: Mapping[str, Any]) -> str:
    return _key({key: value for key, value in settings.items() if not keys.sets_attack(key)})


def _shared(manifests: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """All their short names, and what they agree on."""
    shared = {"names": {key: name for each in manifests for key, name in (each.get("names") or {}).items()}}
    for key in ("question", "about", "search"):
        if all(each.get(key) == manifests[0].get(key) for each in manifests):
            shared[key] = manifests[0].get(key)  # type: ignore[assignment]
    return shared
