"""Defining experiments, and changing them without losing what they learned."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from policies.core.registry import POLICIES
from tests.service.calls import (
    at_once,
    choose,
    choose_many,
    log,
    ok,
    refused,
    reward_all,
    stats,
    status,
)


def put(api, name, reset=False, **definition):
    return api.put(f"/experiments/{name}", json=definition, params={"reset": reset})


def taught(api, new_experiment, **definition):
    """An experiment in which `a` always paid and `b` never did."""
    name = new_experiment(**{"arms": ["a", "b"], "policy": "uniform"} | definition)
    reward_all(api, choose_many(api, name, 400), lambda d: int(d["arm"] == "a"))
    return name


def test_create_read_list_replace_and_delete(api, unique_name):
    name = unique_name()
    assert put(api, name, arms=["red", 2]).status_code == 201
    definition = ok(api.get(f"/experiments/{name}"))
    assert [arm["name"] for arm in definition["arms"]] == ["red", "2"]
    assert (definition["policy"], definition["reward"]["window"]) == ({"name": "auto"}, 3600)
    again = put(api, name, **definition)
    assert (again.status_code, again.json()) == (200, definition)
    assert name in [each["name"] for each in ok(api.get("/experiments"))["experiments"]]
    assert api.delete(f"/experiments/{name}").status_code == 204
    assert name not in [each["name"] for each in ok(api.get("/experiments"))["experiments"]]
    refused(api.get(f"/experiments/{name}"), 404, name)
    refused(api.delete(f"/experiments/{name}"), 404)
    refused(api.post("/choose", json={"experiment": name}), 404)


@pytest.mark.parametrize("name", ["shop/prices", "a b%20{c}", "é\n<script>", "x" * 200])
def test_any_text_is_a_name(api, name):
    path = f"/experiments/{quote(name, safe='')}"
    ok(api.put(path, json={"arms": [name, "other"]}))
    ok(api.patch(f"{path}/arms/other", json={"paused": True}))
    assert choose(api, name)["arm"] == name
    ok(api.patch(f"{path}/arms/{quote(name, safe='')}", json={"payload": 1}))
    assert ok(api.get(f"{path}/stats"))["experiment"] == name
    api.delete(path)


@pytest.mark.parametrize(
    ("rules", "default"),
    [({}, 0), ({"min": 1, "max": 5}, 1), ({"min": -1}, 0), ({"goal": "minimize", "max": 9}, 9)],
)
def test_an_unanswered_decision_has_a_sensible_default(api, unique_name, rules, default):
    assert ok(put(api, unique_name(), arms=["a"], reward=rules))["reward"]["default"] == default


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"polcy": "ucb"}, ["polcy", "'policy'"]),
        ({"reward": {"windw": 1}}, ["reward.windw", "'window'"]),
        ({"arms": [{"name": "a", "prize": 1}]}, ["arms[0].prize", "'price'"]),
        ({"policy": {"name": "exp3", "gama": 0.1}}, ["gama", "'gamma'"]),
        ({"policy": "tomson"}, ["policy", "thompson"]),
        ({"arms": []}, ["arms"]),
        ({"arms": ["a", "a"]}, ["arms", "'a'"]),
        ({"arms": [True]}, ["arms[0]"]),
        ({"arms": ["a", {"name": "b", "price": 1}]}, ["price"]),
        ({"arms": [{"name": "a", "unit_cost": 1}]}, ["unit_cost"]),
        ({"arms": [{"name": "a", "prior": {"count": 1, "mean": 2}}]}, ["prior.mean"]),
        ({"arms": [{"name": "a", "price": 1}], "reward": {"goal": "minimize"}}, ["reward.goal"]),
        ({"reward": {"min": 1, "max": 1}}, ["min", "max"]),
        ({"reward": {"default": 2}}, ["default"]),
        ({"reward": {"window": "soon"}}, ["reward.window", "10m"]),
        ({"reward": {"window": 0}}, ["reward.window"]),
        ({"control": "rad"}, ["control", "'red'"]),
        ({"holdout": 0.6, "explore": 0.6}, ["holdout", "explore"]),
        ({"context": {"age": "int"}}, ["context.age", "number"]),
        ({"policy": "hedge", "reward": {"aggregate": "sum"}}, ["reward.aggregate"]),
    ],
)
def test_a_bad_definition_names_its_fault_and_stores_nothing(api, unique_name, fields, words):
    name = unique_name()
    refused(put(api, name, **{"arms": ["red", "green"]} | fields), 422, *words)
    refused(api.get(f"/experiments/{name}"), 404)


def test_arms_come_and_go_with_nothing_lost(api, new_experiment):
    name = taught(api, new_experiment, policy="ucb")
    pending = choose(api, name, eligible=["b"])
    before = stats(api, name)["arms"]
    ok(api.put(f"/experiments/{name}/arms", json=["new", "a"]))
    assert stats(api, name)["arms"]["a"]["reward_sum"] == before["a"]["reward_sum"]
    assert {d["arm"] for d in choose_many(api, name, 50)} <= {"a", "new"}
    assert status(api, pending, 1) == "applied"
    removed = stats(api, name)["arms"]["b"]
    assert (removed["status"], removed["reward_sum"]) == ("removed", 1)
    ok(api.put(f"/experiments/{name}/arms", json={"arms": ["b"]}))
    assert stats(api, name)["arms"]["b"]["observations"] == before["b"]["observations"] + 1


def test_replacing_the_arms_keeps_pauses(api, new_experiment):
    name = new_experiment()
    ok(api.patch(f"/experiments/{name}/arms/red", json={"paused": True}))
    ok(api.put(f"/experiments/{name}/arms", json=["red", "blue"]))
    assert {d["arm"] for d in choose_many(api, name, 20)} == {"blue"}
    ok(api.patch(f"/experiments/{name}/arms/blue", json={"paused": True}))
    refused(api.post("/choose", json={"experiment": name}), 422, "paused")
    refused(api.patch(f"/experiments/{name}/arms/blu", json={}), 404, "'blue'")


def test_the_log_still_names_arms_that_were_forgotten(api, new_experiment):
    name = new_experiment(arms=list(range(1100)), policy="uniform", reward={"window": 0.001})
    served = [d["arm"] for d in choose_many(api, name, 1000)]
    for arms in (["x"], ["y"], ["z"]):
        ok(api.put(f"/experiments/{name}/arms", json=arms))
    found = stats(api, name)
    assert (len(found["arms"]), found["decisions"], found["observations"]) == (1001, 1000, 1000)
    assert [row["arm"] for row in log(api, name)] == served


@pytest.mark.parametrize("policy", ["auto", "thompson", "ucb", "exp3", "hedge", "lints"])
def test_a_new_policy_starts_from_the_history(api, new_experiment, policy):
    name = taught(api, new_experiment)
    ok(put(api, name, arms=["a", "b"], policy=policy))
    assert Counter(d["arm"] for d in choose_many(api, name, 100))["a"] > 80


def test_feedback_that_was_pending_reaches_the_new_policy(api, new_experiment):
    name = new_experiment(arms=["a", "b"], policy="uniform")
    decisions = choose_many(api, name, 400)
    ok(put(api, name, arms=["a", "b"], policy="thompson", reward={"max": 2}))
    reward_all(api, decisions, lambda d: 2 * (d["arm"] == "b"))
    assert Counter(d["arm"] for d in choose_many(api, name, 100))["b"] > 95


def test_every_policy_can_take_over_from_every_other(api, new_experiment):
    name = taught(api, new_experiment)
    for index, policy in enumerate(POLICIES):
        parameters = {"m": 5} if "m" in POLICIES[policy].model_fields else {}
        pending = choose(api, name)
        ok(put(api, name, arms=["a", "b", f"new-{index}"], policy={"name": policy} | parameters))
        eligible = ["a", "b", f"new-{index - 1}"][: 3 if index else 2]
        assert status(api, pending, rewards=dict.fromkeys(eligible, 1)) == "applied"
    assert stats(api, name)["observations"] == 400 + len(POLICIES)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"arms": [{"name": "a", "price": 11}]}, "price"),
        ({"arms": ["a"], "reward": {"goal": "minimize"}}, "goal"),
        ({"context": {"age": "number"}}, "context"),
    ],
)
def test_a_change_that_cannot_keep_the_history_needs_a_reset(api, new_experiment, change, word):
    definition = {"arms": [{"name": "a", "price": 10}], "sticky": 0}
    name = new_experiment(**definition)
    choose(api, name)
    refused(put(api, name, **definition | change), 409, word, "reset=true")
    assert stats(api, name)["decisions"] == 1
    ok(put(api, name, reset=True, **definition | change))
    assert stats(api, name)["decisions"] == 0
    choose(api, name)
    ok(put(api, name, reset=True, **definition | change))
    assert stats(api, name)["decisions"] == 1


def test_the_log_has_the_cost_of_the_decisions_time(api, new_experiment):
    name = new_experiment(arms=[{"name": "a", "price": 10, "unit_cost": 4}], sticky=0)
    choose(api, name)
    ok(api.patch(f"/experiments/{name}/arms/a", json={"unit_cost": 6}))
    choose(api, name)
    assert [(row["price"], row["unit_cost"]) for row in log(api, name)] == [(10, 4), (10, 6)]


def test_concurrent_changes_to_different_arms_all_hold(api, new_experiment, service, connect):
    name = new_experiment(arms=list(range(12)))
    clients = [connect(service) for _ in range(12)]

    def patch(index):
        ok(clients[index].patch(f"/experiments/{name}/arms/{index}", json={"payload": index}))

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(patch, range(12)))
    assert [arm["payload"] for arm in ok(api.get(f"/experiments/{name}"))["arms"]] == list(
        range(12)
    )


def test_a_prior_is_a_warm_start_and_not_an_observation(api, new_experiment):
    arms = [{"name": n, "prior": {"count": 500, "mean": m}} for n, m in (("a", 0.1), ("b", 0.5))]
    name = new_experiment(arms=arms)
    assert Counter(d["arm"] for d in choose_many(api, name, 100))["b"] > 90
    assert stats(api, name)["observations"] == 0


def test_an_import_counts_once_and_whole(api, new_experiment):
    name = new_experiment()
    path = f"/experiments/{name}/import"
    rows = [{"arm": "red", "count": 200, "reward_sum": 9}, {"arm": "green", "reward_sum": 1}]
    bad = {"import_id": "june", "rows": [*rows, {"arm": "red", "reward_sum": 2}]}
    refused(api.post(path, json=bad), 422, "rows[2].reward_sum")
    replies = at_once(api, path, [{"import_id": "june", "rows": rows}] * 10)
    assert Counter(reply["status"] for reply in replies) == {"applied": 1, "duplicate": 9}
    red = stats(api, name)["arms"]["red"]
    assert (red["observations"], red["reward_sum"], red["mean"]) == (200, 9, 0.045)


def test_an_import_id_is_refused_for_other_rows(api, new_experiment):
    path = f"/experiments/{(name := new_experiment())}/import"
    rows = [{"arm": "red", "count": 200, "reward_sum": 9}, {"arm": "green", "reward_sum": 1}]
    ok(api.post(path, json={"import_id": "june", "rows": rows}))
    grown = api.post(path, json={"import_id": "june", "rows": [*rows, rows[1]]})
    assert refused(grown, 409, "import_id")["code"] == "import_id_reused"
    reordered = ok(api.post(path, json={"import_id": "june", "rows": rows[::-1]}))
    assert (reordered["status"], stats(api, name)["imported"]) == ("duplicate", 201)


@pytest.mark.parametrize("changed", [False, True])
def test_an_import_ages_from_when_it_was_made(api, new_experiment, changed):
    forgetful = {"name": "thompson", "half_life": "1d"}
    name = new_experiment(policy="uniform" if changed else forgetful)
    rows = [
        {"arm": arm, "count": 1000, "reward_sum": n} for arm, n in (("red", 900), ("green", 10))
    ]
    ok(api.post(f"/experiments/{name}/import", json={"import_id": 1, "rows": rows}))
    ok(api.put(f"/experiments/{name}", json={"arms": ["red", "green"], "policy": forgetful}))
    assert sum(each["arm"] == "red" for each in choose_many(api, name, 100)) > 90


def test_imports_are_limited_in_all(api, new_experiment):
    path = f"/experiments/{(name := new_experiment())}/import"
    rows = [{"arm": "red", "count": 6e14, "reward_sum": 1}]
    ok(api.post(path, json={"import_id": 1, "rows": rows}))
    assert ok(api.post(path, json={"import_id": 1, "rows": rows}))["status"] == "duplicate"
    refused(api.post(path, json={"import_id": 2, "rows": rows}), 422, "rows", "1e+15")
    assert stats(api, name)["imported"] == 6e14


def test_history_in_a_narrow_range_far_from_zero_is_not_lost_to_rounding(api, new_experiment):
    low, count = 1e9, 1e12
    arms = [{"name": "low", "price": 10}, {"name": "high", "price": 11}]
    name = new_experiment(arms=arms, sticky=0, reward={"min": low, "max": low + 1})
    rows = [
        {"arm": arm, "count": count, "reward_sum": count * (low + share / 20)}
        for arm in ("low", "high")
        for share in range(1, 20)
    ]
    ok(api.post(f"/experiments/{name}/import", json={"import_id": 1, "rows": rows}))
    assert sum(each["arm"] == "high" for each in choose_many(api, name, 100)) > 90


def test_removed_arms_do_not_keep_a_large_catalogue_from_changing(api, new_experiment):
    def catalogue(day):
        return [f"{day}-{index}" for index in range(2600)]

    fields = {"policy": "linucb", "context": {f"x{index}": "number" for index in range(16)}}
    name = new_experiment(arms=catalogue(0), **fields)
    path, pending = f"/experiments/{name}", choose(api, name)
    ok(api.put(f"{path}/arms", json=catalogue(1)))
    refused(api.put(f"{path}/arms", json=catalogue(2)), 422, "5200 removed", "windows")
    assert status(api, pending, 1) == "applied"

    name = new_experiment(arms=catalogue(0), reward={"window": 0.001}, **fields)
    for day in (1, 2):
        ok(api.put(f"/experiments/{name}/arms", json=catalogue(day)))
    assert list(stats(api, name)["arms"]) == catalogue(2) + catalogue(1)
    for each in (path, f"/experiments/{name}"):
        api.delete(each)
