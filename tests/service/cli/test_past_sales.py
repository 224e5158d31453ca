"""`manyarms import` into a catalogue."""

from collections import Counter
from functools import partial

import pytest

from service.domain import limits
from service.files.imports.upload import Upload
from tests.service.calls import log, stats
from tests.service.catalogue.shop import CATALOGUE, all_items, trade

HEADER = "item,list_price,unit_cost,price,visits,units"


@pytest.fixture
def load(cli, service):
    return partial(cli, "import", url=service.url)


def test_a_shops_table_is_added_up_by_item_however_it_was_saved(load, sent, api, new_experiment):
    name = new_experiment(**CATALOGUE, context={"device": ["phone", "desk"]})
    table = """SKU,Category,List Price,Cost,Price Charged,Arm,Device,Visits,Units
        kettle,kitchen,40,18,33.5,,Phone,100,7
        007,,10,,,+10%,,50,1
        kettle,kitchen,42,19,,,phone,900,36
        kettle,kitchen,40,18,33.5,,phone,200,10
        kettle,kitchen,42,19,,,phone,0,0
        kettle,kitchen,42,19,,,phone,1,0"""
    result = load(name, "-", "--column", "item=sku", "--json", stdin=table).json
    kettle = {"id": "kettle", "price": 40, "unit_cost": 18, "features": {"category": "kitchen"}}
    agent, phone = {"id": "007", "price": 10, "features": {}}, {"context": {"device": "phone"}}
    assert sent == [
        {"item": agent, "arm": "+10%", "context": {}, "count": 50, "reward_sum": 1},
        {"item": kettle, "price": 33.5, **phone, "count": 300, "reward_sum": 17},
        {"item": kettle | {"price": 42, "unit_cost": 19}, **phone, "count": 901, "reward_sum": 36},
    ]
    totals = [result[key] for key in ("items", "items_with_several_prices", "visits", "units")]
    assert totals == [2, 1, 1251, 54]
    assert result["notes"]["without a unit_cost; an item that never had one costs 0"] == 1
    assert [(each["id"], each["price"]) for each in all_items(api, name)] == [
        ("007", 10),
        ("kettle", 42),
    ]

    header, *rows = table.replace(",", ";").replace(".", ",").splitlines()
    resaved = "\r\n".join(["Sales", header, *reversed(rows)])
    assert "Nothing added" in load(name, "-", "--column", "item=sku", stdin=resaved).stdout
    load(name, "-", "--column", "item=sku", stdin=table.replace("900", "901"), code=6)
    assert stats(api, name)["imported"] == 1251


def test_a_row_for_each_visit_teaches_which_way_to_move(load, save, sent, api, new_experiment):
    name = new_experiment(**CATALOGUE)
    sold = {("salt", 36): 100, ("salt", 44): 100, ("toy", 36): 400, ("toy", 44): 40}
    rows = [
        {"item": id_, "category": id_, "list_price": 40, "cost": 10, "price": price}
        | {"units": int(visit < units)}
        for visit in range(1000)
        for (id_, price), units in sold.items()
    ]
    load(name, save(rows, "visits.csv"))
    assert [(row["count"], row["reward_squares"]) for row in sent] == [
        (1000, units) for units in sold.values()
    ]
    assert [each["recommended_price"] for each in all_items(api, name)] == [44, 36]


@pytest.mark.parametrize("file", ["log.csv", "log.jsonl"])
def test_an_export_is_imported_at_the_prices_that_were_shown(
    cli, service, load, sent, api, new_experiment, rng, file
):
    source = new_experiment(**CATALOGUE, rounding={"step": 1, "ending": 0.99}, explore=1)
    trade(api, source, rng, [0, 1] * 30)
    cli("export", source, "-o", file, url=service.url)
    load(new_experiment(**CATALOGUE), file, "--include-pending")
    visits, units = Counter(), Counter()
    for row in log(api, source):
        visits[row["item"], row["price"]] += 1
        units[row["item"], row["price"]] += row["reward"] or 0
    assert {(r["item"]["id"], r["price"]): (r["count"], r["reward_sum"]) for r in sent} == {
        key: (visits[key], units[key]) for key in visits
    }


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (f"{HEADER}\nmug,9,4,9,5,1\nmug,-9,4,9,5,1", "line 3: list_price -9 is negative"),
        (f"{HEADER}\nmug,,4,9,5,1", "line 2: list_price has no value"),
        (f"{HEADER}\nmug,9,$4,9,5,1", "line 2: unit_cost '$4' is not a number"),
        (f"{HEADER}\nmug,9,4,900,5,1", "line 2: price 900 is not within a factor of 10"),
        (f"{HEADER}\nmug,9,4,9,0,1", "line 2: 0 rewards"),
        (f"{HEADER}\nmug,9,4,9,5,1\nTotal,9,4,9,5,1", "line 3: item 'Total' looks like the total"),
        (f"{HEADER}\n4.00638E+12,9,4,9,5,1", "a spreadsheet has rounded"),
        (f"{HEADER}\n{'x' * 201},9,4,9,5,1", "line 2: item should have 1 to 200"),
        (f"{HEADER},min_price,max_price\nmug,9,4,9,5,1,8,7", "min_price 8 is above max_price 7"),
        ("item,list_price,arm,units\nmug,9,+11%,1", "line 2: the experiment has no arm '+11%'"),
        ("item,list_price,paid,units\nmug,9,8,1", "--column price=paid"),
        ("item,price,units\nmug,9,1", "no column is named 'list_price'"),
        ("item,list_price,price,units\n" + "mug,9,8,1\n" * 20, "a list of orders"),
    ],
)
def test_a_faulty_table_changes_nothing(load, api, new_experiment, table, cause):
    name = new_experiment(**CATALOGUE)
    assert cause in load(name, "-", stdin=table, code=1).stderr
    assert stats(api, name)["items"] == 0


def test_an_items_rows_stay_in_one_request_unless_they_cannot(monkeypatch):
    monkeypatch.setattr(limits, "IMPORT_ROWS", 4)
    monkeypatch.setattr("service.files.imports.upload._SALES_ROWS", 3)
    upload = Upload("june", ({"item": {"id": id_}} for id_ in "aabbbcdddddddddeffg"))
    parts = ["".join(row["item"]["id"] for row in body["rows"]) for body in upload]
    assert parts == ["aa", "bbb", "c", "dddd", "dddd", "deff", "g"]
    assert upload.divided == ["d"]
