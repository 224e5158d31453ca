"""Rates of coverage are held to 88% of 50 runs: a true 95% falls short of that once in 85 times."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import beta, binomtest

from loadtest.calibration.cases import Seasonal
from loadtest.calibration.measures import record, share_sure
from policies.core.registry import POLICIES
from policies.estimators.intervals import mean_interval
from policies.estimators.lift import Lift
from policies.estimators.period_sums import PeriodSums
from policies.estimators.report import total_lift, total_regret
from tests.policies.estimators.traffic import (
    as_of_now,
    clicks,
    covers,
    decisions,
    report_of,
    sums_of,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EVEN = [0.5, 0.5]


def assert_honest(run, regret=None, lift=None):
    reports = [run() for _ in range(50)]
    if regret is not None:
        assert np.mean([covers(each.regret.interval, regret) for each in reports]) >= 0.88
    if lift is not None:
        assert np.mean([covers(each.lift.interval, lift) for each in reports]) >= 0.88
    return reports[0]


def test_clicks_get_wilsons_interval():
    found = mean_interval(np.array([290.0, 0]), np.array([9.0, 0]), np.array([9.0, 0]), 0, 1)
    assert found[0] == pytest.approx(binomtest(9, 290).proportion_ci(method="wilson"))
    assert found[1].tolist() == [0, 1]


def test_amounts_on_a_wide_range_get_honest_and_narrow_intervals(rng):
    found = []
    for _ in range(200):
        amounts = rng.lognormal(3.5, 1, (2000, 2)) * (rng.random((2000, 2)) < 0.05)
        sums = np.full(2, 2000.0), amounts.sum(axis=0), (amounts**2).sum(axis=0)
        found.append(mean_interval(*sums, 0, 1e6)[0])
    truth = 0.05 * np.exp(4)
    assert np.mean([covers(interval, truth) for interval in found]) >= 0.92
    assert np.median(np.ptp(found, axis=1)) < truth


def test_regret_and_lift_of_a_fixed_split(rng):
    def run(**setting):
        return report_of(sums_of(2, clicks(rng, [0.2, 0.8], [0.1, 0.3], 5000)), **setting)

    report = assert_honest(run, regret=1000 * 0.2, lift=0.26 - 0.2)
    assert np.ptp(report.regret.interval) < 60
    assert report.lift.relative == pytest.approx(0.3, abs=0.05)
    assert (report.regret.kind, report.lift.against, report.winner) == ("estimated", None, 1)
    assert_honest(lambda: run(control=0), lift=0.26 - 0.1)
    costs = assert_honest(lambda: run(minimize=True), regret=4000 * 0.2, lift=-0.06)
    assert costs.winner == 0
    assert costs.lift.baseline == pytest.approx(0.2, abs=0.02)


def test_the_luckiest_of_identical_arms_is_not_believed(rng):
    naive, ours = [], []
    for _ in range(30):
        traffic = clicks(rng, np.ones(20) / 20, np.full(20, 0.1), 10_000)
        means = np.bincount(traffic.arm, traffic.after) / np.bincount(traffic.arm)
        naive.append(10_000 * means.max() - traffic.after.sum())
        ours.append(report_of(sums_of(20, traffic)).regret.value)
    assert np.mean(ours) < np.mean(naive) / 4


@pytest.mark.parametrize(("high", "count"), [(0.1, 10_000), (0.5, 150_000)])
def test_a_falling_base_rate_under_a_changing_split_names_no_winner(rng, high, count):
    sums = sums_of(
        2,
        clicks(rng, EVEN, [high, high], count),
        clicks(rng, [0.9, 0.1], [0.02, 0.02], count, start=count),
    )
    report = report_of(sums)
    assert report.winner is None
    assert report.regret.interval[0] == 0
    assert covers(report.lift.interval, 0)


def test_a_split_that_follows_a_fast_cycle_names_no_winner(rng):
    day = (np.arange(50_000) // 20 % 2 == 0)[:, None]
    traffic = clicks(rng, np.where(day, [0.9, 0.1], [0.1, 0.9]), np.where(day, 0.5, 0.1), 50_000)
    report = report_of(sums_of(2, traffic))
    assert report.winner is None
    assert covers(report.lift.interval, 0)


def test_after_a_swap_the_new_best_arm_wins(rng):
    def run():
        before = clicks(rng, [0.9, 0.1], [0.4, 0.2], 8192)
        after = clicks(rng, [0.9, 0.1], [0.2, 0.4], 4000, start=8192)
        return report_of(sums_of(2, before, after))

    report = assert_honest(run, regret=0.2 * (819.2 - 400))
    assert report.winner == 1
    assert report.probability_best[1] > 0.99


def test_probability_best_agrees_with_beta_posteriors(rng):
    wins, counts = np.array([100, 115, 12]), np.array([1000, 1000, 100])
    arm = np.repeat(np.arange(3), counts)
    reward = np.concatenate([np.arange(n) < won for n, won in zip(counts, wins, strict=True)])
    order = rng.permutation(len(arm))
    sums = sums_of(3, decisions(arm[order], reward[order]))
    draws = beta.rvs(wins + 1, counts - wins + 1, size=(50_000, 3), random_state=rng)
    wanted = np.bincount(draws.argmax(axis=1)) / len(draws)
    # The priors differ, by about one click.
    assert report_of(sums).probability_best == pytest.approx(wanted, abs=0.07)
    paused = report_of(sums, available=np.array([True, False, True]))
    assert np.isnan(paused.probability_best[1])


def test_thousands_of_barely_tried_arms_do_not_outrank_a_proven_one(rng):
    rates, shares = (
        np.append(0.31, rng.beta(1, 25, 1999)),
        np.append(0.7, np.full(1999, 0.3 / 1999)),
    )
    arm = rng.choice(2000, 20_000, p=shares)
    traffic = decisions(arm, rng.random(20_000) < rates[arm], probability=shares[arm])
    assert report_of(sums_of(2000, traffic)).probability_best[0] > 0.8


def test_money_is_at_the_margins_of_the_time(rng):
    def run():
        batches = []
        for start, margins in ((0, np.array([10.0, 30.0])), (4096, np.array([4.0, 6.0]))):
            traffic = clicks(rng, EVEN, [0.4, 0.2], 4096, start=start)
            batches.append(replace(traffic, margin=margins[traffic.arm]))
        return report_of(sums_of(2, *batches), margins=margins, control=0)

    report = assert_honest(run, regret=2048 * (2 - 0.4), lift=(2 - 0.4) / 4)
    assert report.winner == 0


def test_a_young_unanswered_decision_counts_in_part(rng):
    def run():
        traffic = clicks(rng, [0.2, 0.8], [0.02 / 2, 0.06 / 2], 20_000)
        only_clicks = replace(traffic, after=np.where(traffic.after > 0, 1.0, np.nan))
        return report_of(sums_of(2, only_clicks), matured=0.487)

    assert_honest(run, regret=4000 * 0.04, lift=0.3 * 0.04)


def test_regret_cannot_exceed_all_that_was_paid(rng):
    arm = np.append(rng.integers(2, size=20), np.zeros(19_980, dtype=int))
    cost = rng.uniform(100, 300, 20_000) * np.repeat([1, 4, 1], [10_000, 2000, 8000])
    report = report_of(sums_of(2, decisions(arm, cost)), high=2000.0, minimize=True)
    assert report.regret.interval[1] < 1.02 * cost.sum()


def test_nothing_observed_claims_nothing():
    report = report_of(sums_of(2, decisions(np.arange(100) % 2, default=np.nan)))
    assert (report.regret.value, report.regret.interval) == (0, (0, 100))
    assert (report.lift, report.winner) == (None, None)
    assert np.isnan(report.probability_best).all()


def test_a_late_arm_is_owed_nothing_for_the_time_before_it(rng):
    def run():
        sums = sums_of(2, clicks(rng, EVEN, [0.1, 0.3], 4096))
        sums.keep_arms(np.array([0, 1, -1]))
        sums.offer(np.array([False, True, True]))
        sums.add(clicks(rng, [0, 0.5, 0.5], [0.1, 0.3, 0.6], 4096, start=4096))
        return report_of(sums, available=np.array([False, True, True]))

    report = assert_honest(run, regret=2048 * (0.2 + 0.3))
    assert report.lift.baseline == pytest.approx((0.2 + 0.45) / 2, abs=0.02)
    assert np.ptp(report.regret.interval) < 300
    assert report.winner == 2


@pytest.mark.parametrize("with_masks", [True, False])
def test_an_arm_is_owed_nothing_where_it_was_not_eligible(rng, with_masks):
    absent = np.arange(8000) % 2 == 0
    shares = np.where(absent[:, None], [0.9, 0.1, 0], [0.05, 0.05, 0.9])
    hits = []
    for _ in range(50):
        traffic, sums = (
            clicks(rng, shares, [0.3, 0.3, 0.7], 8000, restricted=absent),
            PeriodSums(3),
        )
        sums.add(traffic, shares > 0 if with_masks else None)
        report, best = report_of(sums), np.sum(traffic.arm == 2)
        hits += [
            covers(report.regret.interval, 0.4 * (4000 - best)),
            covers(report.lift.interval, 0.4 * (best - 4000 / 3) / 8000),
        ]
    assert np.mean(hits) >= 0.88


def test_lift_knows_of_eligible_arms_that_had_no_chance(rng):
    def run():
        shares = np.where(np.arange(8000)[:, None] < 1000, [0.5, 0.5, 0], [0, 1, 0])
        sums = PeriodSums(3)
        traffic = clicks(rng, shares, [0.1, 0.5, 0.9], 8000, restricted=True)
        sums.add(traffic, np.array([[True, True, False]]))
        return report_of(sums)

    assert_honest(run, regret=500 * 0.4, lift=0.2 * 7 / 8)


def test_richer_visitors_do_not_make_their_arm_the_winner(rng):
    rich = rng.random(20_000) < 0.3
    shares, rates = np.where(rich[:, None], [0, 1], EVEN), np.where(rich, 0.6, 0.1)[:, None]
    report = report_of(sums_of(2, clicks(rng, shares, rates, 20_000, restricted=rich)))
    assert report.winner is None
    assert covers(report.regret.interval, 0)


def test_lower_slots_do_not_count_against_their_arms(rng):
    top = (rng.random(5000) < 0.9).astype(int)
    position = np.tile([0, 1], 5000)
    arm = np.column_stack([top, 1 - top]).ravel()
    reward = rng.random(10_000) < np.where(position, 0.05, 0.3)
    probability = np.where(position, 1, np.where(arm, 0.9, 0.1))
    traffic = decisions(arm, reward, position=position, probability=probability)
    report = report_of(sums_of(2, traffic))
    assert (report.winner, report.regret.interval[0]) == (None, 0)
    assert report.share == pytest.approx(EVEN, abs=0.01)


@pytest.mark.parametrize(("wrong", "method"), [(0.1, "model"), (1e-5, "bounds"), (0.0, "bounds")])
def test_a_contextual_policy_gets_its_lift(rng, wrong, method):
    def run():
        likes = np.eye(2)[rng.integers(2, size=6000)]
        traffic = clicks(rng, np.abs(likes - wrong), 0.1 + 0.4 * likes, 6000)
        return report_of(sums_of(2, traffic), contextual=True)

    report = assert_honest(run, regret=0, lift=0.4 * (0.5 - wrong))
    assert (report.lift.method, report.winner, report.regret.value) == (method, None, 0)


@pytest.mark.parametrize("rare", [0.0, 0.001, 0.01, 0.1])
def test_a_contextual_policy_that_gives_one_arm_the_buyers_names_no_winner(rng, rare):
    def run():
        buyer = rng.integers(2, size=10_000)
        traffic = clicks(rng, np.abs(np.eye(2)[buyer] - rare), 0.1 + 0.6 * buyer[:, None], 10_000)
        report = report_of(sums_of(2, traffic), contextual=True, control=0)
        assert report.winner is None
        return report

    assert_honest(run, regret=0, lift=0)


@pytest.mark.parametrize("count", [200, 10_000])
@pytest.mark.parametrize("minimize", [False, True])
def test_a_holdout_measures_lift_directly(rng, count, minimize):
    def run():
        held_out = rng.random(count) < 0.1
        season = np.where(np.arange(count) < count / 2, 1.5, 0.5)[:, None]
        traffic = clicks(rng, np.eye(2)[1 - held_out], season * [0.2, 0.3], count)
        sums = sums_of(2, replace(traffic, held_out=held_out))
        return report_of(sums, control=0, holdout=0.1, minimize=minimize)

    lift = assert_honest(run, lift=-0.1 if minimize else 0.1).lift
    assert (lift.method, lift.against) == ("holdout", 0)
    assert lift.decisions == pytest.approx(0.9 * count, rel=0.05)


def test_a_new_holdout_is_not_compared_with_earlier_traffic(rng):
    def run():
        sums = sums_of(2, clicks(rng, EVEN, [0.5, 0.5], 9000))
        sums.end_stage(*as_of_now(sums))
        held_out = rng.random(1000) < 0.5
        sums.add(clicks(rng, EVEN, [0.1, 0.1], 1000, start=9000, held_out=held_out))
        return report_of(sums, holdout=0.5)

    assert assert_honest(run, lift=0).lift.decisions == pytest.approx(500, abs=50)


def test_full_feedback_is_exact():
    rewards = np.array([[0.2, 0.9, 0.0], [0.5, 0.1, np.nan], [1.0, 0.8, 0.3]])
    traffic = decisions(np.array([0, 1, 2]), [0.2, 0.1, 0.3])
    sums = sums_of(3, traffic)
    sums.add_full(traffic, rewards)
    report = report_of(sums)
    assert (report.regret.kind, report.lift.method) == ("exact", "exact")
    assert report.regret.interval == pytest.approx((1.8 - 0.6, 1.8 - 0.6))
    assert report.lift.per_decision == pytest.approx((0.6 - 1.1 / 3 - 0.3 - 0.7) / 3)
    assert report_of(sums, control=0).lift.per_decision == pytest.approx((0.6 - 1.7) / 3)
    assert report_of(sums, minimize=True).regret.value == pytest.approx(0.2)
    sums.add(decisions(np.array([0]), 1.0, start=3))
    assert report_of(sums).regret.kind == "estimated"


def test_full_feedback_finds_a_winner_that_was_never_played(rng):
    rewards = (rng.random((2000, 2)) < [0.3, 0.5]).astype(float)
    traffic = decisions(np.zeros(2000, dtype=int), rewards[:, 0])
    sums = sums_of(2, traffic)
    sums.add_full(traffic, rewards)
    assert report_of(sums).winner == 1


def test_totals_over_experiments(rng):
    reports = [report_of(sums_of(2, clicks(rng, [0.2, 0.8], [0.1, 0.3], 1000))) for _ in range(25)]
    lift, regret = total_lift([*reports, report_of(PeriodSums(2))]), total_regret(reports)
    assert lift.decisions == pytest.approx(25_000)
    assert covers(lift.total_interval, 25_000 * 0.06)
    assert np.ptp(lift.total_interval) < 0.5 * sum(1000 * np.ptp(r.lift.interval) for r in reports)
    assert covers(regret.interval, 25 * 40)
    assert total_lift([]) is None


@pytest.mark.parametrize(("count", "sides"), [(1, (-3, 1)), (100, (-21, 19))])
def test_a_total_of_many_lopsided_lifts_is_nearly_symmetric(count, sides):
    """Small holdouts have lopsided intervals. Adding each side alone would give (-30, 10)."""
    report = SimpleNamespace(whole_lift=Lift(0, 0.0, (-3.0, 1.0), 1.0, 1.0, "holdout"))
    assert total_lift([report] * count).total_interval == pytest.approx(sides)


def test_lift_allows_for_a_rise_in_an_abandoned_arm(rng):
    def run():
        number = np.arange(10_000)[:, None]
        shares = np.where(number < 400, EVEN, [0, 1])
        rates = np.where(number < 5000, [0.2, 0.4], [0.6, 0.4])
        return report_of(sums_of(2, clicks(rng, shares, rates, 10_000)), control=0)

    assert_honest(run, lift=0.2 * (4800 - 5000) / 10_000)


@pytest.mark.parametrize("control", [None, 0])
def test_lift_of_a_policy_that_follows_flips_within_a_period(rng, control):
    def run():
        best, served = (np.eye(2)[(np.arange(10_000) - lag).clip(0) // 2400 % 2] for lag in (0, 10))
        traffic = clicks(rng, np.abs(served - 0.002), 0.2 + 0.6 * best, 10_000)
        return report_of(sums_of(2, traffic), control=control)

    # The first arm is the best for 5,200 decisions, and the policy is wrong for about 60.
    assert_honest(run, lift=0.8 - 0.6 * 0.006 - (0.5 if control is None else 0.2 + 0.6 * 0.52))


@pytest.mark.parametrize(
    ("arm", "reward", "control"),
    [([0, 1], [0, 0], None), ([0, 1], [1, 0], None), ([0], [1], 0), ([0, 1] * 50, np.nan, None)],
)
def test_lift_from_next_to_nothing_is_wide(arm, reward, control):
    report = report_of(sums_of(2, decisions(np.array(arm), reward)), 0.001, control=control)
    total = total_lift([report])
    for low, high in (report.lift.interval, total.interval):
        assert min(-low, high) >= 0.5


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.02), (0.02, 0.1)])
def test_twins_are_not_told_apart_by_a_move_of_the_base_rate(before, after):
    world = Seasonal([1.0, 1.0], lambda t: np.where(t < 9000, before, after))
    traces = record(world, POLICIES["auto"](), 20_000, runs=40)
    # A true 2% passes 3 of 40 once in 120 times.
    assert share_sure(traces) <= 3 / 40


@pytest.mark.parametrize("arms", [2, 7000])
def test_the_lift_outlasts_more_changes_of_control_than_are_kept_apart(rng, arms):
    sums, gained = PeriodSums(arms), 0.0
    for stage in range(40):
        control, level = stage % 2, rng.uniform(0.1, 0.5)
        held_out = np.arange(100) % 4 == 0
        reward = level + 0.2 * ~held_out * rng.random(100)
        arm = np.where(held_out, control, 1 - control)
        sums.add(decisions(arm, reward, start=100 * stage, held_out=held_out))
        gained += (reward - level).sum()
        sums.end_stage(*as_of_now(sums, control=control, holdout=0.1 + stage / 1000))
        sums = PeriodSums.from_arrays(sums.arrays())
    lift = report_of(sums).lift
    assert (lift.total, lift.decisions) == (pytest.approx(gained), 3000)
    assert len(sums.arrays()["starts"]) <= (55 if arms == 2 else 5)


def test_the_gains_of_forgotten_arms_stay(rng):
    rates = rng.uniform(0, 0.4, 200)
    shares = np.exp(20 * rates) / np.exp(20 * rates).sum()
    sums = sums_of(200, clicks(rng, shares, rates, 100_000))
    before = report_of(sums).lift
    sums.keep_arms(np.array([-1, -1]))
    after = report_of(sums).lift
    assert after.total > 0.95 * before.total
    assert after.per_decision == pytest.approx(truth := shares @ rates - rates.mean(), rel=0.05)
    assert covers(after.interval, truth)
