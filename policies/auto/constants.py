"""Every constant of `auto` without context. docs/reference/auto.md says where they came from.

An event is one click, or as many amounts as tell as much as one click.
"""

import numpy as np


class Tuned:
    """Chosen for low regret in simulations. `python -m loadtest.tuning fit` searches over these."""

    # noise
    noise_prior_events = 10.0  # Events until an arm's own variance counts as much as all arms'.

    # trend
    level_step = 0.28  # The usual relative change in the level from one span to the next.
    volatile_variance = 0.018  # The level's variance, over a reward's, at volatility 0.5.
    flat_prior_count = 128.0  # Observations of a flat level assumed, as early levels are noise.

    # shrinkage of amounts
    max_nonzero_share = 0.5  # Amounts are pooled only if fewer of the rewards are nonzero,
    min_nonzero_count = 10.0  # and only once more than this many are.

    # discounting
    change_odds = 0.25  # The prior odds that the experiment has had a change.
    change_share = 0.25  # The share of a change applied at each edge, as several edges see it.
    drift = 0.0045  # Change assumed even if none is seen, as a share of the spread squared.
    max_drift_spread = 0.4  # The largest relative spread of the arms that counts for that.
    price_drift_spread = 0.1  # The spread that counts for that when the arms are prices.
    age_discount = 0.16  # The share of their weight that the oldest data lose in the end.
    age_discount_decisions = 7_000.0  # The decisions after which they have lost half of that.

    # shrinkage
    prior_spread = 0.5  # The relative difference between arms that is expected before any data.
    spread_tilt = 9.5  # Tilts that prior upwards. It takes about this many arms to outweigh it.

    # demand
    log_demand_variance = 0.1  # Before any data. It sets how soon a price stops counting as new.

    # allocation
    extra_decisions = 8_500.0  # The decisions that even a new experiment expects to make.
    width = 1.22  # The factor on squared confidence widths, at the reference size.
    width_arms_power = -0.66  # How that factor scales with the number of arms.
    width_events_power = -0.11  # How it scales with the events for each arm.
    horizon = 0.072  # An arm's horizon as a share of the decisions, at the reference size.
    horizon_arms_power = 1.04  # How that share scales with the number of arms.
    horizon_events_power = 0.44  # How it scales with the events for each arm.
    min_relative_events = 0.05  # The events count as at least this multiple of the reference,
    max_relative_events = 150.0  # and as at most this one.
    optimism = 0.8  # The share of its confidence width that is added to an arm's upper bound.
    sharpness = 9.0  # How fast an arm's weight falls once the target is outside its width.
    price_softening = 2.5  # Lowers the sharpness with prices: a fitted curve can be too sure.
    trend_softening = 3.4  # Lowers it under a trend, so that arms run side by side.
    confounding_share = 0.9  # The share of `Trend.confounding` that does not average out.
    mature_count = 5_000.0  # Observations until softening and confounding count in full.
    count_power = 0.3  # An arm's weight grows with its observations, by this power.

    # allocation: the floor
    retries = 10.0  # Decisions that poor arms share while the experiment grows e times older.
    min_retries = 0.3  # The fewest of those for one arm.
    max_retries = 0.8  # The most of those for one arm.
    floor_offset = 10.0  # Decisions for each arm added to the age, to keep early floors low.
    restart = 6.0  # The factor on retries after rewards fall by one standard deviation.
    max_restart = 8.0  # The largest such factor.
    streak_count = 50.0  # How many of an arm's latest observations can raise its floor.
    streak_power = 2.3  # The power on their likelihood ratio.
    max_floor = 0.1  # The highest floor, as a share of the leader's weight.


class Grids:
    """The scales and candidate values that the model works with. The search leaves them alone."""

    reference_arms = 8  # The number of arms at which `width` and `horizon` hold as given.
    reference_events = 150  # The events for each arm at which they do.
    level_spans = np.array([64.0, 256.0, 1024.0, 4096.0])  # Decisions that a level averages over.
    volatility_power = 4  # How abruptly volatility goes from 0 to 1.
    change_variances = 6.0 ** -np.arange(1, 6)  # Of a change, as shares of a reward's variance.
    older_era_weight = 0.1  # In a test for change, each era weighs this much of the next newer.
    recent_share = 0.1  # About so much of the traffic is in the contextual model's recent sums.
    log_spreads = np.log(2) * np.arange(-6.0, 4.0)  # Relative deviations between arms, as logs.
    curve_deviations = np.array([2.0, 1.5, 0.5, 0.15, 0.07])  # Of log demand's level, slope, etc.
    roughness = np.array([0.02, 0.06, 0.18, 0.5, 1.4])  # Deviations of a price from the curve.


class Guards:
    """These keep the arithmetic finite and the work bounded. They are not meant to be tuned."""

    tiny = 1e-12  # Added to counts and variances that are divided by.
    small = 1e-9  # The least dispersion or demand, and the least distance of a rate from 0 and 1.
    rounding = 1e-14  # A variance below this share of the squared mean is rounding error.
    min_count_per_event = 0.01  # For rewards that hardly vary.
    min_amount_variance = 1e-3  # Amounts with a lower relative variance count as all alike.
    max_level = 9.0  # The largest level, up or down, that is noted with a decision.
    max_log_odds = 200.0  # Of a change, so that the odds do not overflow.
    newton_steps = 3  # In fitting a demand curve.
    newton_range = (-1.5, 1.0)  # The furthest that one of them moves log demand, down and up.
    start_points, start_decay = 9, 5  # The first step starts from averages near so many prices.
    max_demand = 0.9  # Higher demand is taken to be as noisy as this, and never free of noise.
    cached_leaders = 32  # For how many leaders a strategy keeps the arms' weights.


class StoredFormat:
    """Stored sums were made with these, so a change would need a migration."""

    era_lengths = tuple(2**power for power in (5, *range(7, 16), 17, 19))  # At most; newest first.
    ipw_scale, ipw_offset = 0.17, 0.05  # A row's IPW weight is scale / (offset + probability).
