"""Options, and types of values, that several commands take."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click

from service.files.tables.cells import parse_time

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def integer_option(
    name: str, default: int, least: int = 1, most: int | None = None, help: str | None = None
) -> Decorator:
    kind = click.IntRange(least, most)
    return click.option(name, type=kind, default=default, show_default=True, help=help)


def float_option(name: str, default: float, least: float, most: float, help: str) -> Decorator:
    kind = NumberRange(least, most)
    return click.option(name, type=kind, default=default, show_default=True, help=help)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed_option = integer_option("--seed", 0, least=0)
pending_option = click.option(
    "--include-pending",
    is_flag=True,
    help="Use decisions whose windows are open too. This understates late rewards.",
)
first_position_option = click.option(
    "--first-position",
    type=click.IntRange(0, 1),
    default=1,
    help="0, if the file's slots count from 0.",
)


class NumberList(click.ParamType[list[float]]):
    """Two or more numbers in a range, with commas between them."""

    name = "numbers"

    def __init__(self, low: float = -1e12, high: float = 1e12) -> None:
        self.low, self.high = low, high

    def convert(self, value: Any, param: Any, ctx: Any) -> list[float]:
        numbers = [click.FLOAT.convert(part, param, ctx) for part in value.split(",")]
        if len(numbers) < 2 or not all(self.low <= number <= self.high for number in numbers):
            self.fail(f"give two or more numbers from {self.low:g} to {self.high:g}, with commas")
        return numbers


class NumberRange(click.FloatRange):
    """A number in a range. Click's own range lets NaN through."""

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        amount: float = super().convert(value, param, ctx)
        if math.isnan(amount):
            self.fail("should be a number")
        return amount


class Moment(click.ParamType[str]):
    """A time, or a duration such as 24h for that long ago. It becomes ISO 8601 text."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from policies.core.durations import seconds_in

        if value[-1:].isalpha():
            with suppress(ValueError):
                return datetime.fromtimestamp(time.time() - seconds_in(value), UTC).isoformat()
        try:
            return datetime.fromtimestamp(parse_time(value), UTC).isoformat()
        except (ValueError, OverflowError):
            self.fail(f"{value!r} should be like 2027-01-31, 2027-01-31T14:30:00Z or 24h (ago)")


def pairs(_context: click.Context, _option: click.Parameter, given: list[str]) -> dict[str, str]:
    """The callback of a repeatable NAME=VALUE option."""
    values: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{pair!r} should be NAME=VALUE")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        values[name] = value
    return values


def column_option(text: str) -> Decorator:
    return click.option(
        "--column", "renamed", metavar="FIELD=COLUMN", multiple=True, callback=pairs, help=text
    )


def without_empty(fields: dict[str, object]) -> dict[str, object]:
    """Leaves out the options that were not given, to make a request's body."""
    return {name: value for name, value in fields.items() if value not in (None, (), {})}
