"""An experiment goes on, with its totals whole, after arms are forgotten or a fold fails."""

import pytest

from policies.estimators.period_sums import PeriodSums
from tests.service.calls import choose, choose_many, reward_all, stats, status


def test_eligible_arms_can_be_named_after_others_are_forgotten(staged):
    api, name = staged.api, staged.create(arms=[f"old-{n}" for n in range(1100)])
    reward_all(api, choose_many(api, name, 2000), 1)
    for arms in (["a", "b", "c"], ["a", "b", "c", "d"]):
        staged.closed(name)
        staged.define(name, arms=arms)
    assert len(stats(api, name)["arms"]) == 1004
    assert reward_all(api, choose_many(api, name, 10, eligible=["a", "b"]), 1) == ["applied"] * 10
    assert choose(api, name, eligible=["c", "d"], count=2)["reason"] == "policy"
    for worker in (api, staged.add_worker()):
        found = stats(worker, name)
        assert (found["decisions"], found["observations"]) == (2012, 2010)


@pytest.mark.parametrize("step", ["add", "keep_arms"])
def test_a_fold_that_fails_leaves_no_half_state(staged, monkeypatch, step):
    api, name = staged.api, staged.create(policy="uniform")
    whole = getattr(PeriodSums, step)

    def fail_once(*_):
        monkeypatch.setattr(PeriodSums, step, whole)
        raise MemoryError

    decisions = choose_many(api, name, 100)
    stats(api, name)
    monkeypatch.setattr(PeriodSums, step, fail_once)
    reward_all(api, decisions, 1)
    api.headers["connection"] = "close"  # as the service does after a 500
    api.get(f"/experiments/{name}/stats")
    api.put(f"/experiments/{name}", json={"arms": ["red", "green", "blue"], "policy": "uniform"})
    assert getattr(PeriodSums, step) is whole
    staged.define(name, arms=["red", "green", "blue"], policy="uniform")
    # Enough for a snapshot, which would make the damage last.
    staged.wait(2)
    reward_all(api, choose_many(api, name, 1000), 1)
    for worker in (api, staged.add_worker()):
        found = stats(worker, name)
        assert (found["decisions"], found["observations"]) == (1100, 1100)
        assert found["lift"]["per_decision"] == 0
        assert found["arms"]["red"]["interval"][0] > 0.98
        assert found["arms"]["red"]["mean"] == 1


def test_an_arm_is_not_forgotten_while_an_earlier_longer_window_is_open(staged, monkeypatch):
    monkeypatch.setattr("service.domain.stored_definition._FEWEST_REMEMBERED", 0)
    name = staged.create(arms=["a", "b", "c", "d"], reward={"window": "7d"})
    decision = choose(staged.api, name, eligible=["a"])
    for arm in "efg":
        staged.define(name, arms=[arm], reward={"window": "1m"})
        staged.wait(3600)
    assert status(staged.api, decision, 1) == "applied"
    staged.wait(7 * 86_400)
    staged.define(name, arms=["h"])
    assert list(stats(staged.api, name)["arms"]) == ["h", "f", "g"]
