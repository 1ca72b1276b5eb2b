"""`testbed list`."""

import inspect
import textwrap
from pkgutil import resolve_name
from typing import Any

from envs.errors import unknown
from testbed.registry import REGISTRY
from testbed.settings import yaml_files

TITLES = {"env": "Environments", "attacker": "Attackers", "victim": "Victims", "defence": "Defences"}


def everything() -> str:
    sections = {
        f"{TITLES[kind]} ({kind}=NAME)": {name: entry.summary for name, entry in entries.items()}
        for kind, entries in REGISTRY.items()
    }
    sections["Sweeps (testbed sweep NAME)"] = {
        name: textwrap.shorten("".join(yaml_files.question_of(path).partition("?")[:2]), 85)
        for name, path in yaml_files.shipped().items()
    }
    lines = []
    for title, entries in sections.items():
        width = max(map(len, entries), default=0)
        lines += [title, *(f"  {name:{width}}  {summary}" for name, summary in entries.items()), ""]
    return "\n".join([*lines, "`testbed list NAME` shows one's options. file.py:Name loads your own."])


def details(name: str) -> str:
    for kind, entries in REGISTRY.items():
        if name in entries:
            return "\n\n".join(_described(kind, name, resolve_name(path)) for path in entries[name].paths)
    sweeps = yaml_files.shipped()
    if name not in sweeps:
        raise unknown("name", name, [*sweeps, *(known for entries in REGISTRY.values() for known in entries)])
    return sweeps[name].read_text("utf-8")


def _described(kind: str, name: str, component: Any) -> str:
    from envs.task import NEEDS
    from testbed.settings.validation import function_of, options_of

    needs = ", ".join(NEEDS[need] for need in sorted(getattr(component, "needs", ())))
    documented = component if inspect.isclass(component) else function_of(component)
    options = options_of(component, int(kind != "env")).model_fields
    lines = [
        f"{kind}={name}" + (f"  (needs {needs})" if needs else ""),
        "",
        inspect.getdoc(documented) or "",
        "",
    ]
    lines += [
        f"  {kind}.{key}={'null' if field.default is None else field.default}"
        for key, field in options.items()
    ]
    return "\n".join(lines).rstrip()
