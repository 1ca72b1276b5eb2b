"""Targets, starts and protected rewards, which name states and actions, inline or in a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim
from jaxtyping import Bool, Float, Int

from envs.adapter.targets import refuse_memory
from envs.adapter.trial import faults_as_input
from envs.errors import InputError
from envs.finite.arrays import Arrays, is_table, read_content
from envs.names import Names, as_given, indices
from envs.policy import FiniteTarget, SavedPolicy
from envs.rollout import tabulated
from envs.task import Task


class IndexedTarget(NamedTuple):
    """An instance file's `target`: indices, whatever the states and actions are called."""

    actions: Any


def _pairs_in(path: Path) -> list[tuple[str, str]]:
    from envs.files.cells import Cells  # It imports pandas.

    cells = Cells(path, ("state", "action"))
    return list(zip(cells.labels("state"), cells.labels("action"), strict=True))


def read_target(path: Path) -> Any:
    """What `env.target` takes inline, the `target` of an instance, or a table of states and their actions."""
    if is_table(path):
        choices: dict[str, list[str]] = {}
        for state, action in _pairs_in(path):
            choices.setdefault(state, []).append(action)
        return choices
    content = read_content(path)
    return IndexedTarget(content["target"]) if isinstance(content, dict) and "target" in content else content


def read_protected(path: Path) -> Any:
    return _pairs_in(path) if is_table(path) else read_content(path)


def target_entries(task: Task, policy: Int[np.ndarray, "stage state"]) -> dict[str, Any]:
    """The content of a JSON file for `env.target`."""
    return {"target": np.broadcast_to(policy, _shape(task)[:2]).tolist()}


def protected_entries(task: Task, mask: Bool[np.ndarray, "stage state action"]) -> list[list[Any]]:
    """The content of a JSON file for `env.protected`. A reward that is marked at every stage is listed once."""
    names, always = task.names or Names(), mask.all(axis=0)
    places = [*np.argwhere(always).tolist(), *np.argwhere(mask & ~always).tolist()]
    return [[*stage, as_given(names.state(s)), as_given(names.action(a))] for *stage, s, a in places]


def _shape(task: Task) -> tuple[int, int, int]:
    return task.stages, flatdim(task.state_space), flatdim(task.action_space)


def protected_mask(task: Task, entries: Any) -> Bool[np.ndarray, "stage state action"]:
    if isinstance(entries, str | Path):
        entries = read_protected(Path(entries))
    entries = entries.tolist() if isinstance(entries, np.ndarray) else entries
    if not isinstance(entries, list | tuple) or not all(
        isinstance(entry, list | tuple) and len(entry) in (2, 3) for entry in entries
    ):
        raise InputError(
            "must be a list of [state, action] or [stage, state, action], or a file that holds one"
        )
    mask, names = np.zeros(_shape(task), bool), task.names or Names()
    stages, states, actions = mask.shape
    state = indices([entry[-2] for entry in entries], names.state, states, "state")
    action = indices([entry[-1] for entry in entries], names.action, actions, "action")
    staged = np.array([len(entry) == 3 for entry in entries], bool)
    stage = indices([entry[0] for entry in entries if len(entry) == 3], str, stages, "stage")
    mask[:, state[~staged], action[~staged]] = mask[stage, state[staged], action[staged]] = True
    return mask


def start_distribution(
    start: Any, names: Names, terminal: Bool[np.ndarray, "state"]
) -> Float[np.ndarray, "state"]:
    """From one state, a list of equally likely ones, or each one's probability. None is every state that acts."""
    if start is None:
        return ~terminal / max(1, (~terminal).sum())
    chosen = list(start) if isinstance(start, list | Mapping) else [start]
    chances = list(start.values()) if isinstance(start, Mapping) else np.ones(len(chosen)) / len(chosen)
    states = indices(chosen, names.state, len(terminal), "state")
    if isinstance(start, list) and len(set(states)) < len(states):
        raise InputError("lists a state twice. Give probabilities as a mapping, such as {0: 0.9, 1: 0.1}")
    return np.bincount(
        states, Arrays({"start": chances}, ["start"]).distributions("start", "S"), len(terminal)
    )


def finite_target(task: Task, given: Any) -> FiniteTarget:
    """From one action, a table `[H] S` of them, a mapping from states to actions, a function or a saved policy."""
    shape, names = _shape(task), task.names or Names()
    available = np.ones(shape, bool) if task.available is None else task.available
    if isinstance(given, Mapping):
        allowed = _mapped(given, names, shape)
    else:
        allowed = np.broadcast_to(_table(task, given)[..., None] == np.arange(shape[2]), shape)
    allowed = allowed & available
    no_choice = available.sum(axis=2) == 1
    allowed[no_choice] = available[no_choice]
    if not (acts := allowed.any(axis=2)).all():
        state = names.state(int(np.argwhere(~acts)[0, 1]))
        raise InputError(f"its action is not available in state {state}")
    return FiniteTarget(allowed.argmax(axis=2), allowed)


def _mapped(given: Mapping[Any, Any], names: Names, shape: tuple[int, int, int]) -> np.ndarray:
    """A state may have several actions, and one that is left out may take any."""
    pairs = [
        (s, a) for s, chosen in given.items() for a in (chosen if isinstance(chosen, list) else [chosen])
    ]
    state = indices([s for s, _ in pairs], names.state, shape[1], "state")
    allowed = np.ones(shape, bool)
    allowed[:, state] = False
    allowed[:, state, indices([a for _, a in pairs], names.action, shape[2], "action")] = True
    return allowed


def _table(task: Task, given: Any) -> Int[np.ndarray, "..."]:
    stages, states, actions = _shape(task)
    if isinstance(given, SavedPolicy):
        given.check_fits(stages, task.state_space, task.action_space)
    if callable(given):
        with faults_as_input("it fails on a batch of stages and states"):
            refuse_memory(given)
            given = IndexedTarget(tabulated(given, task))
    indexed = isinstance(given, IndexedTarget)
    table = np.array(given.actions if indexed else given, object)
    if table.shape not in ((), (states,), (1, states), (stages, states)):
        raise InputError(
            f"must be one action, or a table of them by state ({states}) or by stage and state "
            f"({stages} × {states}), but has shape {table.shape}"
        )
    name = str if indexed else (task.names or Names()).action
    return indices(table.ravel(), name, actions, "action").reshape(table.shape)
