"""From a request's bytes to a model, or to an error that names the field and the fix."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from inspect import isclass
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from service.domain import limits
from service.domain.errors import InvalidRequest, LimitExceeded

Name = Annotated[str, StringConstraints(min_length=1, max_length=limits.NAME_LENGTH)]
Number = Annotated[float, Field(strict=True)]
Amount = Annotated[float, Field(strict=True, ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)]
Flag = Annotated[bool, Field(strict=True)]


class Model(BaseModel):
    """The base of the API's bodies. It refuses unknown fields and numbers that are not finite."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


M = TypeVar("M")  # a pydantic model or a TypedDict

_ERRORS_SHOWN, _ERRORS_READ = 5, 50_000
_SUGGESTED_AMONG = 50  # names
_SUGGESTED_PAIRS = 10_000  # of characters to compare
_EXAMPLES = {  # added to pydantic's message for that type of error
    "float_type": ", such as 1 or 0.5, without quotes",
    "int_type": ", such as 2, without quotes",
    "bool_type": ": true or false, without quotes",
    "list_type": ", in [square brackets]",
    "timezone_aware": ", as in 2027-01-31T14:30:00Z",
}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_validator: Callable[[Any], Any] = cache(lambda model: TypeAdapter(model).validator)
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as signed bytes


def parse(model: type[M], body: bytes) -> M:
    if len(body) > 2 * limits.JSON_DEPTH and _too_deep(body):
        raise LimitExceeded(f"The body is nested more than {limits.JSON_DEPTH} deep; flatten it.")
    try:
        parsed: M = _validator(model).validate_json(body)
    except ValidationError as error:
        raise _refusal(model, error) from None
    return parsed


def validate(model: type[M], value: object) -> M:
    try:
        valid: M = _validator(model).validate_python(value)
    except ValidationError as error:
        raise _refusal(model, error) from None
    return valid


def validate_field(model: type[M], value: object) -> M:
    """`validate` for use inside a validator, from which pydantic expects a ValueError."""
    try:
        return validate(model, value)
    except InvalidRequest as error:
        raise ValueError(str(error)) from None


def _refusal(model: type, error: ValidationError) -> InvalidRequest:
    if error.error_count() > _ERRORS_READ:
        return InvalidRequest(f"The body has {error.error_count()} unknown or invalid fields.")
    errors = error.errors(include_url=False, include_input=False, include_context=False)
    past_limit = any(each["type"] in ("too_long", "string_too_long") for each in errors)
    return (LimitExceeded if past_limit else InvalidRequest)(describe(errors, model))


def describe(errors: Sequence[Any], model: type | None = None) -> str:
    # A misspelt field is also a missing one, and the misspelling is the more useful to hear of.
    errors = sorted(errors, key=lambda error: error["type"] != "extra_forbidden")
    lines = [_describe_one(error, model) for error in errors[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        lines.append(f"and {len(errors) - _ERRORS_SHOWN} more")
    return "; ".join(lines)


def suggestion(name: str, known: Collection[str]) -> str:
    """Gives none among many or long names: matching is slow, and each item of a batch may ask."""
    if len(known) > _SUGGESTED_AMONG or len(name) * sum(map(len, known)) > _SUGGESTED_PAIRS:
        return ""
    near = get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    return f" (did you mean {near[0]!r}?)" if near else ""


def alternatives(name: str, known: Collection[str]) -> str:
    return suggestion(name, known) or f" (known: {', '.join(known) or 'none'})"


def _describe_one(error: Any, model: type | None) -> str:
    path = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part[: limits.NAME_LENGTH]}"
        for part in error["loc"]
    ).removeprefix(".")
    message: str = error["msg"].removeprefix("Value error, ") + _EXAMPLES.get(error["type"], "")
    if error["type"] == "extra_forbidden" and model is not None:
        *parents, name = error["loc"]
        for parent in parents:
            model = next(_models_in(_fields(model).get(str(parent))), model)
        message = f"unknown field{alternatives(name, _fields(model))}"
    elif error["type"] == "json_invalid":
        return f'The body must be JSON, with names and text in "double quotes". {message}'
    elif not path and error["type"] != "value_error":
        path = "body"
    return f"{path}: {message}" if path else message


def _fields(model: type) -> dict[str, Any]:
    if issubclass(model, BaseModel):
        return {name: field.annotation for name, field in model.model_fields.items()}
    return model.__annotations__


def _models_in(annotation: Any) -> Iterator[type]:
    if is_typeddict(annotation) or (isclass(annotation) and issubclass(annotation, BaseModel)):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _too_deep(body: bytes) -> bool:
    """Counts the brackets outside strings, after two quick tests that clear most bodies."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = body.translate(None, _NOT_STRUCTURE)
    if len(marks) <= limits.JSON_DEPTH:
        return False
    marks = marks.replace(b'""', b"")
    if len(marks.replace(b"{}", b"")) < limits.JSON_DEPTH:
        return False
    brackets = re.sub(rb'"[^"]*"?', b"", marks).translate(_DEPTH_STEPS)
    depths = np.frombuffer(brackets, np.int8).cumsum(dtype=np.int32)
    return bool(depths.max(initial=0) > limits.JSON_DEPTH)
