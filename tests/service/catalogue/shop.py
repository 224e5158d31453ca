"""A small catalogue for tests."""

import numpy as np

from tests.service.calls import batch, ok, stats

STEPS = {"-10%": 0.9, "list": 1, "+10%": 1.1}
ARMS = [{"name": name, "multiplier": multiplier} for name, multiplier in STEPS.items()]
CATALOGUE = {
    "arms": ARMS,
    "items": {"category": "category", "weight": "number"},
    "reward": {"max": 5, "aggregate": "sum", "clip": True, "window": "14d"},
}
KETTLE = {"id": "kettle", "price": 40, "unit_cost": 18, "features": {"category": "kitchen"}}


def item(number, **fields):
    features = {"category": f"c{number % 2}"}
    return {"id": f"item-{number}", "price": 40, "unit_cost": 18, "features": features} | fields


def visit(api, name, items, units, **fields):
    requests = [
        {"experiment": name, "unit": str(unit), "item": each, **fields}
        for each, unit in zip(items, units, strict=True)
    ]
    return batch(api, "choose", requests)


def trade(api, name, rng, numbers, elasticities=(0.3, 8.0), rate=0.3):
    """A new visitor for each of these items, who buys by the elasticity of its category."""
    decisions = visit(api, name, map(item, numbers), rng.integers(2**62, size=len(numbers)))
    orders = [
        {"decision_id": decision["decision_id"], "reward": 1}
        for number, decision in zip(numbers, decisions, strict=True)
        if rng.random() < rate * (decision["price"] / 40) ** -elasticities[number % 2]
    ]
    assert all(each == {"status": "applied"} for each in batch(api, "feedback", orders))
    return decisions


def all_items(api, name, **query):
    found, cursor = [], ""
    while cursor is not None:
        query = {"limit": 1000} | query | {"cursor": cursor}
        page = ok(api.get(f"/experiments/{name}/items", params=query))
        found, cursor = found + page["items"], page["next"]
    return found


def figures(api, name):
    """All that a catalogue reports of what it knows: the items' ids, and then every number."""
    found, items = stats(api, name), all_items(api, name)
    lift = found["lift"]
    numbers = [found["items"], found["regret"]["value"], lift["total"], *lift["total_interval"]]
    numbers += found["beliefs"].values()
    for each in items:
        numbers += each["decisions"], each["recommended_price"], each["gain"], *each["interval"]
    return [each["id"] for each in items], numbers


def assert_alike(found, expected):
    assert found[0] == expected[0]
    np.testing.assert_allclose(np.array(found[1], float), np.array(expected[1], float), 1e-4, 1e-6)
