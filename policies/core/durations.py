"""Durations as users write them: seconds, or text such as `90s`, `10m`, `24h` and `7d`."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainValidator

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?)\s*(ms|[smhdw])?\s*", re.IGNORECASE)
_LONGEST_SECONDS = 10 * 366 * 86400
_LONGEST_HALF_LIFE = 1e15


def seconds_in(duration: object) -> float:
    if isinstance(duration, str) and (match := _DURATION.fullmatch(duration)):
        duration = float(match[1]) * _SECONDS[(match[2] or "s").lower()]
    if isinstance(duration, bool) or not isinstance(duration, int | float):
        raise ValueError("should be a number of seconds, or text such as 90s, 10m, 24h or 7d")
    if not 0 <= duration <= _LONGEST_SECONDS:
        raise ValueError("should be from 0 to 10 years")
    return float(duration)


def _half_life(value: object) -> float | str:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value)):
        if not match[2]:
            value = float(match[1])
        elif seconds_in(value) > 0:
            return match[1] + match[2].lower()
    if isinstance(value, int | float) and value is not True and 1 <= value <= _LONGEST_HALF_LIFE:
        return float(value)
    raise ValueError("should be a number of decisions (1 or more), or a duration such as '6h'")


Seconds = Annotated[
    float,
    BeforeValidator(seconds_in, json_schema_input_type=float | str),
    Field(examples=["1h"]),
]

HalfLife = Annotated[float | str, PlainValidator(_half_life, json_schema_input_type=float | str)]
"""A number of decisions, or a duration as text."""
