"""The options that the tuned algorithms honour, with their types and defaults."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field, StrictBool, TypeAdapter, ValidationError

from envs.errors import InputError
from envs.options import Count, Index, NonNegative, Positive, Probability


def _in_order(points: list[tuple[int, float]]) -> list[list[float]]:
    if points[0][0] != 0 or any(before[0] >= after[0] for before, after in pairwise(points)):
        raise ValueError("the steps of a schedule must rise from 0")
    return [list(point) for point in points]


Rate = Annotated[NonNegative, Field(allow_inf_nan=False)]
Amount = Annotated[Rate, Field(gt=0)]
RateSchedule = Rate | Annotated[list[tuple[Index, Rate]], Field(min_length=2), AfterValidator(_in_order)]
"""A number, or RLlib's `[[step, value], ...]`, which is interpolated."""
Buffer = Literal["EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"]


def scheduled(schedule: float | list[list[float]], step: int | np.ndarray) -> float | np.ndarray:
    if not isinstance(schedule, list):
        return schedule
    steps, values = np.transpose(schedule)
    return np.interp(step, steps, values)


class Option(NamedTuple):
    kind: Any
    default: Any
    on_finite: Any = None
    """The default on finite tasks, where it differs."""
    own: bool = False
    """Whether it is ours, and not a setting of RLlib's."""


class Group(dict[str, Option]):
    """Options under one key, such as `model_config`. The user's entries are laid over the defaults."""


OptionTable = Mapping[str, Option | Group]

CODE = ("callbacks_*", "*_connector", "learner_class", "env_runner_cls")
"""Patterns of RLlib's settings that take classes or functions."""

COMMON: OptionTable = {
    "stock": Option(bool, False, own=True),
    "device": Option(Literal["cpu", "cuda"], "cpu", own=True),
    "scale_rewards": Option(bool, True, own=True),
    # RLlib's own option, which its new API stack ignores.
    "clip_rewards": Option(StrictBool | Amount | None, None, own=True),
    "scale_observations": Option(Literal["bounds", "running", "none"], "bounds", own=True),
    "gamma": Option(Probability, 0.99),
    "num_env_runners": Option(Index, 0),
    "num_cpus_per_env_runner": Option(Amount, 1.0),
    "num_gpus_per_env_runner": Option(Rate, 0.0),
    "custom_resources_per_env_runner": Option(dict[str, Positive], {}),
}

OFF_POLICY: OptionTable = {
    **COMMON,
    "updates_per_step": Option(Amount, 1.0, 0.25, own=True),
    "training_intensity": Option(Positive | None, None),
    "num_envs_per_env_runner": Option(Count, 1, 8),
    "rollout_fragment_length": Option(Count | Literal["auto"], 64, 16),
    "num_steps_sampled_before_learning_starts": Option(Index, 1000),
    "replay_buffer_config": Group(type=Option(Buffer, "EpisodeReplayBuffer"), capacity=Option(Count, 10**6)),
}


def network(width: int, activation: str, **more: Option) -> Group:
    return Group(
        fcnet_hiddens=Option(Annotated[list[Count], Field(min_length=1)], [width, width], [64, 64]),
        fcnet_activation=Option(str, activation),
        **more,
    )


def resolve(
    table: OptionTable, given: Mapping[str, Any], finite: bool, prefix: str = "victim."
) -> dict[str, Any]:
    """Every option of the table, checked, and with them whatever else was given."""
    options = dict(given)
    for name, option in table.items():
        if isinstance(option, Group):
            entries = validated(dict[str, Any], given.get(name, {}), prefix + name)
            options[name] = resolve(option, entries, finite, f"{prefix}{name}.")
        elif name in given:
            options[name] = validated(option.kind, given[name], prefix + name)
        else:
            options[name] = option.on_finite if finite and option.on_finite is not None else option.default
    return options


def validated(kind: Any, value: Any, key: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        reasons = dict.fromkeys(problem["msg"] for problem in error.errors())
        raise InputError(f"{key} cannot be {value!r}: {'; or '.join(reasons).lower()}") from None
