"""Numbers and times as people spell them.

`1,234` and `01/02/2027` each have two readings. A parser takes the column's convention. If that is
None and the readings differ, it raises `AmbiguousError`.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from typing import Self

from service.domain.times import DateOrderError, parse_moment

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})
"""How programs write an absent number or time, in lower case."""

_BOOLEANS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER_SIGNS = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"})
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?P<whole>\d*|[1-9]\d{{0,2}}([{group} '])\d{{3}}(?:\2\d{{3}})*)"
        rf"(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}


@dataclass(frozen=True)
class Conventions:
    """What the user's options say about a file. Where one is None, the column's values decide."""

    decimal: str | None = None
    """The decimal mark: "." or ","."""
    dates: str | None = None
    """The order in dates such as 01/02/2027: "dmy" or "mdy"."""
    encoding: str = "utf-8-sig"
    names: str | None = None
    """"loose" if `red` and `Red` are one name, "exact" if they are two."""


class AmbiguousError(ValueError):
    """The text has two readings."""


class WrittenNumber(float):
    """A number that keeps its spelling, in case it is a name: the arm 1.10 is not the arm 1.1."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def text_of(value: object) -> str:
    """A JSON value as a name: spelled as it was in the file."""
    return ("true" if value else "false") if isinstance(value, bool) else str(value)


def number_readings(text: str) -> dict[str, float]:
    """The number that the text is, under each decimal mark that makes it one."""
    text = text.translate(_NUMBER_SIGNS)
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if match := pattern.fullmatch(text):
            ungrouped = text.replace(match[2], "") if match[2] else text
            with suppress(ValueError):  # a sign or a mark with no digits
                readings[mark] = float(ungrouped.replace(mark, "."))
    return readings


def parse_number(text: str, decimal: str | None = None) -> float:
    if decimal == "." and "_" not in text:
        try:  # the usual case, and several times quicker than the patterns
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    readings = number_readings(text)
    if not readings:
        raise ValueError("is not a number; write digits only, with no unit, currency or %")
    if decimal is None and len(set(readings.values())) > 1:
        low, high = sorted(readings.values())
        raise AmbiguousError(f"could be {low:g} or {high:g}; pass --decimal . or --decimal ,")
    if decimal is not None and decimal not in readings:
        raise ValueError(f"is not a number in a column whose decimal mark is '{decimal}'")
    number = readings[decimal or next(iter(readings))]
    if not math.isfinite(number):
        raise ValueError("is too large")
    return number


def parse_time(text: str, dates: str | None = None) -> float:
    """Seconds since 1970. A time without a zone is in UTC."""
    try:
        moment = parse_moment(text, dates)
    except DateOrderError as error:
        raise AmbiguousError(f"{error}; pass --dates dmy or mdy") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def whole_number_marks(text: str) -> list[str]:
    """The decimal marks under which the text is a count: 1,200 cannot be 1.2."""
    return [mark for mark, value in number_readings(text).items() if value.is_integer()]
