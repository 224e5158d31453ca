"""What decisions say about an item's curve, as sums.

Given that a visit bought, it saw each arm with a chance in proportion to that arm's probability
times its relative demand. The item's popularity, the season and any delay cancel out of that. Its
log likelihood is expanded to second order at the curve that was believed when the decision was
made, so it can be added to a sum, and taken out again.
"""

from typing import NamedTuple

import numpy as np

from policies.core.problem import Floats
from policies.items.demand.curve import ELASTICITY, ITEM_SHAPE
from policies.items.table import Rows

SCORE, INFORMATION, NOISE, WIDTH = slice(0, 3), slice(3, 9), 9, 10
"""The columns of evidence. NOISE is the variance that the elasticity's score was seen to have."""
PRECISION = INFORMATION.start
"""The column of the information on the elasticity."""
UPPER = np.triu_indices(3)
SQUARE = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
"""These pack a symmetric matrix into six numbers, and unpack it."""

ROW = np.dtype(
    [
        ("evidence", "<f8", (WIDTH,)),
        ("units", "<f8"),
        ("exposure", "<f8"),  # visits, each counted by the relative demand at its price
        ("implied", "<f4"),  # `implied_elasticity` at its first decision, or 0 before that
    ]
)
NOTE = np.dtype(
    [
        ("contrast", "<f4", (3,)),  # the arm's basis, less the mean over buyers
        ("covariance", "<f4", (6,)),  # of the basis, over buyers
        ("curve", "<f4", (3,)),  # the item's, without the context
        ("relative", "<f4"),
        ("expected", "<f4"),  # a guess of the units; any guess is unbiased, a good one is quieter
        ("weight", "<f2"),  # this and the next two are as in `Beliefs`
        ("log_margin", "<f2"),
        ("implied", "<f2"),
        ("context", "<f2"),  # what the context added to the elasticity
    ]
)

WORKING_VARIANCE = 0.3
"""Items are weighed for their groups as if their elasticities varied this much around them. The
true variance is learned, but weights that followed it would take a pass over every item."""
_LEAST_ERROR = 0.15
"""Of a guess of the units. Otherwise a few lucky guesses would pass for noiseless data."""


class Message(NamedTuple):
    """For n curves, the log likelihood `score @ curve - curve @ information @ curve / 2`."""

    score: Floats
    """(n, 3)"""
    information: Floats
    """(n, 3, 3)"""


def of_sales(notes: Rows, units: Floats, squared_error: Floats | None = None) -> Floats:
    """(n, WIDTH) evidence, with the score taken at each note's own curve. NaN units give none."""
    weight = np.where(np.isnan(units), 0.0, notes["weight"].astype(np.float64))
    units, expected = np.fmax(units, 0), notes["expected"].astype(np.float64)
    if squared_error is None:
        squared_error = (units - expected) ** 2 + least_squared_error(expected)
    evidence = np.empty((len(notes), WIDTH))
    evidence[:, SCORE] = (weight * (units - expected))[:, None] * notes["contrast"]
    evidence[:, INFORMATION] = (weight * units)[:, None] * notes["covariance"]
    evidence[:, NOISE] = weight**2 * squared_error * notes["covariance"][:, ELASTICITY]
    return evidence


def least_squared_error(expected: Floats) -> Floats:
    return (_LEAST_ERROR * expected) ** 2


def unpacked(evidence: Floats) -> Message:
    return Message(evidence[:, SCORE], evidence[:, INFORMATION.start + SQUARE])


def from_zero(evidence: Floats, curves: Floats) -> Floats:
    """Evidence whose scores were taken at (n, 3) `curves`, with them taken at zero instead."""
    moved = evidence.copy()
    moved[:, SCORE] += np.matvec(unpacked(evidence).information, curves)
    return moved


def trust(precision: Floats, noise: Floats) -> Floats:
    """One over the dispersion: 1 if each order is one unit, and less if sales come in lumps."""
    return np.maximum(precision, 0) / (np.abs(noise) + 1e-12)


def own_message(evidence: Floats) -> Message:
    """What items' summed evidence says about their own curves."""
    return unpacked(evidence * trust(evidence[:, PRECISION], evidence[:, NOISE])[:, None])


def group_message(evidence: Floats) -> Message:
    """What it says about their groups' curves. However popular, an item is only one example."""
    score, information = own_message(evidence)
    kept = np.linalg.inv(np.eye(3) + information @ (WORKING_VARIANCE * ITEM_SHAPE))
    return Message(np.matvec(kept, score), kept @ information)
