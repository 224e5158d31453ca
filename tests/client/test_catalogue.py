from decimal import Decimal

import pytest

from manyarms_client import Decision, NotFoundError, RefusedError
from tests.service.calls import reward_sum
from tests.service.catalogue.shop import CATALOGUE, KETTLE, STEPS, item

ODD_IDS = ["a/b", ".", "..", "../stats", " two  words ", "?x=1&y#z", "100%2F", "a+b", "чайник🫖"]


def test_prices_and_feedback_by_unit_and_item(client, api, new_experiment):
    name = new_experiment(**CATALOGUE)
    decision = client.choose(name, unit="ann", item=KETTLE | {"price": Decimal("40.00")})
    assert decision.price == pytest.approx(40 * STEPS[decision.arm])
    mug = {"id": 7, "price": 10, "unit_cost": None}
    ann = {"experiment": name, "unit": "ann"}
    again, _ = client.choose_batch([ann | {"item": KETTLE}, ann | {"item": mug}])
    assert (again.reason, again.price) == ("sticky", decision.price)

    assert client.feedback(reward=2, item="kettle", event_id="order", **ann) == "applied"
    line = ann | {"reward": 1, "event_id": "order"}
    lines = [line | {"item": "kettle"}, line | {"item": 7}]
    assert client.feedback_batch(lines) == ["duplicate", "applied"]
    client.feedback_later(reward=1, item=7, **ann)
    assert client.flush()
    assert reward_sum(api, name) == 4
    assert client.get_item(name, 7)["price"] == 10


def test_in_an_outage_the_price_is_the_list_price(new_client, closed_url):
    client = new_client(closed_url, retries=0, cooldown=60)
    request = {"experiment": "prices", "unit": "ann", "default": "list"}
    for _ in range(2):  # the second call is in the cooldown
        decision = client.choose(**request, item=KETTLE | {"price": Decimal("39.99")})
        assert decision == Decision("list", None, 1, "fallback", price=39.99)
    requests = [request | {"item": each} for each in (KETTLE, item(1, price=0), None)]
    assert [each.price for each in client.choose_batch(requests)] == [40, 0, None]


def test_the_item_list_follows_cursors_and_takes_any_id(client, new_experiment, monkeypatch):
    name = new_experiment(**CATALOGUE)
    assert list(client.list_items(name)) == []
    rows = [{"item": item(0, id=id_), "count": 9, "reward_sum": 1} for id_ in ODD_IDS]
    client.import_history(name, rows)
    monkeypatch.setattr("manyarms_client.managing._PAGE_ITEMS", 1)  # so every id is a cursor
    listed = list(client.list_items(name))
    assert [each["id"] for each in listed] == sorted(ODD_IDS)
    assert [client.get_item(name, id_)["id"] for id_ in ODD_IDS] == ODD_IDS
    assert [each["id"] for each in client.list_items(name, search="A+")] == ["a+b"]
    with pytest.raises(NotFoundError, match="no item"):
        client.get_item(name, "a")
    with pytest.raises(RefusedError, match="not a catalogue"):
        list(client.list_items(new_experiment()))
