"""The commands on a catalogue, against a real service."""

import csv
import gzip
import io
import json
from functools import partial
from pathlib import Path

import pytest

from tests.service.calls import log, ok, reward_sum
from tests.service.catalogue.shop import CATALOGUE, all_items, item, trade, visit


@pytest.fixture
def run(cli, service):
    return partial(cli, url=service.url)


def test_a_catalogue_is_applied_changed_and_read_back(run, api, unique_name):
    name = unique_name()
    arms = "{name: -10%, multiplier: 0.9}, {name: 1.0, multiplier: 1}"
    first = f"{name}: {{arms: [{arms}], items: {{size: [no, 1.10]}}}}"
    assert '+ arms.-10% {"multiplier": 0.9}' in run("apply", "-", stdin=first).stdout
    stored = ok(api.get(f"/experiments/{name}"))
    assert stored["items"] == {"size": ["no", "1.10"]}
    for text in (first, json.dumps({name: stored})):
        assert run("apply", "-", stdin=text).stdout == f"{name}: unchanged\n"
    rounded = first[:-1] + ", rounding: {step: 1, ending: 0.99}}"
    assert "rounding" in run("apply", "-", "--dry-run", stdin=rounded).stdout
    assert "--reset" in run("apply", "-", stdin=first.replace("size", "fit"), code=6).stderr
    assert ok(api.get(f"/experiments/{name}")) == stored


def test_choose_and_feedback_take_an_item(run, api, new_experiment):
    name = new_experiment(**CATALOGUE)
    ann = ["--unit", "ann", "--item", "007"]
    terms = ["--price", 40, "--unit-cost", 18, "--min-price", 40, "--max-price", 40]
    features = ["--feature", "category=1.50", "--feature", "weight=1.50"]
    assert run("choose", name, *ann, *terms, *features, "--json").json["price"] == 40
    assert run("feedback", "--experiment", name, *ann, "--event-id", 1, 2).stdout == "applied\n"
    (row,) = log(api, name)
    assert (row["item"], row["unit_cost"], reward_sum(api, name)) == ("007", 18, 2)
    assert "--price" in run("choose", name, *ann, code=2).stderr
    assert "pass --item" in run("choose", name, "--unit", "ann", code=1).stderr
    assert "item.price" in run("choose", name, *ann, "--price", -1, code=1).stderr


def test_items_are_written_page_by_page_and_formulas_stay_text(
    run, api, new_experiment, monkeypatch
):
    name = new_experiment(**CATALOGUE)
    assert run("items", name, "--json").json == {"items": []}
    ids = ["=1+1", 'a,"b"', "kettle", "Ärmel/2", "ärmel"]
    visit(api, name, [item(0, id=id_) for id_ in ids], ids)
    expected = all_items(api, name)
    monkeypatch.setattr("service.cli.commands.items._PAGE_ITEMS", 2)

    rows = list(csv.DictReader(io.StringIO(run("items", name).stdout)))
    assert [row["id"] for row in rows] == ["'=1+1", *ids[1:]]
    for row, each in zip(rows, expected, strict=True):
        figures = [
            float(row[key]) for key in ("recommended_price", "gain", "gain_low", "gain_high")
        ]
        assert figures == pytest.approx(
            [each["recommended_price"], each["gain"], *each["interval"]]
        )
    assert [each["id"] for each in run("items", name, "--json").json["items"]] == ids
    saved = run("items", name, "--search", "ÄRM", "-o", "found.jsonl.gz", "--json").json
    assert saved == {"file": "found.jsonl.gz", "items": 2}
    lines = gzip.decompress(Path("found.jsonl.gz").read_bytes()).splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids[3:]

    refused = run("items", new_experiment(), code=1)
    assert (refused.stdout, "not a catalogue" in refused.stderr) == ("", True)


def test_arms_are_never_compared(run, api, new_experiment, rng):
    name = new_experiment(**CATALOGUE)
    trade(api, name, rng, [0, 1] * 50)
    shown = run("stats", name).stdout
    title, heading, *arms = (line.split() for line in shown.splitlines()[:5])
    assert title[1:5] == ["2", "items,", "100", "decisions,"]
    assert heading == ["arm", "multiplier", "decisions", "share"]
    assert [arm[:2] for arm in arms] == [["-10%", "0.9"], ["list", "1"], ["+10%", "1.1"]]
    assert "winner" not in shown.lower()

    run("export", name, "-o", "log.csv")
    for source in (name, "log.csv"):
        refusal = run("evaluate", source, "--include-pending", code=1).stderr
        assert "a catalogue's log cannot be evaluated" in refusal
