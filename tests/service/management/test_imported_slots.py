"""Imported rows that say which slot of a slate they are from."""

from itertools import permutations

import numpy as np
import pytest

from policies.core.problem import Contexts, Problem
from policies.learning.learned_state import LearnedState
from policies.stochastic.thompson import Thompson
from service.domain.imports import Import
from service.store.format.indexes import import_events
from tests.policies.test_contract import assert_same_sums, every_policy
from tests.service.calls import choose_many, ok, refused, reward_all, stats

CELLS = [("A", 1, 9000, 450), ("B", 1, 1000, 100), ("A", 3, 1000, 10), ("B", 3, 9000, 180)]
"""B is twice as good as A in either slot, and looks worse overall."""
ROWS = [dict(zip(("arm", "position", "count", "reward_sum"), cell, strict=True)) for cell in CELLS]
OTHER = {"A": "B", "B": "A"}


def load(api, name, *parts):
    for index, rows in enumerate(parts):
        body = {"import_id": index, "rows": rows}
        assert ok(api.post(f"/experiments/{name}/import", json=body))["status"] == "applied"


def share(api, name, arm, **fields):
    return np.mean([each["arm"] == arm for each in choose_many(api, name, 200, **fields)])


@pytest.mark.parametrize("policy", ["auto", "thompson", "kl_ucb", "exp3", "lints"])
@pytest.mark.parametrize("parts", [[ROWS], [[row] for row in ROWS[::-1]]], ids=["whole", "parts"])
def test_an_imported_arm_is_not_blamed_for_its_slot(staged, policy, parts):
    name = staged.create(arms=["A", "B"], policy=policy)
    load(staged.api, name, *parts)
    staged.restart()
    found = stats(staged.api, name)
    assert (found["imported"], found["arms"]["B"]["reward_sum"]) == (20_000, 280)
    assert found["slot_effects"] == [1, None, pytest.approx(0.2, abs=0.01)]
    assert share(staged.api, name, "B") > 0.8


@pytest.mark.parametrize("order", [(1, 3), (3, 1)])
def test_nor_under_context(staged, order):
    name = staged.create(arms=["A", "B"], context={"device": ["mobile", "desktop"]})
    rows = [row | {"context": {"device": "mobile"}} for row in ROWS]
    rows += [row | {"arm": OTHER[row["arm"]], "context": {"device": "desktop"}} for row in ROWS]
    load(staged.api, name, *([row for row in rows if row["position"] == slot] for slot in order))
    assert share(staged.api, name, "B", context={"device": "mobile"}) > 0.9
    assert share(staged.api, name, "A", context={"device": "desktop"}) > 0.9


def test_slates_that_were_served_say_what_an_imported_slot_is_worth(staged):
    api, rng = staged.api, np.random.default_rng(0)
    name = staged.create(arms=list("ABxyz"), policy="thompson")
    # Nothing in these rows compares the slots.
    load(api, name, [ROWS[0], ROWS[3]])
    assert share(api, name, "A", eligible=["A", "B"]) > 0.9
    slates = [each["slate"] for each in choose_many(api, name, 500, count=3, eligible=list("xyz"))]
    for slot, exposure in enumerate([1, 0.5, 0.2]):
        reward_all(api, [s[slot] for s in slates], lambda _, e=exposure: int(rng.random() < e))
    staged.closed(name)
    assert share(api, name, "B", eligible=["A", "B"]) > 0.9


@pytest.mark.parametrize("policy", ["auto", "thompson", "exp3"])
def test_a_new_policy_inherits_rows_whose_slot_is_not_yet_known(staged, policy):
    name = staged.create(arms=["A", "B"], policy="tsallis_inf")
    load(staged.api, name, ROWS[2:])
    staged.define(name, arms=["A", "B"], policy=policy)
    ok(staged.api.post(f"/experiments/{name}/import", json={"import_id": "top", "rows": ROWS[:2]}))
    assert share(staged.api, name, "B") > 0.8


def test_without_room_to_weigh_them_again_rows_keep_the_exposure_known_so_far(monkeypatch):
    def counts():
        return learned.weighted_state(0.0)[0]["moments"][0, :2, 0]

    def add():
        arm, slot, count, total = np.array([["AB".index(c[0]), *c[1:]] for c in CELLS]).T
        totals = 1.0 * np.column_stack([count, total, total, count])
        learned.add_history(arm, totals, slot - 1, None)

    monkeypatch.setattr("policies.learning.layers._MOST_IMPORT_BYTES", 50)
    learned = LearnedState(Thompson(), Problem(2))
    add()
    before = counts()
    learned.redefine(Thompson(), Problem(3), np.array([0, 1, -1]))
    assert len(learned.learner.state["moments"]) == 1
    assert counts() == pytest.approx(before)
    add()
    assert counts() == pytest.approx(2 * before, rel=0.02)


@every_policy
def test_the_order_of_parts_does_not_matter(policy):
    def state_after(parts):
        learned = LearnedState(policy, Problem(2, categories=(2,) * policy.uses_context))
        for part in parts:
            arm, slot, count, total = np.array([["AB".index(c[0]), *c[1:]] for c in part]).T
            contexts = Contexts(np.zeros((len(arm), 0)), arm[:, None] * 0)
            totals = 1.0 * np.column_stack([count, total, total, count])
            learned.add_history(arm, totals, slot - 1, contexts if policy.uses_context else None)
        assert learned.exposure.imported_totals[:, 3] == pytest.approx([9200, 2800], rel=0.03)
        np.testing.assert_allclose(learned.exposure.imported_totals, learned.weighted_totals(0.0))
        return learned.weighted_state(0.0)[0]

    whole = state_after([CELLS])
    for order in list(permutations(CELLS))[::5]:
        assert_same_sums(whole, state_after([[cell] for cell in order]))


@pytest.mark.parametrize("position", [0, 101, 1.5, "2", True])
def test_a_position_is_a_slot_of_a_slate(staged, position):
    name = staged.create(arms=["A", "B"])
    body = {"import_id": 1, "rows": [ROWS[0], ROWS[1] | {"position": position}]}
    refused(staged.api.post(f"/experiments/{name}/import", json=body), 422, "rows[1].position")
    assert stats(staged.api, name)["imported"] == 0


def test_rows_in_the_top_slot_keep_the_digest_that_is_stored_for_them():
    def digest(**position):
        rows = [{"arm": "red", "count": 200, "reward_sum": 9} | position]
        return import_events(Import(import_id="june", rows=rows))[1].hex()

    assert digest() == digest(position=1) == digest(position=None) == "4ba147cc7f1d8b0cd6662a50"
    assert digest() != digest(position=2) == digest(position=2.0) != digest(position=3)


def test_rows_that_count_next_to_nothing_are_taken(staged):
    name = staged.create(arms=["A", "B"])
    load(staged.api, name, [{"arm": "A", "count": 1e-9, "reward_sum": 0, "position": 100}])
    assert stats(staged.api, name)["imported"] == 0
