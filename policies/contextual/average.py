"""What each arm would earn if it were served in every context that the traffic has had."""

import numpy as np

from policies.contextual import recency
from policies.contextual.fit import Fit
from policies.contextual.model import ArmFits, Posterior
from policies.core.moments import NO_WEIGHT
from policies.core.problem import Floats
from policies.features.layout import Layout

_MISFIT = 0.25
"""Lines and sums of effects can be wrong where an arm was not served. So up to half of what the
model moves an arm's own mean by is in doubt, at two standard errors."""


def over_contexts(fit: Fit) -> tuple[Floats, Floats]:
    """(K,) each: the mean reward, and how many observations of all the traffic it is worth.

    Every other term averages zero over the traffic, so this is the arm's constant. The prior is
    broad, so that an arm counts as unknown in contexts that it was kept from.
    """
    posterior = _broad_posterior(fit)
    changed = "recent" in fit.state and recency.after_change(fit, posterior)
    if changed:
        fit, posterior = changed, _broad_posterior(changed)
    evidence, variance = fit.evidence, posterior.covariance[:, 0, 0]
    mean = evidence.centre + evidence.scale * posterior.mean[:, 0]
    own = evidence.centre + evidence.scale * evidence.moment[:, 0] / (evidence.count + NO_WEIGHT)
    if not _is_saturated(Layout.of(fit.problem)):
        # A line can predict the impossible, but an arm earned what it did on its share.
        share = 0.0 if changed else evidence.count / (evidence.count.sum() + NO_WEIGHT)
        mean = mean.clip(share * own, share * own + 1 - share)
        variance = variance + (_MISFIT * (mean - own) / evidence.scale) ** 2
    return mean.clip(0, 1), (evidence.count > NO_WEIGHT) / variance


def _is_saturated(layout: Layout) -> bool:
    """Whether every context has a mean of its own, so that the model cannot be the wrong one."""
    return not layout.numbers and len(layout.sizes) <= 1 + bool(layout.pairs)


def _broad_posterior(fit: Fit) -> Posterior:
    """Together, an arm's features may explain as much as all the variance of the rewards."""
    group, alike = fit.basis.group, np.ones((fit.problem.arms, 1))
    own = np.where(group == 0, 1.0, 1 / max(group[-1], 1))
    return Posterior(ArmFits(fit.evidence, alike, own, alike[:, 0]), own[None])
