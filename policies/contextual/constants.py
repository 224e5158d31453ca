"""The constants of `auto` with context. They were set by hand, not fitted, while watching the
worlds and tables in docs/reference/context.md. Variances are shares of that of all rewards."""

import numpy as np

from policies.core.shares import normalized

# How much data an arm needs (`model`)
TRIAL_EVENTS = 10
"""An arm's trial is the observations in which it can expect this many events, such as clicks."""
AMPLE_EVENTS = 10
"""Traffic starts to count as ample at this many events for each coefficient of each arm."""

# Choosing (`adaptive`)
OPTIMISM = 0.5
"""An arm's index is its expected value plus this many standard errors."""
SPREAD = 0.24
"""An arm's share falls like a normal density of this width, in its own standard errors."""
WIDENING, HORIZON = 0.75, 0.1
"""As in Lai's index, a variance is multiplied by 1 + WIDENING x log(1 + HORIZON x the average
arm's observations / the observations behind the estimate)."""
UNSEEN_EVENTS, UNTRIED_VARIANCE = 4.0, 3.0
"""A few misses say less about a rare event than a normal error suggests. So with ample traffic, an
arm that has not had its trial in a context is credited with up to this many events. They count as
if its variance were at most this many times that after a trial."""
FEW_LATE = 3
"""Up to this many arms that arrive late are soon tried, so their share needs no limit."""
TRUSTED_FOR = 5000
"""At this many observations an arm, any arm may beat its forecast by the spread of all rewards."""

# Learning the prior (`relevance`)
BROAD, BROAD_FOR = 3.0, 300
"""The first fit's prior variance. It narrows past this many observations an arm, so that small
effects can be told from none."""
VARIANCES = np.exp(np.arange(-14.0, 2.0, 1.5))
"""The candidates for the prior variance of a group of terms."""
AROUND_TYPICAL = normalized((1 + np.square(np.log(VARIANCES / VARIANCES[:, None]) / 2) / 3) ** -2)
"""How likely each is, given the typical group's: Student's t on logs, so that any may stand out."""
CONSTANT_PRIOR = VARIANCES**0.25 * np.exp(-VARIANCES / 2)
"""How likely each is for the constant term."""
MOST_EXPLAINED = 10
"""Together, the features are unlikely to explain more than this many times the variance."""
LEAST_NOISE = 1e-3
LEAST_OWN = 40.0
"""With ample traffic, the least prior variance of an arm's own effect of context is this many
times that of its constant, divided by the cube of the number of such effects."""

# Detecting change (`recency`)
RECENCY_POWER = 8
"""Decision t weighs t to this power in the recent sums, so they cover about the last tenth."""
CHANGE_ERRORS = 3.0
"""Recent rewards that are more than this many standard errors off their forecast show a change."""
