"""YAML 1.2, in which `3e-4` is a number and `no` is a word. Nothing in it is ever run."""

import io
import re
from contextlib import suppress
from importlib import resources
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, NodeEvent

from envs.errors import InputError, unknown

MAX_BYTES = 2**22
MAX_VALUES = 10**6
"""After aliases are expanded."""
MAX_DEPTH = 32
TOO_MUCH = f"holds more than {MAX_VALUES:,} values, or nests them more than {MAX_DEPTH} deep"


def shipped() -> dict[str, Path]:
    folder = Path(str(resources.files("tune_configs")))
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def locate(config: str | Path) -> Path:
    """A file, or the name of a shipped sweep."""
    path = Path(config).expanduser()
    if path.is_file():
        return path.absolute()
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{config}: no such file")
    if path.name not in shipped():
        raise unknown("config", path.name, shipped())
    return shipped()[path.name]


def read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is larger than the limit of {MAX_BYTES:,} bytes")
        content = parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise InputError("must hold a mapping of keys to values")
    return content


def parse(text: str | bytes) -> Any:
    _check_size(text)
    try:
        content = YAML(typ="safe", pure=True).load(text)
    except Exception as error:  # Besides its own, the parser lets those of `int` and `date` through.
        problem, mark = getattr(error, "problem", None) or error, getattr(error, "problem_mark", None)
        raise InputError(f"not valid YAML{f' at line {mark.line + 1}' if mark else ''}: {problem}") from None
    level, count = [content], 0
    for _ in range(MAX_DEPTH):
        containers = [item for item in level if isinstance(item, dict | list)]
        count += sum(map(len, containers))
        if count > MAX_VALUES:
            break
        if not (
            level := [v for item in containers for v in (item.values() if isinstance(item, dict) else item)]
        ):
            return content
    raise InputError(TOO_MUCH)


def _check_size(text: str | bytes) -> None:
    """Counts with the compiled parser, which is far faster than the one that knows all of YAML 1.2."""
    nodes = depth = 0
    with suppress(YAMLError, UnicodeError):
        for event in YAML(typ="safe").parse(text):
            nodes += isinstance(event, NodeEvent)
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            if nodes > MAX_VALUES or depth > MAX_DEPTH:
                raise InputError(TOO_MUCH)


def dump(content: Any) -> bytes:
    yaml, stream = YAML(typ="safe"), io.BytesIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(content, stream)
    return stream.getvalue()


def question_of(path: Path) -> str:
    """The first comment of a sweep file, if only blank lines and YAML's own markers come before it."""
    text = path.read_text("utf-8-sig", errors="replace")
    lines = (re.sub(r"^(%.*|---)", "", line).strip() for line in text.splitlines())
    comment = takewhile(lambda line: line.startswith("#"), dropwhile(lambda line: not line, lines))
    return " ".join(line.lstrip("# ") for line in comment)
