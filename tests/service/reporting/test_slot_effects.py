"""The stats' `slot_effects`, when the arms are a retriever's ranks and so keep to their slots."""

import numpy as np
import pytest

from tests.service.calls import choose_many, reward_all, stats

TRUTH = [1.0, 0.7, 0.5, 0.4]
RATES = {"first": 0.9, "second": 0.6, "third": 0.35, "fourth": 0.15}


def served(staged, **fields):
    """A strong prior holds the order from the start."""
    arms = [{"name": name, "prior": {"count": 1e6, "mean": rate}} for name, rate in RATES.items()]
    name, rng = staged.create(arms=arms, **fields), np.random.default_rng(0)
    slates = [each["slate"] for each in choose_many(staged.api, name, 3000, count=4)]
    for slot, effect in enumerate(TRUTH):
        decisions = [slate[slot] for slate in slates]
        reward_all(
            staged.api,
            decisions,
            lambda d, e=effect: 1 if rng.random() < e * RATES[d["arm"]] else None,
        )
    staged.closed(name)
    return stats(staged.api, name)["slot_effects"]


def test_slots_that_the_data_cannot_tell_from_their_arms_are_null(staged):
    assert served(staged, policy="thompson") == [1, None, None, None]


def test_some_exploration_shows_them(staged):
    # The standard errors are about 0.03.
    assert served(staged, policy="thompson", explore=0.25) == pytest.approx(TRUTH, abs=0.1)
