"""The model's state is a sum: of any batches, in any worker, and of bounded size."""

import numpy as np
import pytest

from policies.core.problem import MISSING
from policies.items.demand import NOTE, ROW, DemandModel
from policies.items.table import FeatureKinds
from policies.items.visits import PastSales
from tests.policies.items.teaching import Taught, features, part

ITEMS = np.arange(40)
DESCRIBED = features([ITEMS % 4, ITEMS % 7], [np.where(ITEMS % 5, 2000.0 + ITEMS, np.nan)])


def shop():
    return Taught(DESCRIBED, FeatureKinds(1, (None,)))


def some_sales(taught, rate):
    rng = taught.rng
    contexts = features([rng.integers(MISSING, 5, 3000)], [rng.normal(size=3000)])
    return taught.sales(rng.integers(40, size=3000), 2.5, rate, contexts, shares=1)


def believed(taught):
    forecast = taught.forecast(ITEMS, features([ITEMS % 5], [np.sin(ITEMS)]))
    return np.column_stack([forecast.shares, forecast.relative, forecast.list_units])


def assert_same(one, other):
    np.testing.assert_allclose(believed(one), believed(other), rtol=1e-6, atol=1e-8)


def test_rows_and_notes_are_small_and_have_no_padding():
    assert (ROW.itemsize, NOTE.itemsize) == (100, 64)
    assert all(name for name, *_ in ROW.descr + NOTE.descr)


@pytest.mark.parametrize("rate", [0.05, 30])
def test_batches_and_snapshots_make_no_difference(rate):
    whole, cut = shop(), shop()
    for _ in range(3):
        whole.model.learn(sales := some_sales(whole, rate))
        for batch in np.split(np.arange(3000), np.sort(cut.rng.integers(3000, size=9))):
            cut.model.learn(part(sales, batch))
            cut.model = DemandModel(cut.table, cut.context, cut.model.arrays())
    assert_same(whole, cut)
    assert np.abs(believed(whole) - believed(shop())).max() > 0.1


@pytest.mark.parametrize("rate", [0.05, 30])
def test_a_refund_leaves_what_no_order_would_have_and_a_void_leaves_nothing(rate):
    refunded, plain = shop(), shop()
    first = some_sales(plain, rate)
    for each in (refunded, plain):
        each.model.learn(first)
    sales, extra = some_sales(plain, rate), some_sales(plain, rate)
    nothing = np.zeros(3000)
    plain.model.learn(sales._replace(after=nothing))
    refunded.model.learn(sales._replace(after=nothing))
    refunded.model.learn(sales._replace(before=nothing))
    refunded.model.learn(extra)
    refunded.model.learn(sales._replace(before=sales.after, after=nothing))
    refunded.model.learn(extra._replace(before=extra.after, after=extra.before))
    assert_same(refunded, plain)


def test_evidence_moves_with_an_item_to_its_new_groups():
    moved, plain = shop(), shop()
    moved.model.set_features(moved.rows, DESCRIBED.take(ITEMS[::-1]))
    sales = some_sales(plain, 5)
    for each in (moved, plain):
        each.model.learn(sales)
    assert np.abs(believed(moved) - believed(plain)).max() > 0.01
    moved.model.set_features(moved.rows, DESCRIBED)
    assert_same(moved, plain)


def test_only_the_rows_that_are_passed_change_and_a_fit_reads_none():
    taught = shop()
    before = taught.table.rows.copy()
    sales = some_sales(taught, 5)
    taught.model.learn(part(sales, sales.rows == 3))
    changed = [a.tobytes() != b.tobytes() for a, b in zip(before, taught.table.rows, strict=True)]
    assert np.flatnonzero(changed).tolist() == [3]
    beliefs = taught.model.fit().beliefs()
    taught.table.rows = None
    assert taught.model.fit().beliefs() == beliefs


def test_the_shared_sums_are_bounded_and_an_old_fit_outlives_new_values():
    items = np.arange(20_000)
    taught = Taught(features([items % 50, items * 0]))
    old = taught.model.fit()
    taught.model.set_features(taught.rows, features([items % 997, items]))
    taught.teach(items, 2, rate=1, rounds=1, shares=1)
    assert sum(array.nbytes for array in taught.model.arrays().values()) < 200_000
    np.testing.assert_allclose(old.forecast(taught.visits(items[::99])).shares.sum(axis=1), 1)


@pytest.mark.parametrize("seed", range(12))
def test_odd_shops_give_finite_figures_and_only_eligible_arms(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.choice([0, 1e-30, 1, -7, 3e38, np.nan], (2, 40), p=rng.dirichlet([0.3] * 6))
    taught = Taught(
        features([ITEMS % 3], list(numbers)),
        FeatureKinds(1),
        steps=np.sort(rng.choice([1e-4, 0.5, 0.98, 1, 1.02, 2, 1e4], 3, replace=False)),
        cost=rng.choice([0, 0.5, 1, 3]),
    )
    contexts = features(numbers=[rng.choice([0, 1, 1e300, np.nan], 40)])
    for rate in rng.choice([0, 0.001, 1, 1e6], 6):
        taught.teach(ITEMS, rng.uniform(0, 1), 1, rate=rate, contexts=contexts)
    units = rng.choice([0, 1, 1e9], 40)
    ratio, moved = rng.normal(0, 3, (2, 40))
    taught.model.add_history(
        PastSales(taught.rows[ITEMS % 9], None, ratio, 1.0 + ITEMS, units, units**2, moved)
    )
    visits = taught.visits(ITEMS, contexts)
    visits.eligible[:, 1:] = rng.random((40, 2)) < 0.5
    forecast = (fit := taught.model.fit()).forecast(visits)
    np.testing.assert_allclose(forecast.shares.sum(axis=1), 1)
    assert not forecast.shares[~visits.eligible].any()
    regret, advice = forecast.regret(forecast.shares.argmax(axis=1)), fit.recommend(visits)
    assert (
        (regret[:, 1] >= 0) & (regret[:, 1] <= regret[:, 0]) & (regret[:, 0] <= regret[:, 2])
    ).all()
    assert np.isfinite([*regret.T, advice.gain, *advice.interval.T]).all()
    assert np.isfinite(list(fit.beliefs().values())).all()
    assert visits.eligible[ITEMS, advice.arm][advice.arm >= 0].all()
