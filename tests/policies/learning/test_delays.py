"""Unanswered decisions weighted by age, through `LearnedState`, on a simulated clock."""

import numpy as np
import pytest

from policies.auto import Auto
from policies.core.problem import Problem
from policies.simulation.delayed import FeedbackTiming
from policies.simulation.players import Offer
from policies.stochastic.thompson import Thompson

PER_SECOND, RUNS, STEP = 200, 4, 5


class SlowAndPrompt(FeedbackTiming):
    def delays(self, arms, rng):
        return np.where(arms == 0, self.mean_delay, 0.0)


@pytest.mark.parametrize("policy", [Auto(), Thompson()], ids=lambda policy: policy.name)
def test_ten_percent_after_fifty_seconds_beats_five_percent_at_once(policy):
    """And it keeps the lead: its young unanswered decisions never look like a fall in its rate."""
    rng, rates = np.random.default_rng(0), np.array([0.1, 0.05])
    timing = SlowAndPrompt(50 * PER_SECOND, window=60 * PER_SECOND)
    player = timing.weighing_unanswered(policy)(Problem(2), RUNS, rng)
    offer, to_slow = Offer(STEP * PER_SECOND, np.ones((RUNS, 1, 2), bool), None), []
    for _ in range(6 * 60 // STEP):
        arms = player.choose(offer)
        player.learn(1.0 * (rng.random(arms.shape) < rates[arms]), None)
        to_slow.append((arms == 0).mean(axis=1))
    assert np.mean(to_slow[: 50 // STEP]) < 0.5
    # After three windows each arm has thousands of outcomes, so the gap is many standard errors.
    assert np.min(to_slow[3 * 60 // STEP :]) > 0.9
