"""Lift and the winner through pauses and changes of control, against a known truth."""

import numpy as np
import pytest

from tests.service.calls import choose, choose_many, ok, play, reward_all, stats

RATES = {"control": 0.2, "rival": 0.3, "third": 0.1}


def pause(api, name, arm, paused=True):
    ok(api.patch(f"/experiments/{name}/arms/{arm}", json={"paused": paused}))


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def prices(*amounts):
    arms = [{"name": amount, "price": amount} for amount in amounts]
    return {"arms": arms, "control": amounts[0], "sticky": 0}


@pytest.mark.parametrize("holdout", [0.2, 0])
def test_pausing_the_control_changes_neither_the_lift_nor_the_winner(staged, rng, holdout):
    explore = 0.4 - 2 * holdout
    api = staged.api
    name = staged.create(arms=[*RATES][:2], control="control", holdout=holdout, explore=explore)
    play(api, name, rng, RATES, 6000)
    before = stats(api, name)
    assert (before["winner"], before["lift"]["interval"][0] > 0) == ("rival", True)
    pause(api, name, "control")
    # The rival now does worse than the control did, but on other traffic.
    play(api, name, rng, {"rival": 0.05}, 5000, batch=1000)
    after = stats(api, name)
    assert after["winner"] == "rival"
    assert after["arms"]["rival"]["probability_best"] > 0.99
    for figure in ("against", "method", "decisions"):
        assert after["lift"][figure] == before["lift"][figure]
    assert after["lift"]["relative"] == pytest.approx(before["lift"]["relative"], rel=0.02)

    pause(api, name, "control", False)
    play(api, name, rng, RATES, 1000)
    assert stats(api, name)["lift"]["decisions"] == before["lift"]["decisions"] * 7 / 6


def test_requests_that_rule_the_control_out_are_no_baseline(staged, rng):
    name = staged.create(arms=[*RATES], control="control", holdout=0.3)
    for _ in range(3):
        play(staged.api, name, rng, RATES, 1000, batch=500)
        rich = {"rival": 0.9, "third": 0.9}
        play(staged.api, name, rng, rich, 1000, batch=1000, eligible=[*rich])
    lift = stats(staged.api, name)["lift"]
    assert lift["decisions"] == 2100
    assert lift["per_decision"] / lift["relative"] == pytest.approx(0.2, abs=0.04)


def test_pausing_the_winner_crowns_nobody_else(staged, rng):
    name = staged.create(arms=[*RATES], policy="uniform")
    play(staged.api, name, rng, RATES, 4000, batch=1000)
    pause(staged.api, name, "rival")
    play(staged.api, name, rng, RATES, 2000, batch=1000)
    found = stats(staged.api, name)
    assert found["winner"] == "rival"
    assert found["arms"]["control"]["probability_best"] < 0.01


def test_an_arm_that_is_not_served_has_no_share(staged, rng):
    name = staged.create(arms=[*RATES], explore=0.1)
    play(staged.api, name, rng, {"control": 0, "rival": 1, "third": 0}, 2000)
    pause(staged.api, name, "rival")
    shares = {arm: each["share"] for arm, each in stats(staged.api, name)["arms"].items()}
    assert (shares["rival"], sum(shares.values())) == (0, pytest.approx(1))
    assert ok(staged.api.get(f"/console/experiments/{name}"))["leader"]["name"] != "rival"


@pytest.mark.parametrize("holdout", [0.2, 0])
def test_past_gains_stay_when_the_prices_and_the_control_are_replaced(staged, rng, holdout):
    api, more = staged.api, {"holdout": holdout, "explore": 0.2}
    name = staged.create(**prices(40, 50), **more)
    served = play(api, name, rng, {"40": 0.2, "50": 0.3}, 3000)
    before = stats(api, name)["lift"]
    assert before["total_interval"][0] > 0
    staged.define(name, **prices(44, 55), **more)
    choose(api, name)
    for lift in (stats(api, name)["lift"], ok(api.get("/stats"))["lift"]):
        assert lift["total"] == pytest.approx(before["total"], rel=0.001)
        assert lift["per_decision"] * lift["decisions"] == pytest.approx(lift["total"])
        assert np.ptp(lift["total_interval"]) >= 0.999 * np.ptp(before["total_interval"])

    # Demand halves, which is no fault of the policy's.
    served += play(api, name, rng, {"44": 0.1, "55": 0.15}, 3000)
    lift = stats(api, name)["lift"]
    assert (lift["against"], lift["earlier_controls"]) == ("44", ["40"])
    assert covers(lift["total_interval"], 7 * served.count("50") + 3.85 * served.count("55"))
    assert lift["total"] > before["total"]


@pytest.mark.parametrize(
    "change",
    [{"holdout": 0.5}, {"holdout": 0}, {"control": "rival"}, {"control": None}],
    ids=str,
)
def test_the_total_stays_through_any_change_of_baseline(staged, rng, change):
    first = {"arms": [*RATES], "control": "control", "holdout": 0.2}
    name = staged.create(**first)
    play(staged.api, name, rng, RATES, 2000, batch=500)
    before = stats(staged.api, name)["lift"]["total"]
    staged.define(name, **first | change)
    choose(staged.api, name)
    assert stats(staged.api, name)["lift"]["total"] == pytest.approx(before, abs=1)
    assert ok(staged.api.get("/stats"))["lift"]["total"] == pytest.approx(before, abs=1)


def test_late_rewards_count_against_the_control_of_their_own_time(staged):
    api, arms = staged.api, {"arms": ["a", "b"], "policy": "uniform", "holdout": 0.5}
    name = staged.create(**arms, control="a")
    made = [choose(api, name) for _ in range(40)]
    staged.define(name, **arms, control="b")
    for decision in made:
        reward = int(decision["arm"] == "b")
        ok(api.post("/feedback", json={"decision_id": decision["decision_id"], "reward": reward}))
    lift = stats(api, name)["lift"]
    assert lift["against"] == "a"
    assert lift["total"] == pytest.approx(sum(decision["arm"] == "b" for decision in made))


def test_making_the_winner_the_first_control_keeps_what_it_gained(staged, rng):
    name = staged.create(arms=[*RATES])
    play(staged.api, name, rng, RATES, 3000, batch=500)
    before = stats(staged.api, name)["lift"]
    staged.define(name, arms=[*RATES], control="rival")
    assert stats(staged.api, name)["lift"] == before
    assert (before["against"], before["total"] > 100) == ("uniform", True)


def test_a_narrower_range_leaves_the_past_as_it_was(staged, rng):
    definition = {"control": "red", "holdout": 0.3, "policy": "uniform"}
    api, name = staged.api, staged.create(**definition, reward={"max": 100})
    most = {"red": 40, "green": 100}
    reward_all(api, choose_many(api, name, 2000), lambda d: rng.uniform(0, most[d["arm"]]))
    before = stats(api, name)
    staged.define(name, **definition, reward={"max": 10})
    for worker in (api, staged.add_worker()):
        after = stats(worker, name)
        for figure in ("arms", "lift", "regret", "winner"):
            assert after[figure] == before[figure]


def test_many_short_pauses_keep_the_lift_and_its_one_control(staged, rng):
    api, name = staged.api, staged.create(arms=[*RATES][:2], control="control", holdout=0.2)
    served = []
    for _ in range(15):
        served += play(api, name, rng, RATES, 500, batch=500)
        pause(api, name, "control")
        play(api, name, rng, RATES, 5, batch=5)
        pause(api, name, "control", False)
    lift = stats(api, name)["lift"]
    assert (lift["against"], lift["earlier_controls"], lift["decisions"]) == ("control", [], 6000)
    assert covers(lift["total_interval"], 0.1 * served.count("rival"))
