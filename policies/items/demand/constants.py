"""The constants that were chosen in simulations. docs/reference/catalogue-model.md says how."""


class Tuned:
    """`python -m loadtest.tuning catalogue` measures what a change to any of these is worth."""

    # priors
    group_variance = 1.2  # Of elasticities, that all of the items' features explain together.
    context_variance = 0.3  # The same, for the features of the context.
    kink_share = 0.05  # The variance of groups' kinks, over that of their elasticities.

    # exploration
    aversion = 0.7  # Profit is marked down by so many variances, so near steps come first.
    exploration = 0.62  # An arm so many standard deviations behind has 1/e of the top share.
    own_doubt = 0.7  # How far doubt about the item itself counts, beside that about its groups.
    thrift = 1.3  # The power of an item's margin by which doubt about its groups counts for less.
