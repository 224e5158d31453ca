"""What /choose serves, and that it reports the true probability."""

import math
import random
from collections import Counter

import pytest

from tests.service.calls import (
    at_once,
    batch,
    choose,
    choose_many,
    log,
    ok,
    refused,
    reward_all,
    stats,
    status,
)
from tests.service.staged import Staged

TEN = [f"arm-{index}" for index in range(10)]
PRICES = [{"name": price, "price": price} for price in (10, 20, 30)]


def teach(api, name, rates, rounds, size, seed=0):
    rng = random.Random(seed)
    for _ in range(rounds):
        decisions = choose_many(api, name, size)
        reward_all(api, decisions, lambda d: int(rng.random() < rates[d["arm"]]))
    return Counter(decision["arm"] for decision in decisions)


def test_a_decision_carries_its_payload_and_price(api, new_experiment):
    name = new_experiment(arms=[{"name": 5, "price": 4.5, "payload": {"a": [None]}}], sticky=0)
    decision = choose(api, name)
    del decision["decision_id"]
    assert decision == {
        **{"arm": "5", "probability": 1, "reason": "policy"},
        **{"payload": {"a": [None]}, "price": 4.5},
    }


@pytest.mark.parametrize("size", [1000, 25])
def test_ucb_without_feedback_spreads_a_burst_evenly(api, new_experiment, size):
    name = new_experiment(arms=TEN, policy="ucb")
    at_once(api, "/choose/batch", [{"requests": [{"experiment": name}] * size}] * (10_000 // size))
    # Two workers may each be a batch behind the other.
    for arm in stats(api, name)["arms"].values():
        assert arm["decisions"] == pytest.approx(1000, abs=60)


def test_a_batch_of_ucb_is_split_exactly(api, new_experiment):
    decisions = choose_many(api, new_experiment(arms=TEN, policy="ucb"), 1000)
    assert Counter(d["arm"] for d in decisions) == dict.fromkeys(TEN, 100)


@pytest.mark.parametrize("policy", ["auto", "thompson", "exp3"])
def test_frequencies_match_the_reported_probabilities(staged, policy):
    name = staged.create(arms=list("abc"), policy=policy, explore=0.15, holdout=0.1, control="c")
    teach(staged.api, name, {"a": 0.7, "b": 0.5, "c": 0.2}, rounds=3, size=100)
    decisions = [
        d
        for _ in range(4)
        for d in choose_many(staged.api, name, 1000, count=1, eligible=["a", "c"])
    ]
    # 1 / probability has mean 1 for each arm. The limit is five standard errors.
    for arm in "ac":
        weights = [1 / d["probability"] for d in decisions if d["arm"] == arm]
        assert abs(sum(weights) - len(decisions)) < 5 * math.sqrt(sum(w * w for w in weights))
    held = [d["arm"] for d in decisions if d["reason"] == "holdout"]
    assert set(held) == {"c"}
    assert len(held) == pytest.approx(400, abs=5 * math.sqrt(360))


def test_workers_do_not_share_a_random_sequence(start_service, connect):
    sequences = []
    for _ in range(2):
        api = connect(start_service())
        ok(api.put("/experiments/even", json={"arms": TEN, "policy": "uniform"}))
        sequences.append([d["arm"] for d in choose_many(api, "even", 50)])
    assert sequences[0] != sequences[1]


def test_exp3_divides_late_feedback_by_the_probability_at_decision_time(api, new_experiment):
    policy = {"name": "exp3", "gamma": 0.2, "eta": 0.5}
    name = new_experiment(policy=policy, reward={"default": None})
    early = choose(api, name)
    costs = dict.fromkeys(["red", "green"], 0.0)
    for decision in (choose(api, name), early):
        assert decision["probability"] == 0.5
        status(api, decision, 0.5)
        costs[decision["arm"]] += 0.5 / 0.5
        after = choose(api, name)
        weights = {arm: math.exp(-0.5 * cost) for arm, cost in costs.items()}
        expected = 0.8 * weights[after["arm"]] / sum(weights.values()) + 0.1
        assert after["probability"] == pytest.approx(expected, abs=1e-12)


def test_exp3_stays_finite_after_50_000_wins(api, new_experiment):
    name = new_experiment(policy={"name": "exp3", "gamma": 0.1, "eta": 0.5})
    teach(api, name, {"red": 1, "green": 0}, rounds=50, size=1000)
    shares = {d["arm"]: d["probability"] for d in choose_many(api, name, 100)}
    assert shares == pytest.approx({"red": 0.95, "green": 0.05})


def test_an_ineligible_arm_is_never_served(api, new_experiment):
    name = new_experiment(arms=list("abc"), explore=0.2, control="a", holdout=0.2)
    teach(api, name, {"a": 1, "b": 0, "c": 0}, rounds=2, size=100)
    assert {d["arm"] for d in choose_many(api, name, 500, eligible=["b", "c"])} == {"b", "c"}
    alone = choose(api, name, eligible=["b", "gone", "gone"])
    assert (alone["arm"], alone["probability"], alone["unknown"]) == ("b", 1, ["gone"])
    for none_left in (["gone"], []):
        refused(
            api.post("/choose", json={"experiment": name, "eligible": none_left}), 422, "eligible"
        )


def test_under_exp3_an_arm_gains_nothing_by_being_absent(staged):
    api = staged.api
    name, rng = staged.create(arms=["good", "also", "poor"], policy="exp3"), random.Random(2)
    rates = {"good": 0.7, "also": 0.7, "poor": 0.3}
    for _ in range(30):
        decisions = choose_many(api, name, 160, eligible=["good", "also"]) + choose_many(
            api, name, 40
        )
        reward_all(api, decisions, lambda d: int(rng.random() < rates[d["arm"]]))
    assert Counter(d["arm"] for d in choose_many(api, name, 1000))["poor"] < 150


def test_a_slate_has_distinct_arms_each_with_its_own_decision(api, new_experiment):
    name = new_experiment(arms=list("abcd"), policy="uniform")
    decision = choose(api, name, count=10, eligible=list("abc"))
    slate = decision["slate"]
    assert sorted(slot["arm"] for slot in slate) == list("abc")
    assert [slot["probability"] for slot in slate] == pytest.approx([1 / 3, 1 / 2, 1])
    assert slate[0].items() <= decision.items()
    assert reward_all(api, slate, 1) == ["applied"] * 3
    assert [row["position"] for row in log(api, name)] == [1, 2, 3]


def test_slates_of_different_lengths_share_a_batch(api, new_experiment):
    name = new_experiment(arms=TEN)
    requests = [{"experiment": name, "count": 4, "eligible": TEN[:size]} for size in range(1, 11)]
    for request, decision in zip(requests * 5, batch(api, "choose", requests * 5), strict=True):
        arms = {slot["arm"] for slot in decision["slate"]}
        assert arms <= set(request["eligible"])
        assert len(arms) == len(decision["slate"]) == min(4, len(request["eligible"]))


def test_the_effect_of_a_slot_is_learned(staged):
    api = staged.api
    name, rng = staged.create(arms=TEN, policy="uniform"), random.Random(3)
    slates = [d["slate"] for d in choose_many(api, name, 3000, count=3)]
    for position, exposure in enumerate([1, 0.5, 0.25]):
        reward_all(
            api, [s[position] for s in slates], lambda d, e=exposure: int(rng.random() < 0.6 * e)
        )
    # Five standard errors of the ratio of two binomial counts.
    assert stats(api, name)["slot_effects"] == pytest.approx([1, 0.5, 0.25], abs=0.08)


@pytest.mark.parametrize("count", [1, 7, 10, 30])
def test_each_slot_of_the_longest_slate_has_an_effect(api, new_experiment, count):
    name = new_experiment(arms=list(range(30)), policy="uniform")
    choose(api, name, count=count)
    choose(api, name)
    assert stats(api, name)["slot_effects"] == ([1] * count if count > 1 else None)


def test_a_retry_with_a_request_id_gets_the_same_decision(api, new_experiment):
    name = new_experiment(arms=TEN)
    body = {"experiment": name, "request_id": "page-1", "count": 2}
    replies = at_once(api, "/choose", [body] * 20) + batch(api, "choose", [body] * 3)
    assert all(reply == replies[0] for reply in replies)
    assert stats(api, name)["decisions"] == 2
    refused(api.post("/choose", json=body | {"count": 3}), 409, "request_id")


def test_concurrent_first_requests_of_a_unit_get_one_price_and_keep_it(api, new_experiment):
    name = new_experiment(arms=PRICES)
    replies = at_once(api, "/choose", [{"experiment": name, "unit": "ann"}] * 20)
    assert len({(r["decision_id"], r["price"], r["expires_at"]) for r in replies}) == 1
    assert Counter(r["reason"] for r in replies) == {"policy": 1, "sticky": 19}
    assert stats(api, name)["decisions"] == 1

    leader = "10" if replies[0]["arm"] != "10" else "20"
    rows = [
        {"arm": a, "count": 1000, "reward_sum": 900 * (a <= leader)} for a in ("10", "20", "30")
    ]
    ok(api.post(f"/experiments/{name}/import", json={"import_id": "past", "rows": rows}))
    others = batch(api, "choose", [{"experiment": name, "unit": unit} for unit in range(100)])
    assert Counter(d["arm"] for d in others)[leader] > 80
    assert choose(api, name, unit="ann")["decision_id"] == replies[0]["decision_id"]


def test_a_sticky_unit_gets_a_new_arm_when_its_own_is_not_available(api, new_experiment):
    name = new_experiment(sticky="1h")
    first = choose(api, name, unit="ann")
    ok(api.patch(f"/experiments/{name}/arms/{first['arm']}", json={"paused": True}))
    second = choose(api, name, unit="ann")
    assert second["arm"] != first["arm"]
    ok(api.patch(f"/experiments/{name}/arms/{first['arm']}", json={"paused": False}))
    assert choose(api, name, unit="ann")["decision_id"] == second["decision_id"]
    assert status(api, first, 1) == "applied"
    refused(api.post("/choose", json={"experiment": name}), 422, "unit")


def test_feedback_is_taken_for_a_window_after_a_sticky_decision_expires(staged):
    api = staged.api
    name = staged.create(sticky=0.2)
    first = choose(api, name, unit="ann")
    staged.wait(0.25)
    assert choose(api, name, unit="ann")["decision_id"] != first["decision_id"]
    assert status(api, first, 1) == "applied"


@pytest.mark.parametrize("policy", ["auto", "thompson"])
def test_prices_settle_on_the_best_margin_and_not_the_best_rate(staged, policy):
    name = staged.create(arms=PRICES, sticky=0, policy=policy)
    last = teach(staged.api, name, {"10": 0.10, "20": 0.07, "30": 0.03}, rounds=30, size=1000)
    assert last["20"] > 750


def test_unit_cost_counts_against_a_price(staged):
    name = staged.create(arms=[arm | {"unit_cost": 9} for arm in PRICES[:2]], sticky=0)
    assert teach(staged.api, name, {"10": 0.9, "20": 0.3}, rounds=4, size=250)["20"] > 200


def test_context_that_the_definition_lacks_is_neutral_and_listed(api, new_experiment):
    name = new_experiment(context={"device": ["mobile"], "age": "number"})
    choose(api, name, context={"device": "tv", "age": None, "colour": "red"})
    assert stats(api, name)["ignored_context"] == {"colour": 1, "device=tv": 1}
    for age in ('"old"', "NaN", "1e999", "1" + "0" * 400, "[1]"):
        body = f'{{"experiment": "{name}", "context": {{"age": {age}}}}}'
        refused(api.post("/choose", content=body), 422, "context.age")
    assert stats(api, name)["decisions"] == 1


def test_a_batch_answers_in_order_across_experiments(api, new_experiment):
    names = [new_experiment(arms=[arm]) for arm in "ab"]
    requests = [{"experiment": name} for name in (*names, "no-such", names[0])] + [{}]
    results = batch(api, "choose", requests)
    assert [r.get("arm") or r["error"]["status"] for r in results] == ["a", "b", 404, "a", 422]
    assert ok(api.post("/choose/batch", json={"requests": []})) == {"results": []}


def test_rewards_too_small_to_square_leave_the_slots_alike(api, new_experiment):
    name = new_experiment(policy="thompson")
    reward_all(api, [each["slate"][1] for each in choose_many(api, name, 3, count=2)], 1e-200)
    assert stats(api, name)["slot_effects"] == [1, 1]
    slots = [slot for each in choose_many(api, name, 30, count=2) for slot in each["slate"]]
    reward_all(api, slots, lambda slot: int(slot["arm"] == "red"))
    assert sum(each["arm"] == "red" for each in choose_many(api, name, 100)) > 90


@pytest.mark.parametrize(("arms", "hinted"), [(10, True), (2000, False)])
def test_a_misspelt_arm_is_not_matched_against_a_whole_catalogue(api, new_experiment, arms, hinted):
    name = new_experiment(arms=[f"item-{index}" for index in range(arms)], policy="uniform")
    problem = refused(api.post("/choose", json={"experiment": name, "force": "iten-1"}), 422)
    assert ("did you mean 'item-1'" in problem["detail"]) == hinted


@pytest.mark.long
def test_a_batch_over_hundreds_of_experiments_gets_no_fallback(start_service, connect):
    api = connect(start_service())
    requests = [{"experiment": f"e{index}"} for index in range(1000)]
    for request in requests:
        ok(api.put(f"/experiments/{request['experiment']}", json={"arms": TEN}))
    reward_all(api, batch(api, "choose", requests), 1)
    # With several in flight, one batch is being learned while another's commits await replies.
    replies = at_once(api, "/choose/batch", [{"requests": requests}] * 6, threads=3)
    assert {result["reason"] for reply in replies for result in reply["results"]} == {"policy"}


def test_a_seed_and_a_clock_fix_every_decision(staged_redis):
    def served(seed):
        staged_redis.client.flushall()
        with Staged(staged_redis, seed) as staged:
            name = staged.create(arms=TEN, holdout=0.1)
            teach(staged.api, name, dict.fromkeys(TEN, 0.3), rounds=10, size=50)
            return [(row["arm"], row["probability"], row["time"]) for row in log(staged.api, name)]

    assert served(1) == served(1) != served(2)
