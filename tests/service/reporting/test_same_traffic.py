"""The stats say what each arm would earn on the same traffic, or that this is unknown."""

import pytest

from tests.service.calls import batch, choose_many, ok, play, reward_all, stats


def assert_earns(arm, truth, within):
    assert arm["comparable"]
    assert arm["interval"][0] <= truth <= arm["interval"][1]
    assert arm["mean"] == pytest.approx(truth, abs=within)


def test_an_arm_does_not_lose_for_having_the_traffic_of_a_bad_time(staged, rng):
    name = staged.create(policy="uniform")
    play(staged.api, name, rng, {"red": 0.48, "green": 0.4}, 4000, batch=1000)
    staged.define(name, policy="uniform", control="red", holdout=0.8)
    play(staged.api, name, rng, {"red": 0.12, "green": 0.1}, 4000, batch=1000)
    red, green = stats(staged.api, name)["arms"].values()
    assert red["observed_mean"] < green["observed_mean"]
    assert_earns(red, 0.3, within=0.02)
    assert_earns(green, 0.25, within=0.02)
    assert red["probability_best"] > 0.99


def test_on_steady_traffic_the_mean_is_the_observed_one(staged, rng):
    name = staged.create()
    play(staged.api, name, rng, {"red": 0.3, "green": 0.2}, 3000)
    for arm in stats(staged.api, name)["arms"].values():
        assert arm["mean"] == arm["observed_mean"] == arm["reward_sum"] / arm["observations"]


def test_arms_that_never_ran_side_by_side_are_not_told_apart(staged, rng):
    name = staged.create(arms=["a", "b"], policy="uniform")
    play(staged.api, name, rng, {"a": 0.3, "b": 0.3}, 2000, batch=1000)
    staged.define(name, arms=["c", "d"], policy="uniform")
    play(staged.api, name, rng, {"c": 0.1, "d": 0.1}, 3000, batch=1000)
    staged.define(name, arms=["a", "b", "c", "d"], policy="uniform")
    arms = stats(staged.api, name)["arms"]
    assert [arm["comparable"] for arm in arms.values()] == [False, False, True, True]
    assert arms["c"]["probability_best"] + arms["d"]["probability_best"] > 0.05


def test_an_arm_for_a_richer_crowd_is_judged_on_the_crowd_that_all_had(staged, rng):
    name = staged.create(policy="uniform")
    for _ in range(10):
        play(staged.api, name, rng, {"red": 0.1, "green": 0.1}, 200, batch=200)
        play(staged.api, name, rng, {"green": 0.6}, 100, batch=100, eligible=["green"])
    red, green = stats(staged.api, name)["arms"].values()
    assert green["observed_mean"] > 0.3
    assert_earns(green, 0.1, within=0.03)
    assert red["probability_best"] > 0.01


def test_arms_that_each_had_a_crowd_of_their_own_are_unknown(staged, manyarms):
    api, name = staged.api, staged.create()
    requests = [{"experiment": name, "eligible": [arm]} for arm in ("red", "green")] * 200
    reward_all(api, batch(api, "choose", requests), lambda d: int(d["arm"] == "red"))
    red, green = stats(api, name)["arms"].values()
    assert (red["observed_mean"], green["observed_mean"]) == (1, 0)
    for arm in (red, green):
        assert (arm["comparable"], arm["interval"], arm["probability_best"]) == (
            False,
            [0, 1],
            None,
        )
    assert manyarms("stats", name, "--url", staged.url).stdout.count("unknown") == 2


def test_imported_history_shows_but_was_not_the_same_traffic(staged):
    name, rows = staged.create(), [{"arm": "red", "count": 2000, "reward_sum": 61}]
    ok(staged.api.post(f"/experiments/{name}/import", json={"import_id": "june", "rows": rows}))
    red = stats(staged.api, name)["arms"]["red"]
    assert (red["mean"], red["comparable"]) == (0.0305, False)


def test_an_arm_is_not_blamed_for_its_slot(staged, rng):
    name = staged.create(control="red", holdout=0.8, policy="uniform")
    for _ in range(10):
        slates = [page["slate"] for page in choose_many(staged.api, name, 300, count=2)]
        for slot, rate in enumerate((0.4, 0.1)):
            reward_all(
                staged.api, [s[slot] for s in slates], lambda _, p=rate: int(rng.random() < p)
            )
    red, green = stats(staged.api, name)["arms"].values()
    assert green["observed_mean"] < red["observed_mean"] / 2
    assert_earns(red, 0.4, within=0.03)
    assert_earns(green, 0.4, within=0.07)


@pytest.mark.parametrize(
    ("policy", "goal"), [("auto", "maximize"), ("lints", "maximize"), ("auto", "minimize")]
)
def test_under_context_the_mean_is_what_an_arm_would_earn_from_everyone(staged, rng, policy, goal):
    rates = {"red": {"mobile": 0.15, "desktop": 0.4}, "green": {"mobile": 0.35, "desktop": 0.2}}
    rules = {"context": {"device": ["mobile", "desktop"]}, "reward": {"goal": goal}}
    api, name = staged.api, staged.create(policy=policy, **rules)
    for size in (1000, *[250] * 20):
        devices = rng.choice(["mobile", "desktop"], size, p=[0.7, 0.3]).tolist()
        requests = [{"experiment": name, "context": {"device": each}} for each in devices]
        made = zip(batch(api, "choose", requests), devices, strict=True)
        clicks = [d | {"click": int(rng.random() < rates[d["arm"]][each])} for d, each in made]
        reward_all(api, clicks, lambda decision: decision["click"])
    arms = stats(api, name)["arms"]
    assert abs(arms["red"]["observed_mean"] - 0.225) > 0.05
    assert_earns(arms["red"], 0.225, within=0.04)
    assert_earns(arms["green"], 0.305, within=0.04)
    assert arms["green" if goal == "maximize" else "red"]["probability_best"] > 0.95

    # A policy that no longer sees the context does not make the past traffic alike, nor
    # does one that sees it again.
    for now in ("uniform", policy):
        staged.define(name, policy=now, **rules)
        low, high = stats(api, name)["arms"]["red"]["interval"]
        assert low < 0.225 < high


def test_under_context_an_import_does_not_pass_for_the_same_traffic(staged, rng):
    api, name = staged.api, staged.create(context={"device": ["mobile", "desktop"]})
    rows = [
        {"arm": arm, "count": 5000, "reward_sum": won}
        for arm, won in (("red", 2000), ("green", 50))
    ]
    ok(api.post(f"/experiments/{name}/import", json={"import_id": "june", "rows": rows}))
    staged.define(name, context={"device": ["mobile", "desktop"]}, explore=0.3)
    play(api, name, rng, {"red": 0.3, "green": 0.3}, 3000, 1000, context={"device": "mobile"})
    assert_earns(stats(api, name)["arms"]["green"], 0.3, within=0.06)


def test_the_command_shows_what_priced_arms_earn(staged, manyarms):
    arms = [{"name": "cheap", "price": 10}, {"name": "dear", "price": 50, "unit_cost": 10}]
    name = staged.create(arms=arms, sticky=0, policy="uniform")
    sold = {"cheap": 0.5, "dear": 0.25}
    reward_all(staged.api, choose_many(staged.api, name, 30), lambda d: sold[d["arm"]])
    lines = manyarms("stats", name, "--url", staged.url).stdout.splitlines()
    assert [line.split()[3] for line in lines[1:4]] == ["profit", "5", "10"]


def test_a_line_through_a_step_does_not_sink_an_arm(staged, rng):
    """Red earns 30% above 60 and 2% below, and is served almost only around and above 60."""
    for _ in range(4):
        name = staged.create(context={"age": "number"})
        for _ in range(12):
            ages = rng.uniform(20, 80, 1000).tolist()
            made = batch(
                staged.api, "choose", [{"experiment": name, "context": {"age": a}} for a in ages]
            )
            rates = {
                d["decision_id"]: 0.1 if d["arm"] == "green" else 0.3 if age > 60 else 0.02
                for d, age in zip(made, ages, strict=True)
            }
            reward_all(staged.api, made, lambda d, p=rates: int(rng.random() < p[d["decision_id"]]))
        assert_earns(stats(staged.api, name)["arms"]["red"], 0.113, within=0.04)
