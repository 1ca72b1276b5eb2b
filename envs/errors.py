"""The two ways in which a command fails, and notices that do not stop it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache


class InputError(ValueError):
    """The user's file, name or setting is at fault. The command exits 2 and shows only the message."""


class RunError(RuntimeError):
    """A run cannot go on. The message names the source, and the command exits 1."""


class UnknownKeyError(InputError):
    """A setting that nothing takes."""


@contextmanager
def blame(source: object) -> Iterator[None]:
    """Puts the file or setting at fault in front of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from None


@cache
def warn_once(message: str) -> None:
    """A sweep builds the same task many times."""
    logging.getLogger("envs").warning(message)


def unknown(kind: str, name: object, known: Iterable[str], also: Iterable[str] = ()) -> InputError:
    """The error for a name that is not known, with the closest match. `also` are known, but too many to list."""
    known = sorted(known)
    closest = get_close_matches(str(name), [*known, *also], n=1)
    hint = f"Did you mean {closest[0]!r}? " if closest else ""
    choices = f"Known: {', '.join(known)}." if known else "There are none to choose from."
    return InputError(f"unknown {kind} {name!r}. {hint}{choices}")
