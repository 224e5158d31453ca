"""Numbers on any scale, as piecewise-linear curves through knots that the traffic chooses.

A number's first column says that it is present. Each further one is a ramp that climbs from 0 to
1 between two neighbouring knots, so no value, however large, can swamp the sums.

The first distinct values become the knots. Later, a value out of range adds a knot at that end
and retires an inner one. Neither step puts a knot between values already seen, so the new columns
are linear in the old ones and the sums can be carried over exactly.

`knots` and `traffic` are (numbers, room). Traffic counts the values above the previous knot and
up to this one; it is zero where there is no knot yet. At an end it is negative once an outlier has
been clipped there, which closes that end for good.
"""

from collections.abc import Iterator

import numpy as np

from policies.core.problem import Bools, Floats

_LARGEST = 1e300
"""Values are held within this, so that their differences stay finite."""
_HEADROOM = 0.25
"""A new end knot overshoots by this share, so a number that keeps growing seldom moves it."""
_ROOM_FOR_OUTLIERS = 4


def encode(values: Floats, knots: Floats, traffic: Floats) -> Floats:
    """From (n, numbers) values to (n, numbers, room) columns. A missing value is all zeros."""
    starts, widths = np.full(knots.shape, -2 * _LARGEST), np.ones(knots.shape)
    starts[:, 1:] = knots[:, :-1]
    np.subtract(knots[:, 1:], knots[:, :-1], out=widths[:, 1:], where=traffic[:, 1:] != 0)
    starts[traffic == 0] = np.inf
    ramps: Floats = _bounded(values)[:, :, None] - starts
    with np.errstate(over="ignore"):
        ramps /= widths
    np.fmax(ramps, 0.0, out=ramps)
    return np.minimum(ramps, 1.0, out=ramps)


def observe(values: Floats, knots: Floats, traffic: Floats) -> Iterator[tuple[int, Floats]]:
    """Count (n, numbers) values, moving knots in place.

    Yields each number whose knots moved, with the matrix that turns old columns into new ones.
    """
    values = _bounded(values)
    in_range = ~_needs_knot(values, knots, traffic).any(axis=0)
    _count(np.where(in_range, values, np.nan), knots, traffic)
    for number in np.flatnonzero(~in_range).tolist():
        one = slice(number, number + 1)
        before = knots[number, traffic[number] != 0]
        _follow(values[:, one], knots[one], traffic[one])
        yield number, _change(before, knots.shape[1], knots[number], traffic[number])


def fewer(knots: Floats, traffic: Floats, room: int) -> tuple[Floats, Floats, Floats]:
    """One number's knots and traffic in less room, with the matrix as from `observe`."""
    before = knots[traffic != 0]
    places, counts = before, traffic[traffic != 0]
    while len(places) > room:
        places, counts = _without_outlier(places, counts, room) or _without_least_used(
            places, counts
        )
    places, counts = (np.pad(each, (0, room - len(each))) for each in (places, counts))
    return places, counts, _change(before, len(knots), places, counts)


def _change(before: Floats, old_room: int, knots: Floats, traffic: Floats) -> Floats:
    at_old_knots = encode(before[:, None], knots[None], traffic[None])[:, 0].T
    change = np.zeros((len(knots), old_room))
    change[:, : len(before)] = np.diff(at_old_knots, prepend=0.0)
    return change


def _bounded(values: Floats) -> Floats:
    return np.minimum(np.maximum(values, -_LARGEST), _LARGEST)


def _needs_knot(values: Floats, knots: Floats, traffic: Floats) -> Bools:
    needs = ((values < knots[:, 0]) & (traffic[:, 0] > 0)) | (
        (values > knots[:, -1]) & (traffic[:, -1] > 0)
    )
    has_room = traffic[:, -1] == 0
    if has_room.any():
        known = (values[:, :, None] == np.where(traffic != 0, knots, np.nan)).any(axis=2)
        needs = np.where(has_room, ~known & ~np.isnan(values), needs)
    return needs


def _count(values: Floats, knots: Floats, traffic: Floats) -> None:
    edges = np.where(traffic != 0, knots, np.inf)
    edges[:, -1] = np.inf
    at_most = (values[:, :, None] <= edges).sum(axis=0)
    at_most[:, 1:] -= at_most[:, :-1].copy()
    traffic += np.sign(traffic) * at_most


def _follow(values: Floats, knots: Floats, traffic: Floats) -> None:
    """Take one number's values in order, stopping at each that needs a knot."""
    while (waiting := np.flatnonzero(_needs_knot(values, knots, traffic))).size:
        _count(values[: waiting[0]], knots, traffic)
        _add_knot(float(values[waiting[0], 0]), knots[0], traffic[0])
        values = values[waiting[0] + 1 :]
    _count(values, knots, traffic)


def _is_outlier(value: float, knots: Floats, traffic: Floats) -> bool:
    """A few values say little about the range, so an outlier among them must be far wilder."""
    spans = 30 if np.abs(traffic).sum() >= 30 else 1e6
    return bool(abs(value - knots[0]) / spans > knots[-1] - knots[0])


def _add_knot(value: float, knots: Floats, traffic: Floats) -> None:
    room, used = len(knots), np.count_nonzero(traffic)
    place = int(knots[:used].searchsorted(value))
    if used == room:
        end, inner = (-1, (room - 1) // 2) if place else (0, room // 2)
        if room < _ROOM_FOR_OUTLIERS and _is_outlier(value, knots, traffic):
            # With no knot to spare, following an outlier would flatten all other values.
            traffic[end] = -traffic[end] - 1
            return
        beyond = value - knots[inner]
        value = min(max(value + _HEADROOM * beyond, -_LARGEST), _LARGEST)
    places, counts = np.insert(knots[:used], place, value), np.insert(traffic[:used], place, 1)
    if used == room:
        places, counts = _without_least_used(places, counts)
    knots[: len(places)], traffic[: len(places)] = places, counts


def _without_least_used(knots: Floats, traffic: Floats) -> tuple[Floats, Floats]:
    merged = np.abs(traffic[1:-1]) + np.abs(traffic[2:])
    least_used = int(merged.argmin()) + 1
    traffic = np.delete(traffic, least_used)
    traffic[least_used] = np.copysign(merged[least_used - 1], traffic[least_used])
    return np.delete(knots, least_used), traffic


def _without_outlier(knots: Floats, traffic: Floats, room: int) -> tuple[Floats, Floats] | None:
    """Drop an end knot that is an outlier and close that end. None if there is no such knot."""
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        if room < _ROOM_FOR_OUTLIERS and _is_outlier(knots[end], knots[rest], traffic[rest]):
            counts = traffic[rest].copy()
            counts[end] = -abs(counts[end]) - abs(traffic[end])
            return knots[rest], counts
    return None
