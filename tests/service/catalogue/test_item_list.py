from urllib.parse import quote

import pytest

from service.domain import limits
from tests.service.calls import choose, ok, refused, stats, status
from tests.service.catalogue.shop import CATALOGUE, KETTLE, all_items, item, visit

DAY = 86_400


def ids(items):
    return [each["id"] for each in items]


def test_pages_are_in_order_of_id_and_take_in_new_items(api, new_experiment, rng):
    name = new_experiment(**CATALOGUE)
    for numbers in rng.permutation(2600).reshape(2, -1).tolist():
        visit(api, name, map(item, numbers), numbers)
        listed = ids(all_items(api, name, limit=650))
    assert listed == sorted(f"item-{n}" for n in range(2600))
    assert ids(all_items(api, name, search="M-99", limit=4)) == [i for i in listed if "m-99" in i]
    visit(api, name, map(item, [7, 7, 7, 2500, 2500, 31]), "abcdef")
    top = ok(api.get(f"/experiments/{name}/items?order=decisions&limit=3"))
    assert [(each["id"], each["decisions"]) for each in top["items"]] == [
        ("item-7", 4),
        ("item-2500", 3),
        ("item-31", 2),
    ]
    assert (top["next"], top["total"]) == (None, 2600)
    assert ids(all_items(api, name, order="decisions", search="250", limit=1)) == ["item-2500"]
    refused(api.get(f"/experiments/{name}/items?order=decisions&cursor=a"), 422, "cursor")
    assert f'manyarms_items{{experiment="{name}"}} 2600\n' in (text := api.get("/metrics").text)
    assert "item-7" not in text


@pytest.mark.parametrize("id_", ["a/b", "50% off?", "bouilloire é", "<script>", 17])
def test_one_item_by_any_id(api, new_experiment, id_):
    name = new_experiment(**CATALOGUE)
    path = f"/experiments/{name}/items/{quote(str(id_), safe='')}"
    assert refused(api.get(path), 404)["code"] == "unknown_item"
    choose(api, name, unit="ann", item=KETTLE | {"id": id_})
    found = ok(api.get(path))
    assert (found["id"], found["decisions"], found["price"]) == (str(id_), 1, 40)
    assert (found["recommended_price"], found["recommended_arm"]) == (40, None)


def test_an_idle_item_is_forgotten_once_its_windows_are_long_closed(staged):
    name, api = staged.create(**CATALOGUE), staged.api
    visit(api, name, map(item, [0, 1]), "ab")
    staged.wait(104 * DAY)
    visit(api, name, [item(1)], "c")
    assert ids(all_items(api, name)) == ["item-0", "item-1"]
    staged.wait(3 * DAY)
    visit(api, name, [item(2)], "d")
    assert ids(all_items(api, name)) == ["item-1", "item-2"]
    assert stats(api, name)["decisions"] == 4


def test_an_item_that_comes_back_starts_afresh_whenever_a_worker_looked(staged):
    name, api = staged.create(**CATALOGUE), staged.api
    visit(api, name, [item(1)] * 5, range(5))
    staged.wait(110 * DAY)
    visit(api, name, [item(1)], "a")
    for worker in (api, staged.add_worker()):
        assert [each["decisions"] for each in all_items(worker, name)] == [1]


def test_past_the_limit_the_longest_idle_go_and_their_orders_still_count(staged, monkeypatch):
    monkeypatch.setattr(limits, "ITEMS", 3)
    name, api, decisions = staged.create(**CATALOGUE), staged.api, []
    for unit, number in enumerate([0, 1, 2, 0, 3, 1]):
        staged.wait(1)
        decisions += visit(api, name, [item(number)], [unit])
        stats(api, name)
    assert status(api, decisions[1], 1) == status(api, decisions[2], 1) == "applied"
    listed = {each["id"]: each["decisions"] for each in all_items(api, name)}
    assert listed == {"item-0": 2, "item-1": 1, "item-3": 1}
    assert sum(arm["reward_sum"] for arm in stats(api, name)["arms"].values()) == 2
