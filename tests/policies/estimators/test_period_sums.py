from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policies.estimators.period_sums import PeriodSums
from tests.policies.estimators.traffic import (
    answers,
    clicks,
    covers,
    decisions,
    report_of,
    sums_of,
    take,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_same(one, other):
    one, other = one.arrays(), other.arrays()
    for name in one.keys() | other.keys():
        np.testing.assert_allclose(one.get(name, 0), other.get(name, 0), atol=1e-7, err_msg=name)


def varied(rng, count, arms):
    return decisions(
        rng.integers(arms, size=count),
        np.where(rng.random(count) < 0.6, rng.choice([-1, 0, 0.3, 3], count), np.nan),
        probability=rng.uniform(0.01, 1, count),
        least=rng.choice([0, 0.01], count),
        restricted=rng.random(count) < 0.2,
        held_out=rng.random(count) < 0.2,
        position=rng.choice([0, 0, 1], count),
        margin=rng.choice([-1.0, 0.0, 2.0], count),
        default=rng.choice([np.nan, 0, 1], count),
    )


def test_batches_and_snapshots_change_nothing():
    rng = np.random.default_rng(0)
    traffic, pieces = varied(rng, 5000, 3), PeriodSums(3)
    for rows in np.split(np.arange(5000), np.sort(rng.integers(5000, size=60))):
        pieces.add(take(traffic, rows))
        pieces = PeriodSums.from_arrays(pieces.arrays())
    assert_same(pieces, sums_of(3, traffic))


def test_late_and_revised_rewards_count_as_prompt_ones():
    traffic = varied(np.random.default_rng(1), 3000, 3)
    unanswered = replace(traffic, after=np.full(3000, np.nan))
    heard = take(traffic, ~np.isnan(traffic.after))
    late = sums_of(3, unanswered, answers(heard, 2.0), answers(heard, heard.after, before=2.0))
    assert_same(late, sums_of(3, traffic))


def test_voided_decisions_leave_no_trace_in_the_numbers():
    traffic = clicks(np.random.default_rng(2), [0.5, 0.5], [0.2, 0.4], 1000)
    lost = decisions(np.zeros(20, dtype=int), start=1000, probability=1e-9)
    found = report_of(sums_of(2, traffic, lost, replace(lost, counted=-lost.counted)))
    wanted = report_of(sums_of(2, traffic))
    assert found.regret.interval == pytest.approx(wanted.regret.interval, rel=0.02)
    assert found.share == pytest.approx(wanted.share)
    assert found.winner == wanted.winner == 1


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    seed=st.integers(0, 1000),
    count=st.sampled_from([0, 1, 2, 5, 40, 700]),
    arms=st.sampled_from([1, 2, 7]),
    matured=st.sampled_from([0.0, 0.3, 1.0]),
    flags=st.tuples(*[st.booleans()] * 5),
)
def test_every_number_is_finite_and_in_order(seed, count, arms, matured, flags):
    rng = np.random.default_rng(seed)
    minimize, contextual, has_control, has_holdout, priced = flags
    traffic = varied(rng, count, arms)
    report = report_of(
        sums_of(arms, traffic if priced else replace(traffic, margin=np.ones(count))),
        matured,
        low=-1.0,
        high=3.0,
        minimize=minimize,
        contextual=contextual,
        available=rng.random(arms) < 0.8,
        margins=rng.choice([-1.0, 0.0, 2.0], arms) if priced else None,
        control=0 if has_control else None,
        holdout=0.2 * has_holdout,
    )
    assert np.isfinite(report.regret.interval).all()
    assert covers(report.regret.interval, report.regret.value)
    if report.lift:
        assert np.isfinite([*report.lift.interval, report.lift.baseline]).all()
        assert covers(report.lift.interval, report.lift.per_decision)
    chances = report.probability_best
    assert np.isnan(chances).all() or np.nansum(chances) == pytest.approx(1)
    assert report.winner is None or chances[report.winner] > 0
    assert np.isfinite(report.history.regret_interval).all()


def test_share_follows_recent_traffic():
    arm = np.repeat([0, 1], [5000, 5000])
    report = report_of(sums_of(2, decisions(arm)))
    assert report.share == pytest.approx([0, 1], abs=0.01)
    assert report.history.shares[[0, -1]].tolist() == [[1, 0], [0, 1]]
    assert report.history.decisions[-1] == 10_000
    assert report.history.time[-1] == 9999


def test_dropping_and_reordering_arms_keeps_the_totals():
    rates = np.linspace(0.1, 0.6, 14)
    sums = sums_of(14, clicks(np.random.default_rng(3), np.ones(14) / 14, rates, 20_000))
    before = report_of(sums)
    sums.keep_arms(np.array([13, -1, 0]))
    after = report_of(sums)
    assert after.regret.value == pytest.approx(before.regret.value, rel=0.01)
    assert after.lift.baseline == pytest.approx(before.lift.baseline, rel=0.01)
    assert after.share[1] == 0
    assert after.probability_best[0] > after.probability_best[1] > after.probability_best[2]


@pytest.mark.parametrize(("arms", "most"), [(10, 60_000), (1000, 2_000_000), (10_000, 2_000_000)])
def test_size_is_bounded(arms, most):
    traffic = varied(np.random.default_rng(4), 48_000, arms)
    assert sum(array.nbytes for array in sums_of(arms, traffic).arrays().values()) < most
