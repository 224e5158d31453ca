"""Detects that the world has changed, with no half-life to tune.

A second table of products weighs each decision by a power of its number, so it favours recent ones
and never has to be decayed. An arm whose recent rewards are far from what its whole history
predicts is fitted to the recent sums instead.
"""

from dataclasses import replace

import numpy as np

from policies.contextual import constants, products
from policies.contextual.model import JointPosterior
from policies.contextual.regression import Regression
from policies.core.problem import Floats

_SQUARED_WEIGHT = (constants.RECENCY_POWER + 1) / (2 * constants.RECENCY_POWER + 1)
"""The sum of squared weights over the sum of weights, when the newest is one."""


def weight(decisions: Floats | float) -> Floats:
    """The weight of a decision that was made after this many others."""
    return np.power(np.add(decisions, 1.0), constants.RECENCY_POWER)


def after_change(fit: Regression, posterior: JointPosterior) -> Regression | None:
    """The fit without the history that no longer holds, or None if all of it does."""
    stats, width = fit.stats, len(fit.basis.terms)
    table, newest = fit.state["recent"][fit.layer], weight(fit.progress.decisions)
    totals = products.first_row(table, width) / newest
    count, terms, rewards = totals[:, 0], totals[:, :-1] @ fit.basis.terms, totals[:, -1]
    errors = (rewards - stats.centre * count) / stats.scale - np.vecdot(terms, posterior.mean)
    # Where rewards are rare, one or two more than expected must not look like a change.
    variances = posterior.arms.noise * (_SQUARED_WEIGHT * np.abs(count) + 2 * stats.rarity)
    surprise = errors**2 / variances - constants.CHANGE_ERRORS**2
    if surprise.max() <= 0:
        return None
    recent = products.unpack(table, width) / newest
    kept = np.exp(-np.maximum(surprise, 0.0) / 2)[:, None, None]
    return replace(fit, sums=kept * fit.sums + (1 - kept) * recent)
