"""What the model comes to believe, and to serve.

An even split over the five steps tells an elasticity to about 6.5 / sqrt(sales). The tolerances
are about three times that.
"""

import numpy as np
import pytest

from policies.items.demand import NOTE, evidence
from policies.items.table import FeatureKinds
from policies.items.visits import PastSales
from tests.policies.items.teaching import STEPS, Taught, features

ITEMS = np.arange(200)
VISITS = ITEMS.repeat(50)
ALIKE = features([ITEMS * 0])


def test_the_evidence_of_one_order_by_hand():
    taught = Taught(ALIKE, steps=np.exp([-0.1, 0.1]))
    forecast = taught.forecast([0])
    even_among_buyers = 1 / forecast.relative
    notes = forecast.notes(even_among_buyers / even_among_buyers.sum(), np.array([0]))
    notes["weight"] = 1
    score, information = evidence.own_message(evidence.of_sales(notes, np.array([3.0])))
    # The three units count as one sale, whose log ratio was 0.1 below a mean with variance 0.01.
    assert notes.dtype == NOTE
    assert (score[0, 0], information[0, 0, 0]) == pytest.approx((0.1, 0.01), rel=1e-5)


@pytest.mark.parametrize("cost", [0, 0.5, 0.95])
def test_nothing_is_recommended_before_there_is_evidence(cost):
    taught = Taught(ALIKE, cost=cost)
    taught.teach(ITEMS, 2, rounds=1)
    assert (taught.model.fit().recommend(taught.visits(ITEMS)).arm == -1).all()
    assert taught.model.fit().recommend(taught.visits(ITEMS[:0])).interval.shape == (0, 2)


def test_a_new_item_starts_from_its_groups_even_if_their_items_are_forgotten():
    taught = Taught(features([ITEMS % 2]))
    sold = VISITS[VISITS >= 2]
    taught.teach(sold, np.where(sold % 2, 4.0, 1.0), rate=0.5, shares=1)
    taught.table.remove(taught.rows[2:])
    assert taught.elasticities([0, 1]) == pytest.approx([1, 4], abs=0.3)
    advice = taught.model.fit().recommend(taught.visits([0, 1]))
    assert advice.arm.tolist() == [4, 0]
    assert (advice.interval[:, 0] < advice.gain).all()
    assert (advice.gain < advice.interval[:, 1]).all()


def test_two_features_that_say_the_same_are_not_counted_twice():
    taught = Taught(features([ITEMS % 2, ITEMS % 2, ITEMS % 10]))
    sold = VISITS[VISITS >= 2]
    taught.teach(sold, np.where(sold % 2, 4.0, 1.0), rate=0.5, shares=1)
    assert taught.elasticities([0, 1]) == pytest.approx([1, 4], abs=0.45)


@pytest.mark.parametrize(
    "scale", [lambda x: 2000 + 20 * x, lambda x: 10 ** (3 + x), lambda x: x / 1e4]
)
def test_a_number_is_learned_on_any_scale(scale):
    position = ITEMS / 100 - 1
    taught = Taught(features(numbers=[scale(position)]))
    sold = VISITS[VISITS % 10 > 0]
    taught.teach(sold, 2.5 + 1.5 * position[sold], rate=0.5, shares=1)
    assert taught.elasticities([20, 100, 180]) == pytest.approx([1.3, 2.5, 3.7], abs=0.35)


@pytest.mark.parametrize(("between", "within"), [(1.0, 0.0), (0.0, 1.0)])
def test_it_learns_how_alike_items_are(between, within):
    taught = Taught(features([ITEMS % 25]))
    rng = np.random.default_rng(1)
    truth = 3 + between * rng.normal(size=25)[ITEMS % 25] + within * rng.normal(size=200)
    taught.teach(VISITS, truth[VISITS], rate=3, shares=1)
    beliefs = taught.model.fit().beliefs()
    assert beliefs["group_spread"] == pytest.approx(between, abs=0.4)
    assert beliefs["item_spread"] == pytest.approx(within, abs=0.25)


def test_a_best_seller_that_is_unlike_its_group_is_found_out():
    taught = Taught(ALIKE)
    taught.teach(VISITS[50:], 2, rate=1, shares=1)  # For all the others, list price is the best.
    taught.teach(np.zeros(3000, int), 0.5, rounds=12, rate=0.15)
    assert taught.forecast([0]).shares[0, -1] > 0.8
    assert taught.elasticities(ITEMS[1:]).mean() == pytest.approx(2, abs=0.2)


def test_a_promotion_while_prices_are_high_is_not_read_as_their_effect():
    taught = Taught(ALIKE)
    for rate, shares in 2 * [(0.1, [4, 4, 1, 1, 1]), (0.8, [1, 1, 1, 4, 4])]:
        taught.teach(VISITS, 3, rounds=1, rate=rate, shares=np.array(shares))
    assert taught.model.fit().beliefs()["elasticity"] == pytest.approx(3, abs=0.25)


def test_orders_that_stall_change_no_belief():
    taught = Taught(ALIKE)
    taught.teach(VISITS, 3, rate=0.05, shares=1)
    before = taught.elasticities(ITEMS)
    taught.teach(VISITS, 3, rate=0)
    np.testing.assert_allclose(taught.elasticities(ITEMS), before)


def test_a_kink_at_list_price_keeps_the_list_price():
    taught = Taught(ALIKE)
    for _ in range(4):
        for above, shares in ((True, [0, 0, 1, 1, 1]), (False, [1, 1, 1, 0, 0])):
            taught.teach(VISITS, 4 if above else 1, 1, rate=0.3, shares=np.array(shares))
    assert taught.forecast(ITEMS).shares[:, 2].mean() > 0.9
    advice = taught.model.fit().recommend(taught.visits(ITEMS))
    assert (advice.arm == -1).all()
    assert not advice.gain.any()


@pytest.mark.parametrize("cost", [0, 0.3, 0.45, 0.8])
def test_near_steps_come_first_and_far_ones_when_the_evidence_points_there(cost):
    taught = Taught(ALIKE, steps=(0.5, 0.75, 0.9, 1, 1.1, 1.4, 2), cost=cost)
    assert taught.forecast([0]).shares[0, 2:5].sum() > 0.6
    assert taught.forecast([0]).shares[0, [0, -1]].sum() < 0.05
    taught.teach(VISITS[::5], 0.3, rounds=12, rate=0.3)
    assert taught.forecast(ITEMS).shares[:, -1].mean() > 0.8


def test_context_is_learned_although_each_kind_of_visitor_sees_its_own_prices():
    taught = Taught(ALIKE, FeatureKinds(1, (2,)))
    for _ in range(12):
        member, age = taught.rng.integers(2, size=2000), taught.rng.uniform(20, 70, 2000)
        truth = np.where(member, 0.8, 5.0) + (45 - age) / 50
        taught.teach(VISITS[::5], truth, 1, rate=0.5, contexts=features([member], [age]))
    shares = taught.forecast([0, 0], features([[0, 1]], [[45, 45]])).shares
    assert min(shares[0, 0], shares[1, -1]) > 0.9
    young, old = taught.elasticities([0, 0], features([[1, 1]], [[25, 65]]))
    assert young > old


def past_sales(taught, elasticity, visits):
    """Popular items were mostly sold dear, which says nothing about price."""
    item, step = np.divmod(np.arange(1000), 5)
    popular, ratio = item % 2 == 1, np.array(STEPS)[step]
    seen = visits * np.where(popular, 1 + step, 5 - step) / 3
    rate = np.where(popular, 0.3, 0.03) * ratio**-elasticity
    units = taught.rng.poisson(seen * rate) * 1.0
    squares, moved = units * (1 + rate), np.zeros(1000)
    return PastSales(taught.rows[item], None, np.log(ratio), seen, units, squares, moved)


@pytest.mark.parametrize(("elasticity", "visits"), [(0.7, 30), (5.0, 30), (5.0, 30_000)])
def test_an_import_compares_each_item_with_itself(elasticity, visits):
    taught = Taught(ALIKE)
    taught.model.add_history(past_sales(taught, elasticity, visits))
    assert taught.elasticities(ITEMS).mean() == pytest.approx(elasticity, abs=0.35)


def test_an_import_at_one_price_teaches_the_level_alone():
    taught = Taught(ALIKE)
    before = taught.forecast([0]).relative
    totals = np.array([[0.0], [1000], [300], [300], [0]])
    taught.model.add_history(PastSales(taught.rows[:1], None, *totals))
    np.testing.assert_allclose(taught.forecast([0]).relative, before)
    assert taught.forecast([0]).list_units == pytest.approx(0.3, rel=0.01)
