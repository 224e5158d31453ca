"""Explore-then-commit under the feedback that a service really gets."""

import numpy as np
import pytest
from pydantic import ValidationError

from policies.core.problem import Observations, Problem, Progress, Query
from policies.core.sampler import draw, draw_slates
from policies.learning.learner import Learner
from policies.stochastic.explore_then_commit import Etc, EtcDoubling


class Experiment:
    def __init__(self, policy, arms=2):
        self.learner, self.rng = Learner(policy, Problem(arms)), np.random.default_rng(0)
        self.pending, self.decisions = np.zeros(arms), 0
        self.everything = np.ones((1, arms), bool)

    def strategy(self):
        learner, progress = self.learner, Progress(self.decisions, self.pending[None])
        return learner.policy.strategy(learner.problem, learner.state, progress, self.rng)

    def shares(self, eligible=True):
        return self.strategy().probabilities(Query(self.everything & eligible))[0].tolist()

    def choose(self, turns=1, strategy=None):
        query = Query(self.everything, turns)
        return self.serve(draw(strategy or self.strategy(), query, self.rng, turns))

    def serve(self, drawn):
        arms, notes, learner = drawn.arm.ravel(), drawn.note.ravel(), self.learner
        learner.policy.served(learner.problem, learner.state, 0 * arms, arms, notes)
        np.add.at(self.pending, arms, 1)
        self.decisions += len(arms)
        return Observations.of(arms, np.zeros(len(arms)), note=notes)

    def report(self, decisions, rewards, weight=1.0):
        arms = decisions.arm
        paid, weights = np.array(rewards, float)[arms], np.full(len(arms), weight)
        self.learner.learn(Observations.of(arms, paid, note=decisions.note, weight=weights))
        np.subtract.at(self.pending, arms, weight)


@pytest.mark.parametrize(
    ("parameters", "m"),
    [
        ({"m": 7, "horizon": 10}, 7),
        ({"horizon": 1000, "gap": 0.5}, 67),  # 16 ln 62.5 = 66.2
        ({"horizon": 10**6, "gap": 0.5}, 177),
        ({"horizon": 1000, "gap": 0.01}, 1),
        ({"horizon": 2000}, 100),
        ({"horizon": 1}, 1),
    ],
)
def test_m(parameters, m):
    assert Etc(**parameters).plan(Problem(2), 0) == (0, m)


@pytest.mark.parametrize("parameters", [{}, {"gap": 0.1}])
def test_it_needs_m_or_a_horizon(parameters):
    with pytest.raises(ValidationError, match="horizon") as refusal:
        Etc(**parameters)
    assert refusal.value.errors()[0]["loc"] == ("m",)


def test_it_takes_turns_and_then_commits():
    experiment = Experiment(Etc(m=3), arms=3)
    played = []
    for _ in range(15):
        experiment.report(decision := experiment.choose(), [0.2, 0.6, 0.4])
        played += decision.arm.tolist()
    assert [sorted(played[turn : turn + 3]) for turn in (0, 3, 6)] == [[0, 1, 2]] * 3
    assert played[9:] == [1] * 6


def test_neither_revisions_nor_later_rewards_move_the_commitment():
    experiment = Experiment(Etc(m=5))
    experiment.report(explored := experiment.choose(10), [1, 0])
    committed = experiment.choose()
    experiment.report(explored, [1, 0], weight=-1)
    assert experiment.shares() == [1, 0]
    experiment.report(explored, [0, 1])
    assert experiment.shares() == [1, 0]
    experiment.report(committed, [0, 1])
    experiment.report(experiment.choose(500), [0, 1])
    assert experiment.shares() == [1, 0]


def test_it_waits_for_the_unanswered_decisions_behind_the_clicks():
    experiment = Experiment(Etc(m=10))
    first, later = experiment.choose(20), experiment.choose(1000)
    experiment.report(first.take(first.arm == 1), [1, 1])
    experiment.report(later, [1, 1])
    assert experiment.shares() == [0.5, 0.5]
    experiment.report(first.take(first.arm == 0), [0, 0])
    assert experiment.shares() == [0, 1]


def test_it_waits_for_all_that_racing_workers_picked():
    experiment = Experiment(Etc(m=2))
    stale = experiment.strategy()
    one, other = experiment.choose(4, stale), experiment.choose(4, stale)
    experiment.report(one, [0.6, 0.5])
    assert experiment.shares() == [0.5, 0.5]
    experiment.report(other, [0, 1])
    assert experiment.shares() == [0, 1]


def test_decisions_that_end_unobserved_are_replaced():
    experiment = Experiment(Etc(m=2))
    experiment.choose(4)
    experiment.choose(100)
    experiment.pending -= 2  # The first windows close, with no default reward.
    experiment.report(experiment.choose(4), [0, 1])
    assert experiment.shares() == [0, 1]


def test_standing_in_for_the_winner_does_not_make_an_arm_the_winner():
    experiment = Experiment(Etc(m=1), arms=3)
    experiment.report(experiment.choose(3), [0.1, 0.9, 0.5])
    for _ in range(2):
        query = Query(experiment.everything, 5)
        slates = draw_slates(experiment.strategy(), query, experiment.rng, 5, 2)
        assert slates.arm.tolist() == [[1, 2]] * 5
        experiment.serve(slates)
        without = Query(np.array([[True, False, True]]), 50)
        experiment.serve(draw(experiment.strategy(), without, experiment.rng, 50))


def test_doubling_starts_afresh_at_rounds_2_6_and_14():
    phases = [EtcDoubling().plan(Problem(2), made)[0] for made in range(16)]
    assert phases == [0] * 2 + [1] * 4 + [2] * 8 + [3] * 2
    experiment = Experiment(EtcDoubling())
    played = []
    for made in range(30):
        experiment.report(decision := experiment.choose(), [1, 0] if made < 14 else [0, 1])
        played += decision.arm.tolist()
    # m is 3 in the phase of 8 rounds, and 4 in that of 16.
    assert (sum(played[6:12]), played[12:14]) == (3, [0, 0])
    assert (sum(played[14:22]), played[22:]) == (4, [1] * 8)


def test_it_does_not_commit_on_an_earlier_policys_clicks_alone():
    experiment, both = Experiment(Etc(m=5)), np.arange(2)
    experiment.learner.warm_start(Observations.of(both, np.ones(2), weight=np.full(2, 9.0)))
    experiment.pending += [900, 90]
    assert experiment.shares() == [0.5, 0.5]
    experiment.learner.warm_start(Observations.of(both, np.zeros(2), weight=experiment.pending))
    experiment.pending[:] = 0
    assert experiment.shares() == [0, 1]


def test_full_feedback_counts_for_every_arm():
    experiment = Experiment(Etc(m=2))
    decisions = experiment.choose(2)
    experiment.learner.learn(decisions, np.array([[0.0, 1.0]] * 2))
    experiment.pending[:] = 0
    assert experiment.shares() == [0, 1]
