import numpy as np
import pytest

from policies.core.empirical_bayes import log_likelihood, posterior_means, prior_mean

VALUES = np.array([1.0, 2.0, 6.0])


def test_with_equal_precision_the_likeliest_variance_is_the_sample_variance_less_the_noise():
    grid = np.linspace(0, 20, 201)[:, None]
    likeliest = grid[log_likelihood(VALUES, np.full(3, 0.5), grid).argmax(), 0]
    assert likeliest == pytest.approx(VALUES.var(ddof=1) - 2)


def test_a_value_as_noisy_as_the_prior_moves_half_way_and_one_without_data_all_the_way():
    precision = np.array([0.5, 0.5, 0.0])
    assert prior_mean(VALUES, precision, 2.0) == pytest.approx(1.5)
    np.testing.assert_allclose(posterior_means(VALUES, precision, 2.0), [1.25, 1.75, 1.5])
