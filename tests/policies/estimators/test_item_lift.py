"""A catalogue's lift. Its coverage is tested in tests/loadtest/test_calibration.py."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from loadtest.calibration.catalogue import Case, events, play
from policies.estimators.items.lift import NOTE, ItemLift, notes
from policies.estimators.lifetime_lift import FORGOTTEN, lifts_from_rows, lifts_to_rows, sum_lifts

ROWS = {7: 0, 8: 1}
EITHER_METHOD = pytest.mark.parametrize("holdout", [0.0, 0.2])


def noted(count, **given):
    usual = {
        "bucket": np.arange(count),
        "served_control": False,
        "control_probability": 0.25,
        "control_margin": 10.0,
        "control_units": 0.0,
        "relative": 1.0,
    }
    return notes(**{k: np.broadcast_to(v, count) for k, v in (usual | given).items()})


def begun(holdout):
    sums = ItemLift()
    sums.begin(0, 7, holdout)
    return sums


def traffic(holdout, start=0, seed=0):
    (made, kept, _), _ = play(Case(decisions=600, rate=0.3), holdout, np.random.default_rng(seed))
    return replace(made, number=made.number + start), kept


def unanswered(made):
    return replace(made, after=made.before)


def feedback(made, **changes):
    return replace(made, counted=0 * made.counted, **changes)


def figures(sums):
    return np.array([np.hstack(astuple(lift)[:4]) for lift in sums.lifts(ROWS)])


def test_a_note_is_small():
    assert NOTE.itemsize <= 24


def test_weighting_on_paper():
    # 12 + 0 + 12 + 10 was earned. The control's 10 stands for 40, as it had a chance of a quarter.
    sums = begun(0.0)
    made = events(np.arange(4), margin=[12.0, 12, 12, 10], after=[1, np.nan, 1, 1])
    sums.add(made, noted(4, served_control=[False, False, False, True]))
    [lift] = sums.lifts(ROWS)
    assert (lift.method, lift.against, lift.decisions) == ("weighted", 0, 4)
    assert (lift.total, lift.baseline) == pytest.approx((34 - 40, 10))


def test_a_holdout_on_paper():
    sums, held_out = begun(0.5), np.arange(6) >= 4
    made = events(np.arange(6), held_out=held_out, margin=10.0, after=[3, 0, 2, 1, 2, 0.0])
    sums.add(made, noted(6))
    [lift] = sums.lifts(ROWS)
    assert (lift.method, lift.decisions) == ("holdout", 4)
    assert (lift.per_decision, lift.baseline) == pytest.approx((15 - 10, 10))


def test_a_holdout_that_nobody_fell_into_gives_no_lift():
    sums = begun(0.1)
    sums.add(events(np.arange(50), margin=10.0, after=1.0), noted(50))
    assert sums.lifts(ROWS) == []


@EITHER_METHOD
def test_the_interval_has_width_before_the_first_sale(holdout):
    sums, made, kept = begun(holdout), *traffic(holdout)
    sums.add(unanswered(made), kept)
    [lift] = sums.lifts(ROWS)
    assert lift.total == 0
    assert lift.total_interval[1] > np.median(made.margin)


@EITHER_METHOD
def test_a_good_forecast_narrows_the_interval(holdout):
    rng, count = np.random.default_rng(0), 400
    rate, control = rng.uniform(5, 200, count), rng.random(count) < 0.25
    made = events(
        np.arange(count),
        held_out=control & bool(holdout),
        margin=10.0,
        after=rng.poisson(rate) * 1.0,
    )
    widths = []
    for forecast in (0.0, rate, rate * 50):
        sums = begun(holdout)
        sums.add(made, noted(count, served_control=control, control_units=forecast))
        widths.append(np.ptp(sums.lifts(ROWS)[0].interval))
    assert widths[1] < widths[0] / 2
    assert widths[2] == pytest.approx(widths[1], rel=1e-4)


@EITHER_METHOD
@pytest.mark.parametrize("default", [0.0, 0.5, np.nan])
def test_batches_late_orders_refunds_and_voids_come_to_the_final_outcomes(holdout, default):
    made, kept = traffic(holdout)
    made = replace(made, default=np.full(len(kept), default))
    sold = ~np.isnan(made.after)
    voided = ~sold & (made.number % 3 == 0)
    at_once, in_steps = begun(holdout), begun(holdout)
    at_once.add(made.part(np.flatnonzero(~voided)), kept[~voided])
    for step, rows in (
        (unanswered(made), made.number >= 0),
        (feedback(made, after=made.after + 2), sold),
        (feedback(made, before=made.after + 2), sold),
        (replace(made, counted=-made.counted), voided),
    ):
        for batch in np.array_split(np.flatnonzero(rows), 7):
            in_steps.add(step.part(batch), kept[batch])
            in_steps = ItemLift(in_steps.arrays())
    assert figures(in_steps) == pytest.approx(figures(at_once))
    counting = (sold if np.isnan(default) else ~voided) & ~made.held_out
    assert in_steps.lifts(ROWS)[0].decisions == counting.sum()


@EITHER_METHOD
def test_decisions_that_could_not_have_had_the_control_are_not_measured(holdout):
    made, kept = traffic(holdout)
    rows = made.number % 2 == 0
    marked, left_out = begun(holdout), begun(holdout)
    marked.add(replace(made, with_control=rows), kept)
    left_out.add(made.part(np.flatnonzero(rows)), kept[rows])
    assert figures(marked) == pytest.approx(figures(left_out))


def test_late_orders_go_to_the_baseline_of_their_decisions():
    plan = [(7, 0.2), (8, 0.0), (None, 0.0), (7, 0.0), (8, 0.0)]
    sums, alone, later = ItemLift(), {}, []
    for index, (control, holdout) in enumerate(plan):
        made, kept = traffic(holdout, 600 * index, index)
        sums.begin(600 * index, 9, 0.5)
        sums.begin(600 * index, control, holdout)
        sums.add(unanswered(made), kept)
        later.append((feedback(made), kept))
        own = alone.setdefault((control, holdout), ItemLift())
        own.begin(0, control, holdout)
        own.add(made, kept)
    for orders, kept in later:
        sums.add(orders, kept)
    expected = [figures(alone[each])[0] for each in ((7, 0.2), (7, 0.0), (8, 0.0))]
    assert figures(sums) == pytest.approx(np.array(expected))
    assert [lift.against for lift in sums.lifts({8: 3})] == [FORGOTTEN, FORGOTTEN, 3]


def test_a_definition_that_keeps_the_baseline_changes_nothing():
    sums = begun(0.2)
    sums.add(*traffic(0.2))
    before = sums.arrays()
    sums.begin(600, 7, 0.2)
    np.testing.assert_equal(sums.arrays(), before)


@pytest.mark.parametrize("baselines", [2, 80])
def test_endless_changes_keep_past_gains_in_a_bounded_state(baselines):
    sums, decisions, total = ItemLift(), 0, 0.0
    for index in range(80):
        sums.begin(600 * index, index % baselines, 0.2)
        assert sum(lift.total for lift in sums.lifts(ROWS)) == pytest.approx(total)
        made, kept = traffic(0.2, 600 * index, index)
        sums.add(made, kept)
        total = sum_lifts(sums.lifts(ROWS)).total
        decisions += (~made.held_out).sum()
    assert sum_lifts(sums.lifts(ROWS)).decisions == decisions
    assert sum(array.nbytes for array in sums.arrays().values()) < 64_000


@EITHER_METHOD
def test_wild_forecasts_leave_the_figures_finite(holdout):
    sums, made, _ = begun(holdout), *traffic(holdout)
    wild = np.resize([np.nan, np.inf, 0.0, 1e300, -1.0], 600)
    sums.add(made, noted(600, control_units=wild, relative=wild, control_probability=wild))
    assert np.isfinite(figures(sums)).all()


def test_stored_methods_keep_their_codes():
    sums = begun(0.0)
    sums.add(*traffic(0.0))
    rows = lifts_to_rows(sums.lifts(ROWS)).repeat(5, axis=0)
    rows[:, 6] = range(5)
    methods = [lift.method for lift in lifts_from_rows(rows)]
    assert methods == ["exact", "holdout", "model", "bounds", "weighted"]
