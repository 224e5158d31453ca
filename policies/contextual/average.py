"""What each arm would earn if it were served in every context that the traffic has had."""

import numpy as np

from policies.contextual import recency
from policies.contextual.model import ArmFits, JointPosterior
from policies.contextual.regression import Regression
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats
from policies.features.layout import ColumnLayout

_MISFIT = 0.25
"""Lines and sums of effects can be wrong where an arm was not served. So this share of the model's
correction to an arm's own mean is added to its standard error."""


def over_contexts(fit: Regression) -> tuple[Floats, Floats]:
    """(K,) each: the mean reward, and its effective sample size.

    Every other term averages zero over the traffic, so this is the arm's constant. The prior is
    broad, so that an arm counts as unknown in contexts that it was kept from.
    """
    posterior = _broad_posterior(fit)
    changed = "recent" in fit.state and recency.after_change(fit, posterior)
    if changed:
        fit, posterior = changed, _broad_posterior(changed)
    stats, variance = fit.stats, posterior.covariance[:, 0, 0]
    mean = stats.centre + stats.scale * posterior.mean[:, 0]
    own = stats.centre + stats.scale * stats.moment[:, 0] / (stats.count + NO_WEIGHT)
    if not _is_saturated(ColumnLayout.of(fit.problem)):
        # A line can predict the impossible, but an arm earned what it did on its share.
        share = 0.0 if changed else stats.count / (stats.count.sum() + NO_WEIGHT)
        mean = mean.clip(share * own, share * own + 1 - share)
        variance = variance + (_MISFIT * (mean - own) / stats.scale) ** 2
    return mean.clip(0, 1), (stats.count > NO_WEIGHT) / variance


def _is_saturated(layout: ColumnLayout) -> bool:
    """Whether every context has a mean of its own, so that the model cannot be the wrong one."""
    return not layout.numbers and len(layout.sizes) <= 1 + bool(layout.pairs)


def _broad_posterior(fit: Regression) -> JointPosterior:
    """Together, an arm's features may explain as much as all the variance of the rewards."""
    group, alike = fit.basis.group, np.ones((fit.problem.arms, 1))
    own = np.where(group == 0, 1.0, 1 / max(group[-1], 1))
    return JointPosterior(ArmFits(fit.stats, alike, own, alike[:, 0]), own[None])
