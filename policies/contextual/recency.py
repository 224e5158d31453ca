"""Noticing that the world has changed, with no half-life to tune.

A second table of products weighs decision number t by t^8. At any age of the experiment that
dwells on about its last tenth, and it never has to be decayed. An arm whose recent rewards are
far from what its whole history predicts is fitted to the recent sums instead.
"""

from dataclasses import replace

import numpy as np

from policies.contextual.fit import Fit
from policies.contextual.model import Posterior
from policies.core.problem import Floats
from policies.features import products

_POWER = 8
_SQUARED_WEIGHT = (_POWER + 1) / (2 * _POWER + 1)
"""The sum of squared weights over the sum of weights, when the newest is one."""
_CALM = 3.0
"""Up to this many standard errors, a surprise is chance."""


def weight(decisions: Floats | float) -> Floats:
    """Of a decision made after this many others."""
    return np.power(np.add(decisions, 1.0), _POWER)


def after_change(fit: Fit, posterior: Posterior) -> Fit | None:
    """The fit without the history that no longer holds, or None if all of it does."""
    evidence, width = fit.evidence, len(fit.basis.terms)
    table, newest = fit.state["recent"][fit.run], weight(fit.progress.decisions)
    totals = products.first_row(table, width) / newest
    count, terms, rewards = totals[:, 0], totals[:, :-1] @ fit.basis.terms, totals[:, -1]
    errors = (rewards - evidence.centre * count) / evidence.scale - np.vecdot(terms, posterior.mean)
    # Where rewards are rare, one or two more than expected must not look like a change.
    variances = posterior.arms.noise * (_SQUARED_WEIGHT * np.abs(count) + 2 * evidence.rarity)
    surprise = errors**2 / variances - _CALM**2
    if surprise.max() <= 0:
        return None
    recent = products.unpack(table, width) / newest
    kept = np.exp(-np.maximum(surprise, 0.0) / 2)[:, None, None]
    return replace(fit, sums=kept * fit.sums + (1 - kept) * recent)
