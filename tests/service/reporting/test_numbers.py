"""Regret, lift, winners and off-policy estimates through HTTP, against a known truth."""

import numpy as np
import pytest

from tests.service.calls import play, stats


def assert_near(truth, value, interval):
    low, high = interval
    assert low <= value <= high
    assert low <= truth <= high


def test_a_falling_base_rate_under_a_changing_split_crowns_nobody(staged, rng):
    name = staged.create(policy="uniform")
    play(staged.api, name, rng, {"red": 0.1, "green": 0.1}, 10_000, batch=1000)
    skewed = {"arms": ["red", "green"], "policy": "uniform", "control": "red", "holdout": 0.8}
    staged.api.put(f"/experiments/{name}", json=skewed).raise_for_status()
    play(staged.api, name, rng, {"red": 0.02, "green": 0.02}, 10_000, batch=1000)
    found = stats(staged.api, name)
    assert found["arms"]["red"]["share"] == pytest.approx(0.9, abs=0.02)
    red, green = found["arms"].values()
    assert red["observed_interval"][1] < green["observed_interval"][0]
    assert_near(0.06, red["mean"], red["interval"])
    assert_near(0.06, green["mean"], green["interval"])
    assert 0.01 < red["probability_best"] < 0.99
    assert found["winner"] is None
    assert found["regret"]["interval"][0] < 10
    assert (found["lift"]["method"], found["lift"]["decisions"]) == ("holdout", 2000)
    assert_near(0, found["lift"]["per_decision"], found["lift"]["interval"])


@pytest.mark.parametrize("clicks_only", [False, True])
@pytest.mark.parametrize("policy", ["auto", "uniform"])
def test_regret_and_lift_in_money(staged, rng, policy, clicks_only):
    arms = [
        {"name": "low", "price": 10, "unit_cost": 4},
        {"name": "high", "price": 24, "unit_cost": 4},
    ]
    name = staged.create(arms=arms, policy=policy, control="low", sticky=0)
    # The first batch is split evenly, and holds proof enough however soon the control is dropped.
    served = play(staged.api, name, rng, {"low": 0.4, "high": 0.3}, 3000, 500, clicks_only)
    found, gap = stats(staged.api, name), 20 * 0.3 - 6 * 0.4
    assert_near(gap * served.count("low"), found["regret"]["value"], found["regret"]["interval"])
    lift = found["lift"]
    assert_near(gap * served.count("high") / 3000, lift["per_decision"], lift["interval"])
    assert (lift["against"], lift["interval"][0] > 0) == ("low", True)
    assert found["arms"]["high"]["probability_best"] > 0.99
    assert found["winner"] == "high"


def test_lift_is_against_the_arms_that_were_eligible(staged, rng):
    name = staged.create(arms=["red", "green", "blue"], policy="thompson")
    served = play(
        staged.api, name, rng, {"red": 0.2, "green": 0.8}, 2000, eligible=["red", "green"]
    )
    lift = stats(staged.api, name)["lift"]
    truth = 0.6 * (served.count("green") / 2000 - 0.5)
    assert_near(truth, lift["per_decision"], lift["interval"])
    # Counting blue, which was never seen, would put a third of the range in doubt.
    assert lift["interval"][0] > 0
    assert lift["per_decision"] == pytest.approx(truth, abs=0.09)


def test_full_feedback_gives_exact_regret(api, new_experiment):
    name = new_experiment(policy="hedge", reward={"max": 10, "goal": "minimize"})
    costs, paid = np.random.default_rng(1).uniform(0, [10, 6], (40, 2)), 0.0
    for row in costs.tolist():
        decision = api.post("/choose", json={"experiment": name}).json()
        rewards = dict(zip(["red", "green"], row, strict=True))
        api.post("/feedback", json={"decision_id": decision["decision_id"], "rewards": rewards})
        paid += rewards[decision["arm"]]
    found = stats(api, name)
    assert found["regret"]["kind"] == "exact"
    assert found["regret"]["value"] == pytest.approx(paid - costs.sum(axis=0).min())
    assert found["lift"]["per_decision"] == pytest.approx(costs.mean() - paid / 40)


def test_an_empty_log_is_refused(service, new_experiment, manyarms):
    result = manyarms("evaluate", new_experiment(), env={"MANYARMS_URL": service.url})
    assert (result.returncode, "has no decisions" in result.stderr) == (1, True)
