import math

import pytest

from service.domain.reward_sums import possible_sum


@pytest.mark.parametrize(
    ("total", "count", "clip", "stored"),
    [
        (3, 5, False, 3),
        (-5, 5, False, -5),
        (10 + 1e-12, 5, False, 10),
        (10.001, 5, False, None),
        (-5.001, 5, False, None),
        (0, 0, False, 0),
        (1, 0, False, None),
        (7, 1, False, None),
        (7, 1, True, 2),
        (7, 2, True, None),
        (math.inf, 5, False, None),
    ],
)
def test_the_sums_of_rewards_from_minus_1_to_2(total, count, clip, stored):
    assert possible_sum(total, count, -1, 2, clip) == stored
