"""A change of definition keeps what was learned, or says what it loses."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from service.cli import main
from tests.service.calls import batch, choose, choose_many, ok, refused, reward_all, stats, status

CONTEXT = {"country": "category", "city": "category", "page": "category", "age": "number"}
TASTES = {"PE": "a", "JP": "b"}
BASE = {"arms": ["a", "b"], "context": CONTEXT}


def visit(api, name, each=60):
    """Decisions, each with whether it suits its visitor."""
    countries = [*TASTES] * each
    ages = np.random.default_rng(0).integers(18, 80, len(countries)).tolist()
    requests = [
        {"experiment": name, "eligible": ["a", "b"], "context": {"country": country, "age": age}}
        for country, age in zip(countries, ages, strict=True)
    ]
    decisions = batch(api, "choose", requests)
    return [d | {"suits": d["arm"] == TASTES[c]} for d, c in zip(decisions, countries, strict=True)]


def taught(staged, **fields):
    name = staged.create(**BASE | fields)
    for _ in range(2):
        reward_all(staged.api, visit(staged.api, name), lambda d: int(d["suits"]))
    return name


def suited(staged, name):
    return np.mean([decision["suits"] for decision in visit(staged.api, name)])


def with_arms(count):
    return ["a", "b", *range(count - 2)]


@pytest.mark.parametrize("policy", ["auto", "lints"])
@pytest.mark.parametrize(
    "change",
    [{"reward": {"max": 100}}, {"reward": {"min": -1}}, {"reward": {"max": 0.5, "clip": True}}],
    ids=["wider", "shifted", "narrower"],
)
def test_a_new_range_keeps_what_context_taught(staged, policy, change):
    name = taught(staged, policy=policy)
    pending = visit(staged.api, name)
    assert "lost" not in staged.define(name, **BASE, policy=policy, **change)
    staged.restart()
    assert set(reward_all(staged.api, pending, lambda d: int(d["suits"]))) == {"applied"}
    assert suited(staged, name) > 0.9


@pytest.mark.parametrize(
    ("before", "after", "context"),
    [
        (16, 17, dict.fromkeys(["country", *"bcdefghijk"], "category")),
        (64, 65, CONTEXT),
        (512, 513, {"country": "category"}),
    ],
)
def test_one_more_arm_keeps_it(staged, before, after, context):
    name = taught(staged, arms=with_arms(before), context=context, policy="linucb")
    for arms in (after, before):
        assert "lost" not in ok(staged.api.put(f"/experiments/{name}/arms", json=with_arms(arms)))
        staged.restart()
        assert suited(staged, name) > 0.9


def test_arms_that_need_the_room_cost_some_detail_and_say_so(staged):
    name = taught(staged, policy="linucb")
    pending, path = visit(staged.api, name), f"/experiments/{name}/arms"
    planned = ok(staged.api.put(path, json=with_arms(700), params={"dry_run": True}))
    assert len(stats(staged.api, name)["arms"]) == 2
    assert ok(staged.api.put(path, json=with_arms(700))) == planned
    assert "24 effects to 12" in planned["lost"][0]
    reward_all(staged.api, pending, lambda d: int(d["suits"]))
    assert suited(staged, name) > 0.9


def test_an_experiment_with_no_data_loses_nothing(staged):
    name = staged.create(**BASE)
    assert "lost" not in staged.define(name, **BASE | {"arms": with_arms(500)})
    assert "lost" not in staged.define(name, **BASE, policy="thompson")
    assert "lost" not in ok(staged.api.put(f"/experiments/{name}?reset=true", json=BASE))


def test_forgetting_removed_arms_keeps_the_rest_and_names_them(staged):
    context, path = {"country": list(TASTES), "age": "number"}, "/experiments/{}/arms".format
    name = taught(staged, arms=with_arms(1100), context=context)
    status(staged.api, choose(staged.api, name, eligible=["0"]), 1)
    assert "lost" not in ok(staged.api.put(path(name), json=["a", "b"]))
    staged.closed(name)
    assert ok(staged.api.put(path(name), json=["a", "b", "c"]))["lost"] == [
        "What was learned of the oldest removed arms is lost, to make room: '0'."
    ]
    assert suited(staged, name) > 0.9


def test_features_come_and_go_and_a_change_that_was_seen_stays_seen(staged):
    api, rng, name = staged.api, np.random.default_rng(0), staged.create(arms=["a", "b"])
    for rates in [{"a": 0.9, "b": 0.4}] * 12 + [{"a": 0.05, "b": 0.4}] * 6:
        decisions = choose_many(api, name, 150)
        reward_all(api, decisions, lambda d, r=rates: int(rng.random() < r[d["arm"]]))
    arms = stats(api, name)["arms"]
    assert arms["a"]["reward_sum"] / arms["a"]["observations"] > 0.6
    for features in ({"size": 1}, None):
        changed = ok(api.patch(f"/experiments/{name}/arms/a", json={"features": features}))
        assert "lost" not in changed
        assert sum(each["arm"] == "b" for each in choose_many(api, name, 50)) > 40


def test_linear_policies_and_half_lives_share_what_context_taught(staged):
    name = taught(staged)
    for policy in ("lints", {"name": "linucb", "half_life": "7d"}, "auto"):
        assert "context" not in str(staged.define(name, **BASE, policy=policy).get("lost"))
        decisions = visit(staged.api, name)
        assert np.mean([decision["suits"] for decision in decisions]) > 0.9
        reward_all(staged.api, decisions, lambda d: int(d["suits"]))


def test_a_policy_that_cannot_keep_it_says_so_in_a_dry_run_too(staged):
    name = taught(staged)
    path, body = f"/experiments/{name}", BASE | {"policy": "thompson"}
    planned = ok(staged.api.put(path, json=body, params={"dry_run": True}))
    assert planned["lost"][0].startswith("What context taught is lost")
    assert suited(staged, name) > 0.9
    assert ok(staged.api.put(path, json=body)) == planned
    stored = ok(staged.api.get(path))
    assert stored | {"lost": planned["lost"]} == planned != stored
    assert ok(staged.api.put(path, json=planned)) == stored


def test_a_reset_says_what_it_loses_on_every_route(staged):
    name = staged.create(arms=[{"name": "a", "price": 10}], sticky=0)
    choose_many(staged.api, name, 1200)
    path, dearer = f"/experiments/{name}", {"name": "a", "price": 11}
    for method, route, body in (
        ("PUT", "", {"arms": [dearer]}),
        ("PUT", "/arms", [dearer]),
        ("PATCH", "/arms/a", {"price": 11}),
    ):
        refused(staged.api.request(method, f"{path}{route}?dry_run=true", json=body), 409)
        answer = ok(staged.api.request(method, f"{path}{route}?dry_run=true&reset=true", json=body))
        assert "1,200 decisions" in answer["lost"][0]
    assert stats(staged.api, name)["decisions"] == 1200
    assert ok(staged.api.patch(f"{path}/arms/a?reset=true", json={"price": 11})) == answer


def test_apply_prints_what_is_lost(staged):
    name = taught(staged)

    def apply(*options):
        file = json.dumps({name: BASE | {"policy": "thompson"}})
        result = CliRunner().invoke(main, ["apply", "-", "--url", staged.url, *options], file)
        assert result.exit_code == 0, result.output
        return result.stdout

    planned = json.loads(apply("--dry-run", "--json"))["experiments"][0]
    assert {change["path"].split(".")[0] for change in planned["changes"]} == {"policy"}
    for printed in (apply("--dry-run"), apply()):
        assert f"  ! {planned['lost'][0]}\n" in printed
    assert apply() == f"{name}: unchanged\n"
