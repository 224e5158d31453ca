"""What one event does to one decision."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.domain.errors import InvalidReward
from service.domain.outcomes import (
    REPEATED,
    SHOWN,
    UNANSWERED,
    VOID,
    Outcome,
    RewardRules,
    accepted,
    apply_event,
)
from service.store.format.cells import pack_cell, unpack_cell

FIRST, SUM, MAX = (RewardRules(rule, high=5, range_key=3) for rule in ("first", "sum", "max"))
NO_ID, NEW_ID, SEEN_ID = None, False, True
IN_TIME, LATE = False, True
FINAL = Outcome(1, final=True, had_unnamed_event=True)
UNNAMED = Outcome(2, had_unnamed_event=True)

# The outcome before, the event's reward, the rules, its timing and its id; then the outcome after,
# or the status if it is not applied.
CASES = {
    "a first reward": (UNANSWERED, 1, FIRST, IN_TIME, NO_ID, FINAL),
    "a reward of 0 is an answer": (UNANSWERED, 0, SUM, IN_TIME, NEW_ID, Outcome(0)),
    "only the first counts": (FINAL, 0, FIRST, IN_TIME, NEW_ID, "duplicate"),
    "a late reward": (UNANSWERED, 1, FIRST, LATE, NO_ID, "late"),
    "a late retry": (FINAL, 1, FIRST, LATE, NO_ID, "duplicate"),
    "shown": (UNANSWERED, None, FIRST, IN_TIME, NO_ID, SHOWN),
    "shown twice": (SHOWN, None, FIRST, IN_TIME, NO_ID, "duplicate"),
    "shown after its reward": (Outcome(0), None, SUM, IN_TIME, NO_ID, "duplicate"),
    "shown late": (UNANSWERED, None, FIRST, LATE, NO_ID, "late"),
    "a reward after being shown": (SHOWN, 1, FIRST, IN_TIME, NO_ID, FINAL._replace(shown=True)),
    "a second order": (Outcome(2), 1, SUM, IN_TIME, NEW_ID, Outcome(3)),
    "a refund": (Outcome(2), -2, SUM, IN_TIME, NEW_ID, Outcome(0)),
    "a retried order": (Outcome(2), 2, SUM, IN_TIME, SEEN_ID, "duplicate"),
    "a late retried order": (Outcome(2), 2, SUM, LATE, SEEN_ID, "duplicate"),
    "a late second order": (Outcome(2), 1, SUM, LATE, NEW_ID, "late"),
    "one event without an id": (Outcome(1), 1, SUM, IN_TIME, NO_ID, UNNAMED),
    "a second without an id": (UNNAMED, 1, SUM, IN_TIME, NO_ID, "duplicate"),
    "an id after none": (UNNAMED, 1, SUM, IN_TIME, NEW_ID, UNNAMED._replace(total=3)),
    "a total over the range": (Outcome(4), 3, SUM, IN_TIME, NEW_ID, Outcome(7, clipped_to=3)),
    "a refund before its order": (UNANSWERED, -1, SUM, IN_TIME, NEW_ID, Outcome(-1, clipped_to=3)),
    "back in range": (Outcome(7, clipped_to=2), -3, SUM, IN_TIME, NEW_ID, Outcome(4)),
    "a higher maximum": (Outcome(2), 4, MAX, IN_TIME, NEW_ID, Outcome(4)),
    "a lower one": (Outcome(4), 2, MAX, IN_TIME, NEW_ID, Outcome(4)),
    "first, then redefined as sum": (FINAL, 1, SUM, IN_TIME, NEW_ID, "duplicate"),
    "sum, then redefined as first": (Outcome(2), 1, FIRST, IN_TIME, NO_ID, "duplicate"),
    "a reward proves that it was served": (VOID, 1, FIRST, IN_TIME, NO_ID, FINAL),
    "so does being shown": (VOID, None, FIRST, IN_TIME, NO_ID, SHOWN),
    "a repeated decision is not final": (REPEATED, 1, SUM, IN_TIME, NEW_ID, Outcome(1)),
}


@pytest.mark.parametrize("case", CASES)
def test_an_event(case):
    before, reward, rules, late, seen, expected = CASES[case]
    wanted = (expected, before) if isinstance(expected, str) else ("applied", expected)
    assert apply_event(before, reward, rules, late, seen) == wanted


events = st.tuples(
    st.none() | st.integers(-5, 5),
    st.sampled_from([FIRST, SUM, MAX]),
    st.sampled_from([None, False]),
)


@given(st.sampled_from([UNANSWERED, VOID, REPEATED]), st.lists(events, max_size=6))
def test_a_retry_changes_nothing_and_every_outcome_can_be_stored(outcome, events):
    for reward, rules, seen in events:
        assert unpack_cell(pack_cell(outcome)) == outcome
        status, outcome = apply_event(outcome, reward, rules, IN_TIME, seen)
        retried = NO_ID if seen is NO_ID else status == "applied"
        assert apply_event(outcome, reward, rules, IN_TIME, retried) == ("duplicate", outcome)


@pytest.mark.parametrize(
    ("rules", "value", "expected"),
    [
        (FIRST, 5, 5),
        (FIRST, 6, "outside the range 0 to 5"),
        (SUM, -5, -5),
        (SUM, -6, "outside the range -5 to 5"),
        (MAX._replace(clip=True), -1, 0),
        (SUM._replace(clip=True), 9, 5),
        (FIRST._replace(binary_for="weighted_majority"), 2, "takes only 0 or 5"),
    ],
)
def test_which_values_are_accepted(rules, value, expected):
    if isinstance(expected, str):
        with pytest.raises(InvalidReward, match=expected):
            accepted(rules, value)
    else:
        assert accepted(rules, value) == expected
