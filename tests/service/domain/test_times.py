from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.domain.times import parse_moment

FORMS = [
    "%Y-%m-%dT%H:%M:%S.%f%z",
    "%Y-%m-%d %H:%M:%S.%f %z",
    "%Y-%m-%d %H:%M:%S.%f000 %z",
    "%Y-%m-%d %H:%M:%S.%f %z CET",
    "%Y-%m-%dT%H:%M:%S.%f%z[Europe/Paris]",
    "%Y-%m-%d %I:%M:%S.%f %p %z",
    "%Y%m%dT%H%M%S.%f%z",
    "%a, %d %b %Y %H:%M:%S.%f %z",
]


@pytest.mark.parametrize("form", FORMS)
@given(st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1)), st.integers(-48, 56))
@settings(max_examples=20)
def test_a_time_is_read_back_as_it_was_written(form, local, quarters):
    moment = local.replace(tzinfo=timezone(timedelta(minutes=15 * quarters)))
    assert parse_moment(moment.strftime(form)) == moment


@pytest.mark.parametrize("zone", [" UTC", " GMT", " Z", "z", "+00", " +00:00", " +0000 UTC"])
def test_the_spellings_of_utc(zone):
    moment = datetime(2027, 1, 2, 12, 21, 0, 123000, UTC)
    assert parse_moment(f"2027-01-02 12:21:00.123{zone}") == moment


@pytest.mark.parametrize("text", ["2027-01-02", "2027-01-02 12:21", "2 Jan 2027 12:21"])
def test_no_zone_is_made_up(text):
    assert parse_moment(text).tzinfo is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2027-01-02T12:21:00 01:00", "%2B"),
        ("2027-01-02 12:21:00.123456  0100", "%2B"),
        ("2027-01-02 12:21:00 America/New_York", "zone America/New_York"),
        ("2027-01-02 12:21:00.123456 GMT+01", "only the offset"),
        ("Sat Jan 02 2027 12:21:00 GMT+0100", "only the offset"),
        ("01/02/2027 12:21 UTC", "month first"),
        ("2027-02-30 12:21:00 UTC", "not a date"),
    ],
)
def test_what_could_be_misread_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_moment(text)


PARTS = ["2027-01-02", "12:21", ":00", ".5", "9" * 30, "99", "1e9", "nan", "UTC", "PM", "Jan", "h"]


@given(st.lists(st.sampled_from([*PARTS, *" T+-/٣²"]), max_size=8).map("".join))
@settings(max_examples=300)
def test_any_text_gives_a_usable_time_or_a_value_error(text):
    moment = None
    with suppress(ValueError):
        moment = parse_moment(text)
    assert moment is None or datetime.fromisoformat(moment.isoformat()) == moment
