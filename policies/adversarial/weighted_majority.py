"""Randomized Weighted Majority: follow the experts in proportion to how seldom they were wrong.

It assumes full feedback in which every arm is right or wrong. It is `hedge` with
epsilon = 1 - exp(-eta), and has the same bound. For graded outcomes, or to have the rate tune
itself to the data, choose `hedge`.

Littlestone and Warmuth, "The weighted majority algorithm" (1994). The default epsilon and the bound
are not theirs: see `hedge`.
"""

import math

from pydantic import Field

from policies.adversarial.hedge import ExpertsPolicy


class WeightedMajority(ExpertsPolicy):
    """For full feedback of right or wrong: each mistake shrinks an arm's weight.

    >>> from policies.learning.preview import probabilities_after
    >>> probabilities_after(WeightedMajority(epsilon=0.5), {"a": [1, 1, 0], "b": [0, 0, 0]})
    {'a': 0.8, 'b': 0.2}
    """

    name = "weighted_majority"
    needs_binary_rewards = True
    choosing_parameters = frozenset({"epsilon", "horizon"})

    epsilon: float | None = Field(
        None, gt=0, lt=1, description="A mistake multiplies a weight by 1 - epsilon", examples=[0.1]
    )

    def fixed_rate(self, arms: int) -> float | None:
        return -math.log1p(-self.epsilon) if self.epsilon else super().fixed_rate(arms)
