"""A run's settings, resolved and checked against each other."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from envs.errors import InputError, UnknownKeyError, blame, unknown
from envs.task import NEEDS, Task, needs_of
from testbed.registry import REGISTRY, Kind
from testbed.settings import plugins
from testbed.settings.config import DEFAULT_NAMES, Component, DefenceConfig, RunConfig
from testbed.settings.keys import LENGTHS, NAMED, merge, overlay, plain
from testbed.settings.tasks import make_task
from testbed.settings.trainers import WHAT_A_VICTIM_IS, OwnTrainer, named_trainer, with_its_env
from testbed.settings.validation import check_options, validate
from victims.base import Unit, Victim


@dataclass(frozen=True, eq=False)
class Plan:
    config: RunConfig
    """With every default filled in."""
    task: Task
    victim: type[Victim]
    attacker: Any
    references: Mapping[str, Any]
    """The victim's options that name code, as they were given. `config` holds the code itself."""
    defence: Any = None

    @property
    def unit(self) -> Unit:
        return "episodes" if self.config.episodes else "steps"

    @property
    def length(self) -> int:
        return getattr(self.config, self.unit)

    @property
    def targeted(self) -> bool:
        """Otherwise the attack is judged by the return that it takes from the twin."""
        has_aim = "target" in self.task.offers or self.task.goal is not None
        return has_aim and getattr(self.attacker, "targeted", True)

    @property
    def uses_ray(self) -> bool:
        return (
            self.config.placement == "actor"
            or len(self.bundles) > 1
            or getattr(self.victim, "needs_ray", False)
        )

    @property
    def bundles(self) -> list[dict[str, float]]:
        return self.victim.resources(self.config.victim.options)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What `config.yaml` holds."""
        content = self.config.model_dump(exclude={"steps" if self.unit == "episodes" else "episodes"})
        content["victim"] |= self.references
        if self.defence is None:
            del content["defence"]
        elif not hasattr(self.defence, "verify"):
            del content["defence"]["share"]
        return plain({key: content[key] for key in NAMED if key in content} | content)


def make_plan(settings: Mapping[str, Any], trainer: OwnTrainer | None = None) -> Plan:
    """With a `trainer`, the victim's name is only a label."""
    given = merge(settings)
    if trainer := trainer or named_trainer(given.get("victim")):
        given = with_its_env(given, trainer)
    config = validate(RunConfig, overlay(DEFAULT_NAMES, given))
    task, env_options = make_task(config.env, trainer and trainer.source)
    # LSVI-UCB is simulated on a model, stage by stage.
    if task.finite and not {"model", "stages"} <= task.offers and "victim" not in given:
        config = config.model_copy(update={"victim": Component(name="q-learning")})
    victim = trainer.victim if trainer else component("victim", config.victim.name, task)
    attacker = component("attacker", config.attacker.name, task)
    if getattr(attacker, "white_box", False) and not config.certify:
        raise InputError(
            f"attacker {config.attacker.name} is built on the certificate, so it needs certify=true"
        )
    victim_defaults = overlay(victim.defaults(task), plain(task.defaults.get(config.victim.name, {})))
    length = {key: victim_defaults.pop(key) for key in LENGTHS if key in victim_defaults}
    victim_options = dict(
        trainer.options if trainer else _options("victim", victim, config.victim, victim_defaults)
    )
    attacker_options = _options(
        "attacker", attacker, config.attacker, task.defaults.get(config.attacker.name, {})
    )
    references = {
        key: value
        for key, value in victim_options.items()
        if any(fnmatch(key, pattern) for pattern in victim.code_options)
    }
    with blame(f"victim {config.victim.name}"):
        victim_options |= {key: _loaded(value) for key, value in references.items()}
        victim.check(task, victim_options)
    if getattr(attacker, "sees_learner", False) and victim.replica(task, victim_options) is None:
        raise InputError(
            f"attacker {config.attacker.name} reads the victim's Q-table, so it needs victim=q-learning"
        )
    defence, defence_config = _defence(config.defence, task)
    resolved = {
        "env": Component(name=config.env.name, **env_options),
        "victim": Component(name=config.victim.name, **victim_options),
        "attacker": Component(name=config.attacker.name, **attacker_options),
        "defence": defence_config,
        "placement": config.placement or victim.placement,
    }
    if not (config.episodes or config.steps):
        resolved |= length or {victim.unit: victim.default_length}
    return Plan(config.model_copy(update=resolved), task, victim, attacker, references, defence)


def _defence(chosen: DefenceConfig, task: Task) -> tuple[Any, DefenceConfig]:
    if chosen.name == "none":
        if chosen.options:
            raise UnknownKeyError(f"defence.{min(chosen.options)} is set, but the defence is none.")
        return None, chosen
    defence = component("defence", chosen.name, task)
    options = _options("defence", defence, chosen, task.defaults.get(chosen.name, {}))
    if "share" in options:
        raise InputError(f"defence {chosen.name} cannot have an option `share`; it reads view.share")
    return defence, DefenceConfig(name=chosen.name, share=chosen.share, **options)


def component(kind: Kind, name: str, task: Task) -> Any:
    """The class that runs under this name on this task."""
    if name in REGISTRY[kind]:
        candidates = map(resolve_name, REGISTRY[kind][name].paths)
    elif ":" in name:
        candidates = map(plugins.load, [name])
    else:
        raise InputError(f"{unknown(kind, name, REGISTRY[kind])} It also takes file.py:Class.")
    shortfalls = []
    for candidate in candidates:
        if kind == "victim" and not (inspect.isclass(candidate) and issubclass(candidate, Victim)):
            raise InputError(f"victim {name} {WHAT_A_VICTIM_IS}")
        if kind == "victim" and inspect.isabstract(candidate):
            raise InputError(
                f"victim {name} lacks the methods {', '.join(sorted(candidate.__abstractmethods__))}"
            )
        method = {"attacker": "poison", "defence": "filter"}.get(kind)
        if method and not (hasattr(candidate, method) and inspect.signature(candidate).parameters):
            raise InputError(f"{kind} {name} must be a class with __init__(view) and {method}(steps)")
        needs = frozenset(getattr(candidate, "needs", ())) if kind == "defence" else needs_of(candidate)
        if strange := needs - NEEDS.keys():
            raise unknown(f"need of {kind} {name}:", min(strange), NEEDS)
        estimated = {"model"} if kind == "attacker" and task.estimable else set()
        if not (lacking := needs - task.offers - estimated):
            return candidate
        shortfalls.append(lacking)
    lacking = min(shortfalls, key=lambda lacking: (bool(lacking & {"finite", "continuous"}), len(lacking)))
    words = " and ".join(NEEDS[need] for need in sorted(lacking))
    raise InputError(f"{kind} {name} needs {words}, which {task.name} does not have")


def _options(kind: str, cls: Any, chosen: Component, defaults: Mapping[str, Any]) -> dict[str, Any]:
    with blame(f"{kind} {chosen.name}"):
        return check_options(cls, 1, overlay(plain(defaults), chosen.options), kind)


def _loaded(value: Any) -> Any:
    if isinstance(value, list):
        return [_loaded(item) for item in value]
    return plugins.load(value) if isinstance(value, str) and ":" in value else value
