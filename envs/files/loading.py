"""An instance file of any kind, with the options that complete it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from envs.errors import InputError, blame, warn_once
from envs.files.amendments import amended, with_model
from envs.files.entries import start_distribution
from envs.finite.arrays import Arrays, is_table, read_arrays
from envs.finite.instances import from_arrays, states_of
from envs.finite.planning import derived_scale
from envs.names import Names
from envs.options import Count, DiscountFactor, NonNegative, Positive
from envs.policy import FiniteTarget
from envs.task import Task


def from_file(
    path: Path,
    name: str,
    *,
    horizon: Count | None = None,
    discount: DiscountFactor | None = None,
    start: Any = None,
    terminal: Any = None,
    target: Any = None,
    reward_noise: NonNegative = 0.0,
    reward_scale: Positive | None = None,
) -> Task:
    """An instance file or a table of transitions. The options replace what the file says.

    `start` is a state, a list of them or a mapping to probabilities. `terminal` lists a table's end states.
    """
    content, names = _content(path, terminal)
    if "losses" in content:  # They lie in [0, 1], so the file states no scale.
        if start is not None:
            raise InputError("a schedule of losses takes no env.start")
        task = from_content(content | ({"horizon": horizon} if horizon else {}), name, reward_noise)
        return amended(
            replace(task, reward_scale=reward_scale or task.reward_scale), discount=discount, target=target
        )
    if discount is not None:
        content |= {"discount": discount, "horizon": None}
    elif horizon is None and content.get("discount") is not None and content.get("horizon") is not None:
        raise InputError(
            "has both 'horizon' and 'discount', but a task with a discount never ends. Drop one. "
            "To cut its simulated episodes off, set env.horizon"
        )
    elif horizon is None and is_table(path):
        raise InputError("a table does not say how long the task lasts: set env.discount or env.horizon")
    content |= {
        key: value for key, value in {"horizon": horizon, "reward_scale": reward_scale}.items() if value
    }
    if target is not None:
        content = {key: value for key, value in content.items() if not key.startswith(("target", "allowed"))}
    if start is not None or content.get("initial") is None:
        content["initial"] = _initial(content, names or Names(), start, name)
    # A derived scale depends on the target, which needs the task.
    waits = target is not None and content.get("reward_scale") is None
    task = from_arrays(content, name, reward_noise, names=names, reward_scale=1.0 if waits else None)
    task = amended(task, target=target)
    if waits and task.model is not None and isinstance(task.target, FiniteTarget):
        return with_model(task, reward_scale=derived_scale(task.model, task.target.actions))
    return task


def from_content(content: Mapping[str, Any], name: str, reward_noise: float = 0.0) -> Task:
    """The arrays of an instance, or of a schedule."""
    if "losses" not in content:
        return from_arrays(content, name, reward_noise)
    if reward_noise:
        raise InputError("a schedule of losses takes no reward_noise")
    from envs.adversarial import files

    return files.from_arrays(content, name)


def _content(path: Path, terminal: Any) -> tuple[dict[str, Any], Names | None]:
    if not is_table(path) and "next_state" not in (content := read_arrays(path)):
        if terminal is not None:
            raise InputError("env.terminal is for rows of transitions. Arrays have the key 'terminal'")
        return content, None
    from envs.files import rows  # It imports pandas.

    return rows.as_arrays(rows.read_rows(path) if is_table(path) else rows.checked_rows(content), terminal)


def _initial(content: Mapping[str, Any], names: Names, start: Any, name: str) -> np.ndarray:
    arrays = Arrays(content, content)
    terminal = arrays.flags("terminal", "S") if "terminal" in arrays else np.zeros(states_of(arrays), bool)
    if start is None:
        warn_once(f"{name}: episodes start in every state alike, since env.start is not set.")
    with blame("env.start"):
        return start_distribution(start, names, terminal)
