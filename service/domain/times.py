"""Parses times in the forms that people, programs and data warehouses write."""

import re
from contextlib import suppress
from datetime import UTC, datetime

_LONGEST = 100
_UNIX_TIME = re.compile(r"\d+(?:[.,]\d+)?")
_ISO_LIKE = re.compile(
    r"(\d{4}-\d\d-\d\d[T _]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?"
    # Go and Java add the zone's name after its offset.
    r"(?:(Z|UTC|GMT)|([+-]\d\d(?::?[0-5]\d)?)(?: [A-Z]{3,5}|\[[\w/+-]+\])?)?"
)
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2(?:\d{4}|\d\d)(?!\d)")
_UNSIGNED_OFFSET = re.compile(r":\d\d(?:[.,]\d+)?(?: [AP]M)? +(?:0\d|1[0-4])(?::?\d\d)?$")
_NAME_AND_OFFSET = re.compile(r":\d\d.*(?:[A-Z]{3}|[Zz])[+-][0:]*[1-9]")
_REGION = re.compile(r"[A-Z][A-Za-z]+/[A-Z][A-Za-z_/]+")
_NOT_A_DATE = "is not a date; write it like 2027-01-31 or 2027-01-31T14:30:00Z"
_NAMED_ZONE = "names the zone {}; write its offset instead, like +01:00"


class DateOrderError(ValueError):
    """A date such as 01/02/2027 has two readings."""


def parse_moment(text: str, dates: str | None = None) -> datetime:
    """Naive if the text gives no zone. `dates` is the order in 01/02/2027: "dmy" or "mdy"."""
    if text[10:11] in ("T", " ") and " " not in text[11:]:
        try:  # the usual form, without the patterns' cost
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    if _UNIX_TIME.fullmatch(text) and len(text) != len("20270102"):
        return datetime.fromtimestamp(_unix_seconds(float(text.replace(",", "."))), UTC)
    if match := _ISO_LIKE.fullmatch(text := text.replace("\u2212", "-")):
        local, utc, offset = match.groups("")
        text = local + ("Z" if utc else offset)
    if match or " " not in text:  # else `fromisoformat` may pass over a word, such as PM
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return _parse_free_form(text, dates)


def date_orders(text: str) -> list[str]:
    """The orders in which the text's day and month make sense."""
    match = _DAY_AND_MONTH.search(text)
    if not match:
        return []
    return [order for order, month in (("dmy", match[3]), ("mdy", match[1])) if int(month) <= 12]


def _unix_seconds(number: float) -> float:
    # From 1973 to 2286, the ranges of seconds, milli-, micro- and nanoseconds do not overlap.
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= number / per_second < 1e10:
            return number / per_second
    raise ValueError("is not a Unix time; if it is a spreadsheet's, format the column as dates")


def _parse_free_form(text: str, dates: str | None) -> datetime:
    from dateutil import parser

    if len(text) > _LONGEST:
        raise ValueError(_NOT_A_DATE)
    if _UNSIGNED_OFFSET.search(text):  # the parser would take it for the time of day
        raise ValueError("has an offset with no sign; in a URL, write + as %2B")
    if _NAME_AND_OFFSET.search(text):  # POSIX and people give GMT+1 opposite meanings
        raise ValueError("has both a zone's name and an offset; write only the offset")
    if region := _REGION.search(text):
        raise ValueError(_NAMED_ZONE.format(region[0]))
    orders = date_orders(text)
    if dates and orders and dates not in orders:
        raise ValueError(f"is not a date in a column whose order is {dates}")
    try:
        # The parser fills gaps from `default`, so two defaults show an incomplete date.
        readings = {
            parser.parse(text, default=default, dayfirst=order == "dmy", tzinfos=_zone)
            for order in ([dates] if dates and orders else orders or ["ymd"])
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        }
    except (parser.ParserError, ArithmeticError):
        readings = set()
    if len(readings) == 1:
        return readings.pop()
    if len(readings) == len(orders) == 2:
        raise DateOrderError("could have the day or the month first")
    raise ValueError(_NOT_A_DATE)


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(_NAMED_ZONE.format(name))
    if offset and abs(offset) >= 24 * 3600:
        raise ValueError(_NOT_A_DATE)
    return offset
