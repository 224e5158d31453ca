"""The terms that the model regresses on, derived afresh from the traffic summed so far.

Every term but the constant averages zero, so a missing value counts as the average one and an
arm's constant is its mean. The terms of one feature are uncorrelated with each other.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats, Ints, Problem
from policies.features.layout import ColumnLayout

_NO_VARIANCE = 1e-9
_WIDEST_STEP = 6.0
"""A number's trend climbs at most this many typical steps between two knots, to limit outliers."""
_TREND_SIZE = 0.5
"""The standard deviation of a trend, which is that of an even two-way category."""
_MOST_TRAITS = 64
_PRICE_TRAITS = 6


@dataclass(frozen=True)
class Basis:
    """The linear map from a context's columns to the model's terms."""

    terms: Floats
    """(columns, D): encoded contexts times this are the terms. Term 0 is the constant."""
    group: Ints
    """(D,) Terms that share a prior variance: a category, a pair, a number's trend, its bends."""


def context_basis(layout: ColumnLayout, knots: Floats, traffic: Floats, pooled: Floats) -> Basis:
    """`pooled` is the matrix of products summed over the arms."""
    moments = pooled / max(pooled[0, 0], NO_WEIGHT)
    terms = np.zeros((layout.width, layout.width))
    group = np.zeros(layout.width, dtype=np.int64)
    terms[0, 0] = 1.0
    if layout.numbers:
        columns = np.arange(layout.width)[layout.number_columns].reshape(knots.shape)
        blocks = columns[:, :, None], columns[:, None, :]
        terms[blocks] = _number_terms(moments[blocks], knots, traffic)
        group[columns] = columns[:, :1] + (columns > columns[:, :1])
    cells = layout.cell_columns
    for size in set(layout.sizes):
        columns = np.array([each for each in cells[: len(layout.sizes)] if len(each) == size])
        blocks = columns[:, :, None], columns[:, None, :]
        terms[blocks] = _category_terms(moments[blocks])
    for (one, other), each in zip(layout.pairs, cells[len(layout.sizes) :], strict=True):
        block = slice(each.start, each.stop)
        terms[block, block] = _pair_terms(
            moments[block, block], layout.sizes[one], layout.sizes[other]
        )
    for each in cells:
        group[each.start : each.stop] = each.start
    used = terms.any(axis=0)
    return Basis(terms[:, used], np.unique(group[used], return_inverse=True)[1])


def _category_terms(moments: Floats) -> Floats:
    shares = np.maximum(moments.diagonal(axis1=1, axis2=2), 0.0)
    shares = shares / np.maximum(shares.sum(axis=1, keepdims=True), _NO_VARIANCE)
    centred = np.eye(moments.shape[1]) - shares[:, None, :]
    return _uncorrelated(centred, moments)


def _pair_terms(moments: Floats, rows: int, columns: int) -> Floats:
    """What the combinations of two categories add to the effects of each alone."""
    alone = np.hstack([np.eye(rows).repeat(columns, axis=0), np.tile(np.eye(columns), (rows, 1))])
    inverse = np.linalg.pinv(alone.T @ moments @ alone, _NO_VARIANCE, hermitian=True)
    beyond = np.eye(rows * columns) - alone @ inverse @ alone.T @ moments
    return _uncorrelated(beyond, moments)


def _number_terms(moments: Floats, knots: Floats, traffic: Floats) -> Floats:
    """A straight trend, and the bends that the ramps can add to it."""
    numbers, room = knots.shape
    moments = moments / np.maximum(moments[:, :1, :1], _NO_VARIANCE)  # where it was present
    centred = np.tile(np.eye(room)[:, 1:], (numbers, 1, 1))
    centred[:, 0] = -moments[:, 0, 1:]

    used = traffic[:, 1:] != 0
    steps = np.where(used, np.diff(knots), np.inf)
    middle = np.maximum(used.sum(axis=1, keepdims=True) - 1, 0) // 2
    typical = np.minimum(np.take_along_axis(np.sort(steps), middle, axis=1), 1e301)
    trend = centred @ (used * np.minimum(steps, _WIDEST_STEP * typical) / typical)[:, :, None]
    variance = trend.mT @ moments @ trend
    trend *= (variance > _NO_VARIANCE) / np.sqrt(np.maximum(variance, _NO_VARIANCE))

    bends = _uncorrelated(centred - trend @ (trend.mT @ moments @ centred), moments)
    return np.concatenate([_TREND_SIZE * trend, bends], axis=2)


def _uncorrelated(terms: Floats, moments: Floats) -> Floats:
    """Rotate each feature's terms, which does not change a ridge fit, and zero constant ones."""
    variances, rotation = np.linalg.eigh(terms.mT @ moments @ terms)
    rotated: Floats = terms @ (rotation * (variances > _NO_VARIANCE)[..., None, :])
    return rotated


@lru_cache(maxsize=32)
def arm_traits(problem: Problem) -> Floats:
    """(K, T): a constant, then features and prices as uncorrelated terms, largest first."""
    described = [np.zeros((problem.arms, 0))]
    if problem.features is not None:
        described.extend(_standardised(feature)[:, None] for feature in problem.features.T)
    if problem.prices is not None:
        # Cosines of the price's rank, the finer the smaller, make a smooth demand curve.
        rank = np.unique(problem.prices, return_inverse=True)[1]
        waves = np.arange(1, min(rank.max(), _PRICE_TRAITS) + 1)
        described.append(np.cos(np.pi * np.outer(rank + 0.5, waves) / (rank.max() + 1)) / waves**2)
    traits = np.hstack(described)
    if traits.size:
        variances, rotation = np.linalg.eigh(traits.T @ traits / problem.arms)
        traits = (traits @ rotation[:, variances > _NO_VARIANCE])[:, ::-1][:, :_MOST_TRAITS]
    return np.column_stack([np.ones(problem.arms), traits])


def _standardised(feature: Floats) -> Floats:
    """Centred, with outliers drawn in and missing values at the centre."""
    known, standard = ~np.isnan(feature), np.zeros(len(feature))
    values = feature[known] / 32  # so that no step below overflows
    if len(values) and np.ptp(values):
        offsets = values - np.median(values)
        limit = _WIDEST_STEP * np.quantile(np.abs(offsets[offsets != 0]), 0.5, method="lower")
        clipped = np.clip(offsets, -limit, limit) / limit
        standard[known] = _TREND_SIZE * (clipped - clipped.mean()) / clipped.std()
    return standard
