"""Evidence from past sales, whose prices have no probabilities.

An item's share of visits at each price stands in for them. That takes the prices to have been
unrelated to demand, which no data can confirm.
"""

import numpy as np

from policies.core.problem import Floats, Ints
from policies.items.demand import evidence
from policies.items.demand.curve import ITEM_SHAPE, USUAL, USUAL_SPREAD, basis, relative_demand
from policies.items.demand.evidence import NOTE, UPPER, WORKING_VARIANCE
from policies.items.table import Rows
from policies.items.visits import PastSales

_STEPS = 4
_LONGEST_STEP = 1.5
"""Newton's method overshoots where a price sold nothing."""


def evidence_of(past: PastSales) -> tuple[Rows, Floats]:
    """A note for each row, as if it were a decision, and its evidence.

    The likelihood is expanded near its peak: the curve of all these items is found, and then each
    item's own.
    """
    items, item = np.unique(past.rows, return_inverse=True)
    terms, pooled = basis(past.log_ratio, past.moved), USUAL
    precision: Floats = np.eye(3) / USUAL_SPREAD**2
    for _ in range(_STEPS):
        found = summed(item, _at(past, item, terms, pooled)[1], len(items))
        score, information = (each.sum(axis=0) for each in evidence.own_message(found))
        pooled = _step(pooled, score, information, USUAL, precision)
    curves = np.tile(pooled, (len(items), 1))
    precision = np.linalg.inv(WORKING_VARIANCE * ITEM_SHAPE).astype(float)
    for _ in range(_STEPS):
        found = summed(item, _at(past, item, terms, curves[item])[1], len(items))
        curves = _step(curves, *evidence.own_message(found), pooled, precision)
    return _at(past, item, terms, curves[item])


def summed(item: Ints, values: Floats, items: int) -> Floats:
    """(items, c) sums of (n, c) values."""
    width = values.shape[1]
    cells = (item[:, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, values.ravel(), items * width).astype(float).reshape(items, width)


def _step(
    curves: Floats, score: Floats, information: Floats, prior: Floats, precision: Floats
) -> Floats:
    step = np.matvec(np.linalg.inv(information + precision), score + (prior - curves) @ precision)
    longest = np.abs(step).max(axis=-1, keepdims=True)
    moved: Floats = curves + step / np.maximum(longest / _LONGEST_STEP, 1)
    return moved


def _at(past: PastSales, item: Ints, terms: Floats, curves: Floats) -> tuple[Rows, Floats]:
    def item_total(values: Floats) -> Floats:
        return summed(item, values, item.max(initial=-1) + 1)[item]

    notes, units = np.zeros(len(item), NOTE), np.maximum(past.units, 0)
    relative = relative_demand(np.vecdot(terms, curves))
    exposure = (past.visits * relative)[:, None]
    buyers = exposure / (item_total(exposure) + 1e-300)
    contrast = terms - item_total(buyers * terms)
    expected = (buyers * item_total(units[:, None]))[:, 0]
    notes["contrast"], notes["curve"], notes["relative"] = contrast, curves, relative
    notes["covariance"] = item_total(buyers * contrast[:, UPPER[0]] * contrast[:, UPPER[1]])
    notes["expected"], notes["weight"] = expected, 1
    rate = expected / np.maximum(past.visits, 1e-300)
    squared_error = np.maximum(past.squares - 2 * rate * units + rate * expected, 0)
    squared_error += past.visits * evidence.least_squared_error(rate)
    return notes, evidence.of_sales(notes, units, squared_error)
