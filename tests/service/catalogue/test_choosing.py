"""Defining a catalogue, and asking it for prices."""

import csv
from collections import Counter

import pytest

from tests.service.calls import batch, choose, log, ok, refused, reward_all, send, stats, status
from tests.service.catalogue.shop import ARMS, CATALOGUE, KETTLE, all_items, item, trade, visit


@pytest.fixture
def shop(new_experiment):
    return new_experiment(**CATALOGUE)


def forced(api, name, arm, **fields):
    return choose(api, name, force=arm, item=KETTLE | fields)["price"]


def test_the_defaults_of_a_catalogue(api, shop, new_experiment):
    stored = ok(api.get(f"/experiments/{shop}"))
    assert (stored["control"], stored["sticky"]) == ("list", 86_400)
    assert stored["rounding"] == {"step": 0.01, "ending": 0}
    assert ok(api.put(f"/experiments/{shop}", json=stored)) == stored
    plain = ok(api.get(f"/experiments/{new_experiment()}"))
    assert not {"items", "rounding", "multiplier"} & {*plain, *plain["arms"][0]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"items": None}, "items: is missing"),
        ({"arms": ["red", "green"]}, "arms[0].multiplier"),
        ({"arms": [ARMS[0], ARMS[2]]}, "multiplier 1"),
        ({"arms": [*ARMS, {"name": "again", "multiplier": 0.9}]}, "arms[3].multiplier: '-10%'"),
        ({"arms": [ARMS[1], {"name": "free", "multiplier": 0}]}, "arms[1].multiplier"),
        ({"arms": [ARMS[1], ARMS[0] | {"price": 3}]}, "arms[1].price"),
        ({"arms": [{"name": str(n), "multiplier": n / 10} for n in range(1, 34)]}, "have 32"),
        ({"arms": [ARMS[0], ARMS[1] | {"paused": True}]}, "'list' cannot be paused"),
        ({"policy": "thompson"}, "policy: only auto"),
        ({"rounding": {"ending": 0.99}}, "rounding: ending (0.99) must be less than step"),
        ({"reward": {"goal": "minimize"}}, "reward.goal"),
        ({"items": {"size": "large"}}, "items.size"),
    ],
)
def test_a_bad_definition_names_its_cause(api, unique_name, change, words):
    refused(api.put(f"/experiments/{unique_name()}", json=CATALOGUE | change), 422, words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"items": {}}, "items"),
        ({"arms": [ARMS[1], ARMS[0] | {"multiplier": 0.8}]}, "the multiplier of arm '-10%'"),
    ],
)
def test_a_change_of_meaning_needs_a_reset(api, shop, change, words):
    refused(api.put(f"/experiments/{shop}", json=CATALOGUE | change), 409, words)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "item: this experiment prices a catalogue"),
        ({"item": {"id": "kettle"}}, "item.price"),
        ({"item": {"price": 3}}, "item.id"),
        ({"item": KETTLE | {"price": -1}}, "item.price"),
        ({"item": KETTLE | {"price": None}}, "item.price"),
        ({"item": KETTLE | {"unit_cost": "18"}}, "item.unit_cost"),
        ({"item": KETTLE | {"min_price": 50, "max_price": 45}}, "item.min_price"),
        ({"item": KETTLE | {"cost": 18}}, "did you mean 'unit_cost'"),
        ({"item": KETTLE | {"features": {"weight": "heavy"}}}, "item.features.weight"),
        ({"item": KETTLE, "count": 2}, "count"),
    ],
)
def test_a_bad_request_names_the_field_and_changes_nothing(api, shop, fields, words):
    refused(api.post("/choose", json={"experiment": shop, "unit": "ann"} | fields), 422, words)
    found = stats(api, shop)
    assert (found["decisions"], found["items"]) == (0, 0)


def test_only_a_catalogue_has_items(api, new_experiment):
    name = new_experiment()
    refused(api.post("/choose", json={"experiment": name, "item": KETTLE}), 422, "not a catalogue")
    refused(api.get(f"/experiments/{name}/items"), 422, "not a catalogue")


def test_a_catalogue_is_no_flag(api, shop):
    assert ok(api.post(f"/ofrep/v1/evaluate/flags?prefix={shop}", json={}))["flags"] == []


def test_prices_are_rounded_and_kept_within_bounds(api, shop, new_experiment):
    assert [forced(api, shop, arm["name"]) for arm in ARMS] == [36, 40, 44]
    assert forced(api, shop, "+10%", price=19.99) == 21.99
    assert forced(api, shop, "+10%", max_price=42) == 42
    assert forced(api, shop, "-10%", unit_cost=38) == 38
    assert forced(api, shop, "-10%", unit_cost=45) == 40
    assert forced(api, shop, "-10%", unit_cost=45, min_price=0) == 36
    assert forced(api, shop, "+10%", unit_cost=45) == 45
    assert forced(api, shop, "+10%", price=19_999_999.99) == 21_999_999.99
    ending = new_experiment(**CATALOGUE, rounding={"step": 1, "ending": 0.99})
    assert [forced(api, ending, arm["name"]) for arm in ARMS] == [35.99, 40, 43.99]


def test_arms_that_come_to_one_price_are_one_option(staged):
    name = staged.create(**CATALOGUE, explore=1)
    decisions = visit(staged.api, name, [KETTLE | {"max_price": 40}] * 100, range(100))
    served = {(each["arm"], each["price"], each["probability"]) for each in decisions}
    assert served == {("-10%", 36, 0.5), ("list", 40, 0.5)}


def test_a_cost_that_is_left_out_is_the_one_last_sent(staged):
    name, api = staged.create(**CATALOGUE, explore=1), staged.api
    choose(api, name, unit="ann", item=KETTLE | {"unit_cost": 38})
    decisions = visit(api, name, [{"id": "kettle", "price": 40}] * 50, range(50))
    assert {each["price"] for each in decisions} == {38, 40, 44}
    assert forced(api, name, "-10%", unit_cost=None) == 38
    assert {each["unit_cost"] for each in [*log(api, name), *all_items(api, name)]} == {38}


def test_the_list_price_stays_the_control_under_another_name(api, shop):
    arms = [ARMS[0], {"name": "today", "multiplier": 1}]
    assert ok(api.put(f"/experiments/{shop}/arms", json=arms))["control"] == "today"


def test_a_free_item_stays_free(api, shop):
    decision = choose(api, shop, unit="ann", item={"id": "sample", "price": 0})
    assert (decision["arm"], decision["price"], status(api, decision, 1)) == ("list", 0, "applied")
    assert all_items(api, shop)[0]["recommended_price"] == 0


def test_a_unit_keeps_its_price_for_each_item_while_that_is_allowed(staged):
    name, api = staged.create(**CATALOGUE, explore=1), staged.api
    items = list(map(item, range(30)))
    first = visit(api, name, items, ["ann"] * 30)
    assert len({each["decision_id"] for each in first}) == 30
    again = visit(api, name, [each | {"unit_cost": 20} for each in items], ["ann"] * 30)
    assert again == [each | {"reason": "sticky"} for each in first]
    costly = visit(api, name, [each | {"unit_cost": 38} for each in items], ["ann"] * 30)
    assert [each["reason"] == "sticky" for each in costly] == [d["price"] > 36 for d in first]
    assert min(each["price"] for each in costly) == 38
    reduced = visit(api, name, [each | {"price": 30} for each in items], ["ann"] * 30)
    assert {(each["reason"], each["price"]) for each in reduced} == {
        ("policy", price) for price in (27, 30, 33)
    }


def test_a_retry_gets_the_same_price_and_must_name_the_same_item(api, shop):
    request = {"unit": "ann", "request_id": "page-1"}
    first = choose(api, shop, item=KETTLE, **request)
    assert choose(api, shop, item=dict(reversed(KETTLE.items())), **request) == first
    refused(api.post("/choose", json={"experiment": shop, "item": item(1), **request}), 409)


def test_a_held_out_unit_sees_list_prices_everywhere(staged):
    name = staged.create(**CATALOGUE, holdout=0.25, explore=0.75)
    units = [unit for unit in range(400) for _ in range(5)]
    decisions = visit(staged.api, name, map(item, list(range(5)) * 400), units)
    held = [(unit, d) for unit, d in zip(units, decisions, strict=True) if d["reason"] == "holdout"]
    views = Counter(unit for unit, _ in held)
    assert set(views.values()) == {5}
    assert {(d["price"], d["probability"]) for _, d in held} == {(40, 0.5)}
    assert 74 < len(views) < 126  # three standard deviations


def test_one_order_counts_once_for_each_of_its_items(api, shop):
    kettle, _ = visit(api, shop, [KETTLE, item(1)], ["ann", "ann"])
    order = {"experiment": shop, "unit": "ann", "event_id": "order-17", "reward": 2}
    lines = [order | {"item": "kettle"}, order | {"item": "item-1"}]
    for expected in ("applied", "duplicate"):
        assert batch(api, "feedback", lines) == [{"status": expected}] * 2
    ok(api.post("/feedback", json=lines[0] | {"event_id": "refund-17", "reward": -1}))
    assert {row["item"]: row["reward"] for row in log(api, shop)} == {"kettle": 1, "item-1": 2}
    refused(api.post("/feedback", json=order), 422, "item")
    refused(api.post("/feedback", json=order | {"item": "mug"}), 404, "'mug'")
    refused(send(api, kettle, 1, item="item-1"), 422, "item")
    refused(send(api, kettle, rewards=dict.fromkeys(["-10%", "list", "+10%"], 1)), 422, "rewards")


def test_the_log_has_the_item_and_the_price_shown(api, shop):
    decision = choose(api, shop, unit="ann", item=KETTLE | {"id": "=1+1"})
    (row,) = log(api, shop)
    assert (row["item"], row["list_price"], row["unit_cost"]) == ("=1+1", 40, 18)
    assert (row["price"], row["probability"]) == (decision["price"], decision["probability"])
    assert row["features"] == {"category": "kitchen"}
    text = api.get(f"/experiments/{shop}/decisions", params={"format": "csv"}).text
    assert next(csv.DictReader(text.splitlines()))["item"] == "'=1+1"


def test_it_learns_each_category_and_prices_a_new_item_by_it(staged, rng):
    name, api = staged.create(**CATALOGUE), staged.api
    for _ in range(12):
        trade(api, name, rng, rng.integers(200, size=500).tolist())
    assert Counter(
        (int(e["id"][5:]) % 2, e["recommended_price"]) for e in all_items(api, name)
    ) == {
        (0, 44): 100,
        (1, 36): 100,
    }
    new = visit(api, name, map(item, range(1000, 1200)), range(200))
    assert sum(d["price"] == (44, 36)[n % 2] for n, d in enumerate(new)) > 160
    found = stats(api, name)
    assert (found["lift"]["method"], found["lift"]["against"]) == ("weighted", "list")
    assert (found["winner"], found["items"]) == (None, 400)
    assert {(a["comparable"], a["probability_best"]) for a in found["arms"].values()} == {
        (False, None)
    }

    # Neither other steps nor other list prices lose that, and features need not be sent again.
    steps = [{"name": "-8%", "multiplier": 0.92}, ARMS[1], {"name": "+8%", "multiplier": 1.08}]
    assert "lost" not in ok(api.put(f"/experiments/{name}/arms", json=steps))
    dearer = [{"id": f"item-{n}", "price": 50, "unit_cost": 22} for n in range(2)]
    visit(api, name, dearer, ["ann"] * 2)
    assert [each["recommended_price"] for each in all_items(api, name)[:2]] == [54, 46]


def test_past_sales_teach_it(staged):
    name, api = staged.create(**CATALOGUE), staged.api
    rows = [
        {"item": item(n), "count": 2000, "reward_sum": 200 * ratio ** -(0.3, 8)[n % 2]} | price
        for n in range(10)
        for ratio, price in [(1, {}), (0.9, {"arm": "-10%"}), (1.15, {"price": 46})]
    ]
    path, body = f"/experiments/{name}/import", {"import_id": "june", "rows": rows}
    for change, words in [
        ({"item": None}, "rows[0].item"),
        ({"price": 0.4}, "rows[0].price"),
        ({"price": 36, "arm": "-10%"}, "rows[0].price"),
    ]:
        refused(api.post(path, json=body | {"rows": [rows[0] | change]}), 422, words)
    choose(api, name, unit="ann", item=item(0, price=50))
    assert [ok(api.post(path, json=body))["status"] for _ in range(2)] == ["applied", "duplicate"]
    refused(api.post(path, json=body | {"rows": [rows[0] | {"item": item(11)}, *rows[1:]]}), 409)
    assert [each["recommended_price"] for each in all_items(api, name)] == [55, 36] + [44, 36] * 4


def test_an_import_learns_from_list_prices_and_leaves_a_live_item_as_it_is(staged):
    name, api = staged.create(**CATALOGUE, confirm=True), staged.api
    choose(api, name, unit="ann", item=item(0))
    rows = [
        {"item": item(0, price=price, unit_cost=5), "count": 5000, "reward_sum": sold}
        for price, sold in [(44, 250), (36, 1000)]
    ]
    ok(api.post(f"/experiments/{name}/import", json={"import_id": "june", "rows": rows}))
    (found,) = all_items(api, name)
    assert (found["price"], found["unit_cost"], found["recommended_price"]) == (40, 18, 36)


@pytest.mark.parametrize(("most", "live_orders"), [(5, 0), (5, 1), (100, 0)])
def test_an_import_without_squares_is_as_sure_as_its_counts(staged, most, live_orders):
    name, api = staged.create(**CATALOGUE | {"reward": {"max": most}}), staged.api
    reward_all(api, visit(api, name, [KETTLE] * live_orders, range(live_orders)), 1)
    rows = [{"item": item(0), "price": p, "count": 50_000, "reward_sum": 2000} for p in (40, 44)]
    ok(api.post(f"/experiments/{name}/import", json={"import_id": "june", "rows": rows}))
    low, high = all_items(api, name)[0]["interval"]
    # With single units, the log of the ratio of sales has a standard error of sqrt(2 / 2000).
    by_hand = 2 * 1.96 * 26 * 0.04 * (2 / 2000) ** 0.5
    assert 0.8 * by_hand < high - low < 1.6 * by_hand


def test_the_fallback_is_the_list_price(start_redis, start_service, connect):
    redis = start_redis()
    api = connect(start_service(redis.url))
    ok(api.put("/experiments/shop", json=CATALOGUE))
    redis.stop()
    decision = choose(api, "shop", unit="ann", item=KETTLE | {"price": 39.995})
    assert (decision["reason"], decision["arm"], decision["price"]) == ("fallback", "list", 39.995)
    assert choose(api, "shop", unit="ann", item=KETTLE, eligible=["+10%"])["price"] == 44


@pytest.mark.parametrize("rules", [{"confirm": True}, {"reward": {"max": 5, "default": None}}, {}])
def test_what_does_not_count_teaches_nothing(staged, rules):
    """An order that is refunded, or a decision that is unconfirmed or has no default."""
    reward = {"reward": CATALOGUE["reward"] | rules.get("reward", {})}
    name, api = staged.create(**CATALOGUE | rules | reward, explore=1), staged.api
    decisions = visit(api, name, map(item, [0, 1] * 150), range(300))
    reward_all(api, decisions, lambda decision: int(decision["price"] == 44))
    expected = all_items(api, name)
    assert [each["recommended_price"] for each in expected] == [44, 44]
    for event_id, units in [("more", 3), ("refund", -3)]:
        for decision in decisions[:20]:
            status(api, decision, units, event_id=event_id)
        assert (
            all_items(api, name)[0]["gain"] == pytest.approx(expected[0]["gain"], rel=1e-4)
        ) == (units < 0)
    if rules:
        visit(api, name, map(item, [0, 1] * 150), range(300, 600))
        assert all_items(api, name)[0]["gain"] == pytest.approx(expected[0]["gain"], rel=1e-4)


def test_context_changes_the_price(staged, rng):
    name = staged.create(**CATALOGUE, context={"member": [True, False]})
    for turn in range(16):
        member, units = bool(turn % 2), range(500 * turn, 500 * turn + 500)
        items = map(item, rng.integers(100, size=500).tolist())
        decisions = visit(staged.api, name, items, units, context={"member": member})
        rates = {price: 0.3 * (price / 40) ** -(0.3 if member else 8) for price in (36, 40, 44)}
        reward_all(staged.api, decisions, lambda d, r=rates: int(rng.random() < r[d["price"]]))
        if turn >= 14:
            discounts = sum(each["price"] == 36 for each in decisions)
            assert discounts < 100 if member else discounts > 400
