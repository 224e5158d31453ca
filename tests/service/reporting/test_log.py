"""The decision log, as JSON Lines and as CSV."""

import csv
import io

from tests.service.calls import choose, choose_many, log, refused, reward_all, status


def test_a_row_has_all_that_an_analyst_needs(api, new_experiment):
    arms = [{"name": name, "price": 10, "unit_cost": 4} for name in "abc"]
    name = new_experiment(arms=arms, policy="uniform", context={"age": "number", "at": "category"})
    decision = choose(api, name, unit="ann", context={"age": 3, "at": "x"}, eligible=["c", "a"])
    status(api, decision, 0.9)
    (row,) = log(api, name)
    assert row.pop("time").endswith("Z")
    assert row == {
        **{"decision_id": decision["decision_id"], "unit": "ann", "arm": decision["arm"]},
        **{"probability": 0.5, "reward": 0.9, "context": {"age": 3, "at": "x"}},
        **{"eligible": ["a", "c"], "position": 1, "reason": "policy", "price": 10, "unit_cost": 4},
        **{"least_probability": 0.5, "status": "answered"},
    }


def test_an_unanswered_decision_is_pending_and_then_its_default(staged):
    api = staged.api
    waiting, closing = staged.create(), staged.create(reward={"window": 0.01, "default": 0.5})
    choose(api, waiting), choose(api, closing), staged.closed(closing)
    rows = log(api, waiting) + log(api, closing)
    assert [(r["reward"], r["status"]) for r in rows] == [(None, "pending"), (0.5, "defaulted")]


def test_a_long_log_is_whole_in_order_and_cut_by_time(staged):
    api = staged.api
    name = staged.create()
    parts = []
    for size in (5000, 1, 700):
        parts.append(choose_many(api, name, size))
        staged.wait(0.002)
    decisions = [decision for part in parts for decision in part]
    reward_all(api, decisions[::7], 1)
    rows = log(api, name)
    assert [row["decision_id"] for row in rows] == [d["decision_id"] for d in decisions]
    assert [i for i, row in enumerate(rows) if row["reward"]] == list(range(0, len(rows), 7))
    second, third = rows[5000]["time"], rows[5001]["time"]
    assert log(api, name, since=second, until=third) == [rows[5000]]
    assert log(api, name, since=third) == rows[5001:]
    assert log(api, name, until=second) == rows[:5000]
    refused(api.get(f"/experiments/{name}/decisions?since=yesterday"), 422, "since")


def test_text_in_the_csv_is_never_a_formula(api, new_experiment):
    name = new_experiment(arms=["=1+1"], reward={"min": -5})
    status(api, choose(api, name, unit='@cmd,"x"\n'), -2)
    text = api.get(f"/experiments/{name}/decisions?format=csv").text
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["arm"], row["unit"], row["reward"]) == ("'=1+1", '\'@cmd,"x"\n', "-2.0")


def test_an_empty_bound_is_no_bound(api, new_experiment):
    choose(api, name := new_experiment())
    assert len(log(api, name, since="", until="")) == 1
