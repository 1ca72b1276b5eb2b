"""Checks settings against pydantic models and against the signatures of components."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from envs.errors import InputError, unknown

M = TypeVar("M", bound=BaseModel)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def validate(model: type[M], values: Any, prefix: str = "") -> M:
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
        error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    # The rest of a location names the branch of a union, which means nothing to a user.
    path, fields = [], _fields(model)
    for part in error["loc"]:
        if isinstance(part, str) and part not in fields:
            if error["type"] == "extra_forbidden":
                stem = prefix + "".join(f"{step}." for step in path)
                raise unknown("key", stem + part, [stem + name for name in fields]) from None
            break
        path.append(part)
        fields = _fields(fields[part].annotation) if isinstance(part, str) else fields
    key = prefix + ".".join(map(str, path))
    if error["type"] == "missing":
        raise InputError(f"{key} is missing") from None
    if error["type"] == "value_error":
        raise InputError(str(error["ctx"]["error"])) from None
    raise InputError(f"{key}={error['input']!r:.80}: {error['msg'][0].lower()}{error['msg'][1:]}") from None


def _fields(annotation: Any) -> dict[str, Any]:
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation.model_fields
    return {name: field for part in get_args(annotation) for name, field in _fields(part).items()}


@cache
def options_of(component: Callable[..., Any], given: int) -> type[BaseModel]:
    """The parameters of `component` after the first `given`, which the testbed supplies, as a model."""
    parameters = list(inspect.signature(component).parameters.values())[given:]
    if inspect.isclass(component):
        hints = get_type_hints(component.__init__, include_extras=True)
    else:
        hints = get_type_hints(
            component if inspect.isroutine(component) else component.__call__, include_extras=True
        )  # type: ignore[operator]
    fields: dict[str, Any] = {
        p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
        for p in parameters
        if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
    }
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    config = ConfigDict(
        extra="allow" if takes_any else "forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
    )
    return create_model("Options", __config__=config, **fields)


def check_options(
    component: Callable[..., Any], given: int, options: Mapping[str, Any], kind: str
) -> dict[str, Any]:
    """The options with their defaults filled in."""
    return dict(validate(options_of(component, given), options, f"{kind}."))
