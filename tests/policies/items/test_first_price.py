import numpy as np
import pytest

from policies.core.problem import Contexts
from policies.items.catalogue import Catalogue, Items
from policies.items.prices import ItemTerms
from policies.items.table import FeatureKinds


def describe(catalogue, prices, past):
    blank = np.full(len(prices), np.nan)
    terms = ItemTerms(np.array(prices, float), blank, blank, blank)
    features = Contexts(np.zeros((len(prices), 0)), np.zeros((len(prices), 0), np.int64))
    zeros = np.zeros(len(prices), np.int64)
    return catalogue.describe(Items(["mug"] * len(prices), terms, features), zeros, zeros, past)


@pytest.mark.parametrize(
    ("batches", "past", "first"),
    [
        ([[0, 10, 20]], False, 10),
        ([[0], [10], [20]], False, 10),
        ([[10, 20], [30]], True, 20),
    ],
)
def test_a_list_price_is_measured_from_the_first_that_was_not_free(batches, past, first):
    catalogue = Catalogue(FeatureKinds(), FeatureKinds())
    for prices in batches:
        row = describe(catalogue, prices, past)[0]
    moved = catalogue.moved(np.array([row, row, 0]), np.array([40.0, 0, 40]))
    np.testing.assert_allclose(moved, [np.log(40 / first), 0, 0])
