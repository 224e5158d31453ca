import numpy as np
import pytest

from policies.core.problem import Problem
from policies.core.totals import likely_squares


@pytest.mark.parametrize(("seen", "variance"), [(0, 4.0), (1, 4.0), (1000, 0.004)])
def test_few_rewards_that_are_alike_do_not_make_an_import_noiseless(seen, variance):
    # Rewards of 0 or 5 with a mean of 1 have a variance of 4. Those seen were all 1.
    known, count = np.full((1, 4), float(seen)), np.array([100.0])
    squares = likely_squares(Problem(1, high=5), known, count, total=count)
    assert squares / count - 1 == pytest.approx(variance)
