"""Stalls in feedback, through `LearnedState`. Time is counted in decisions."""

from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
import pytest

from policies.auto import Auto
from policies.contextual.ridge import LinUCB
from policies.core.problem import Contexts, Problem, Query
from policies.core.registry import POLICIES
from policies.core.totals import COUNT, SUM
from policies.learning.events import Events
from policies.learning.learned_state import LearnedState
from policies.simulation.delayed import FeedbackTiming
from policies.simulation.players import Offer
from policies.stochastic.thompson import Thompson

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

AUTO = Auto()
RATES = np.array([0.2, 0.1, 0.06])
START, END, STEP = 6000, 12_000, 500
PLAIN, SEGMENTS = Problem(3), Problem(3, categories=(2,))
PRICES = np.array([10.0, 12.0, 14.0])
PRICED, COSTS = Problem(3, PRICES), Problem(3, low=100, high=900, minimize=True)


@dataclass(frozen=True)
class Stalling(FeedbackTiming):
    """No feedback arrives from `start` to `end`. The backlog is "dated", "undated" or "lost"."""

    backlog: str = "lost"
    start: int = START
    end: int = END

    def arrivals(self, made, happened):
        heard = super().arrivals(made, happened)
        accepted_for = {"dated": np.inf, "undated": self.window, "lost": -np.inf}[self.backlog]
        kept = self.end - made < accepted_for
        held_up = (self.start < heard) & (heard <= self.end)
        return np.where(held_up, np.where(kept, self.end, np.inf), heard)


@dataclass(frozen=True)
class Failing(FeedbackTiming):
    """From the start of what would be a stall, nothing is heard of the first arm alone."""

    now: list | None = None

    def delays(self, arms, rng):
        return np.where((arms == 0) & (self.now[0] >= START), np.inf, super().delays(arms, rng))


class Run:
    def __init__(self, timing, policy=AUTO, problem=PLAIN, rates=RATES, step=STEP):
        self.problem, self.rates, self.step = problem, rates, step
        self.rng = np.random.default_rng(0)
        self.player = timing.weighing_unanswered(policy)(problem, 1, self.rng)
        self.learned, self.now = self.player.states[0], getattr(timing, "now", [0])

    def until(self, end):
        """The first arm's share of each step."""
        shares, step = [], self.step
        while self.now[0] < end:
            kinds = Contexts(np.zeros((step, 0)), self.rng.integers(2, size=(step, 1)))
            contexts = kinds if self.problem.has_context else None
            arms = self.player.choose(Offer(step, np.ones((1, 1, 3), bool), contexts))
            self.player.learn(1.0 * (self.rng.random(arms.shape) < self.rates[arms]), None)
            shares.append((arms == 0).mean())
            self.now[0] += step
        return np.array(shares)

    def shares(self):
        query = Query(np.ones((1, self.problem.arms), bool), 1, self.problem.neutral_contexts(1))
        return self.learned.strategy(self.now[0], self.rng).probabilities(query)[0]


def stalling(backlog="lost", delay=5, window=2000, clicks_only=True):
    return Stalling(delay, window, clicks_only, backlog)


def assert_the_leader_is_kept(run):
    run.until(START)
    # Probes take up to 2.7%, and `auto` itself tries the others now and then.
    assert run.until(END).min() > 0.9
    assert run.until(END + 3000).mean() > 0.9


@pytest.mark.parametrize("clicks_only", [True, False])
@pytest.mark.parametrize(
    ("backlog", "delay", "window"),
    [
        ("dated", 5, 10**6),
        ("lost", 5, 10**6),
        ("dated", 300, 2000),
        ("undated", 300, 2000),
        ("lost", 300, 2000),
    ],
)
def test_the_leader_is_kept_through_a_stall_and_after_it(backlog, delay, window, clicks_only):
    assert_the_leader_is_kept(Run(stalling(backlog, delay, window, clicks_only)))


@pytest.mark.parametrize(
    "given",
    [
        {"problem": SEGMENTS},
        {"problem": PRICED},
        {"problem": COSTS, "rates": np.array([0.98, 0.8, 0.6])},
        {"policy": LinUCB(), "problem": SEGMENTS},
    ],
    ids=["context", "prices", "costs", "linucb"],
)
def test_the_leader_is_kept_whatever_the_problem(given):
    assert_the_leader_is_kept(Run(stalling(), **given))


def test_an_arm_that_was_due_a_trial_gets_one_and_not_the_whole_stall():
    run = Run(stalling())
    run.until(START)
    run.learned.redefine(AUTO, PLAIN, np.array([0, 1, -1]))
    during = run.until(END)
    assert during[0] < 0.9 < during[-4:].min()


def test_a_half_life_forgets_nothing_during_a_stall():
    run = Run(stalling(), Thompson(half_life=1000), rates=np.array([0.5, 0.1, 0.1]))
    run.until(START)
    assert run.until(END).min() > 0.9


@pytest.mark.parametrize(
    "kind",
    [
        kind
        for kind in POLICIES.values()
        if kind.learns_from_open_windows and not kind.needs_full_feedback
    ],
    ids=lambda kind: kind.name,
)
def test_a_lost_stall_teaches_no_policy_anything(kind):
    run = Run(stalling(clicks_only=False), kind(), rates=np.array([0.9, 0.3, 0.3]), step=1000)
    before = run.until(START)[-1]
    assert min(run.until(END).min(), run.until(END + 3000).min()) > before - 0.08


@pytest.mark.parametrize("problem", [PLAIN, SEGMENTS], ids=["plain", "context"])
@pytest.mark.parametrize("clicks_only", [True, False])
def test_a_leader_that_alone_goes_unanswered_loses(clicks_only, problem):
    # It is retried now and then, which may take a whole step.
    run = Run(Failing(5, 10**6, clicks_only, now=[0]), problem=problem, step=100)
    assert run.until(START)[-1] > 0.9
    run.until(START + 4000)
    assert run.until(START + 6000).mean() < 0.1


def test_it_loses_under_a_policy_that_would_never_have_tried_the_others():
    run = Run(Failing(5, 10**6, now=[0]), Thompson(), rates=np.array([0.9, 0.6, 0.1]))
    assert run.until(START)[-1] == 1
    # Its mean reaches the runner-up's after 3,000 decisions.
    assert run.until(START + 6000)[-4:].mean() < 0.1


def test_a_delivered_backlog_leaves_no_trace():
    run = Run(stalling("dated"), Thompson())
    run.until(END + 2 * STEP)
    state, _ = run.learned.weighted_state(END + 10**6)
    totals = run.learned.totals[0]
    assert totals[:, COUNT].sum() == END + 2 * STEP
    np.testing.assert_allclose(state["moments"][0, :, :2], totals[:, [COUNT, SUM]])


def test_the_means_are_right_after_the_backlog():
    def mean():
        totals = run.learned.weighted_totals(run.now[0])
        return totals[0, SUM] / totals[0, COUNT]

    run = Run(stalling("dated", window=30_000))
    run.until(END)
    totals = run.learned.totals.sum(axis=0)
    assert mean() == pytest.approx(totals[0, SUM] / totals[0, COUNT], rel=0.01)
    assert run.learned.windows.delays.histogram()[1].sum() == totals[:, SUM].sum()


def test_rare_clicks_are_no_stall():
    run = Run(FeedbackTiming(5, 2000), Thompson(), rates=RATES / 400, step=2000)
    while run.now[0] < 100_000:
        run.until(run.now[0] + 1)
        assert not run.learned.windows.stalls.probes
    assert not run.learned.windows.skipped


def test_unanswered_decisions_count_in_a_new_experiment_of_which_nothing_is_known():
    run = Run(FeedbackTiming(5, 2000), Thompson(), rates=0 * RATES)
    run.until(3000)
    assert run.learned.weighted_state(3000)[0]["moments"][0, :, 0].sum() == 3000


def test_a_prior_is_kept_until_feedback_starts_and_then_gives_way_if_wrong():
    run = Run(Stalling(5, 2000, start=0, end=START), rates=RATES[::-1])
    run.learned.prior = np.full(3, 1000.0), RATES
    assert run.until(START).min() > 0.9
    assert run.until(START + 8000)[-1] < 0.1


def test_a_stall_outlasts_a_change_of_arms_and_an_import_counts_at_once():
    run = Run(stalling())
    run.until(END - STEP)
    run.problem = Problem(4)
    run.learned.redefine(Auto(), run.problem, np.array([2, 0, 1, -1]))
    assert run.shares()[1] > 0.6
    row = np.array([[5000.0, 2500, 2500, 5000]])
    run.learned.add_history(np.array([3]), row, np.array([0]), None)
    assert run.shares()[3] > 0.9


@pytest.mark.parametrize("when", [START - STEP, START + 2 * STEP], ids=["before", "during"])
def test_a_policy_that_takes_over_from_the_totals_is_frozen_too(when):
    run = Run(stalling(window=4000), Thompson())
    run.until(when)
    run.learned.redefine(AUTO, PLAIN, np.arange(3))
    assert run.learned.learner.history is not None
    assert run.until(END + 3000).min() > 0.9


@dataclass(frozen=True)
class Batched(FeedbackTiming):
    def arrivals(self, made, happened):
        return np.ceil(super().arrivals(made, happened) / 2000) * 2000


def test_feedback_that_always_comes_in_batches_is_no_stall():
    run = Run(Batched(5, 20_000))
    run.until(10_000)
    assert run.until(30_000).mean() > 0.97
    assert not run.learned.windows.delays.stalled


def recorded(timing, monkeypatch, **given):
    """All the events of a run, as one batch."""
    batches, run = [], Run(timing, step=100, **given)
    record = run.learned.record
    monkeypatch.setattr(run.learned, "record", lambda e: (batches.append(e), record(e)))
    run.until(END + 1500)
    arrays = (each.name for each in fields(Events) if np.ndim(getattr(batches[0], each.name)))
    joined = {name: np.concatenate([getattr(each, name) for each in batches]) for name in arrays}
    return replace(batches[0], **joined)


@pytest.mark.parametrize(
    "timing",
    [stalling("dated", 50), stalling("undated", 50), Failing(50, 2000, False, now=[0])],
    ids=["delivered", "partly lost", "failed"],
)
def test_workers_agree_however_they_cut_the_events_and_whenever_they_restart(timing, monkeypatch):
    events, rng = recorded(timing, monkeypatch), np.random.default_rng(1)
    count = len(events.arm)
    looks = [int(events.heard.searchsorted(time)) for time in (END - 1000, END + 5)] + [count]
    seen = []
    for cuts in (0, 7, 150):
        learned, views = LearnedState(Auto(half_life=9000), PLAIN), []
        edges = np.unique([0, *looks, *rng.integers(count, size=cuts)])
        for start, end in pairwise(edges):
            learned.record(events.part(np.arange(start, end)))
            if rng.random() < 0.2:
                stored = {name: array.copy() for name, array in learned.arrays().items()}
                (learned := LearnedState(Auto(half_life=9000), PLAIN)).restore(stored)
            if end in looks:
                state, pending = learned.weighted_state(events.heard[end - 1])
                views += [state["eras"].ravel(), pending, [learned.windows.stalls.probes]]
        seen.append(np.concatenate(views))
    np.testing.assert_allclose(seen[1:], [seen[0]] * 2, atol=1e-6)
