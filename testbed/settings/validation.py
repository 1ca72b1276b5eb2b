"""Checks settings against pydantic models and against the signatures of components."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from envs.errors import InputError, UnknownKeyError, unknown

M = TypeVar("M", bound=BaseModel)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def validate(model: type[M], values: Any, prefix: str = "") -> M:
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
        error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    path, parent = _located(model, error["loc"])
    key = prefix + ".".join(map(str, path))
    if error["type"] == "extra_forbidden":
        stem = f"{key}." if path else prefix
        known = [stem + name for name in _fields(parent)]
        raise UnknownKeyError(unknown("key", f"{stem}{error['loc'][-1]}", known)) from None
    if error["type"] == "missing":
        raise InputError(f"{key} is missing") from None
    if error["type"] == "value_error":
        raise InputError(str(error["ctx"]["error"])) from None
    raise InputError(f"{key}={error['input']!r:.80}: {error['msg'][0].lower()}{error['msg'][1:]}") from None


def _located(kind: Any, location: tuple[int | str, ...]) -> tuple[list[int | str], Any]:
    """The keys of an error's location, and the type there. What follows them names a branch of a union."""
    path: list[int | str] = []
    for part in location:
        if get_origin(kind) is Annotated:
            kind = get_args(kind)[0]
        if get_origin(kind) in (dict, list):
            kind = get_args(kind)[-1]
        elif part in _fields(kind):
            kind = _fields(kind)[part].annotation
        else:
            break
        path.append(part)
    return path, kind


def _fields(annotation: Any) -> dict[Any, Any]:
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation.model_fields
    return {name: field for part in get_args(annotation) for name, field in _fields(part).items()}


def function_of(component: Any) -> Any:
    """The function that a call to `component` runs."""
    if inspect.isclass(component):
        return component.__init__
    return component if inspect.isroutine(component) else type(component).__call__


@cache
def options_of(component: Callable[..., Any], given: int) -> type[BaseModel]:
    """The parameters of `component` after the first `given`, which the testbed supplies, as a model."""
    parameters = list(inspect.signature(component).parameters.values())[given:]
    hints = get_type_hints(function_of(component), include_extras=True)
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
