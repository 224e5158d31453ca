"""When the application's feedback stalls."""

import random

import pytest

from tests.service.calls import batch, choose_many, reward_all, stats

RATES = {"a": 0.10, "b": 0.05, "c": 0.04, "d": 0.03, "e": 0.02}


class Application:
    """A burst every ten seconds. Its first 25,000 decisions are answered as usual."""

    def __init__(self, staged, clicks_only, **definition):
        self.staged, self.rng, self.miss = staged, random.Random(0), None if clicks_only else 0
        self.name = staged.create(arms=list(RATES), **definition)
        self.backlog = []
        assert [self.burst() for _ in range(25)][-1] > 0.97

    def burst(self, heard=RATES):
        """The leader's share. Feedback on arms that are not `heard` joins the backlog."""
        staged = self.staged
        decisions = choose_many(staged.api, self.name, 1000)
        staged.wait(1)
        reward_all(staged.api, [d for d in decisions if d["arm"] in heard], self.reward)
        self.backlog += [
            {"decision_id": d["decision_id"], "reward": reward, "time": staged.moment()}
            for d in decisions
            if d["arm"] not in heard and (reward := self.reward(d)) is not None
        ]
        staged.wait(9)
        return sum(d["arm"] == "a" for d in decisions) / 1000

    def reward(self, decision):
        return 1 if self.rng.random() < RATES[decision["arm"]] else self.miss


@pytest.mark.parametrize(
    ("clicks_only", "window", "dated"),
    [(False, "1h", False), (True, "30s", True), (True, "30s", False)],
)
def test_the_leader_keeps_its_traffic_through_a_stall(staged, clicks_only, window, dated):
    application = Application(staged, clicks_only, reward={"window": window})
    during = [application.burst(heard=()) for _ in range(5)]
    staged.restart()
    during += [application.burst(heard=()) for _ in range(5)]
    assert min(during) > 0.95
    backlog = application.backlog
    batch(staged.api, "feedback", backlog if dated else [x | {"time": None} for x in backlog])
    staged.wait(1)
    assert min(application.burst() for _ in range(4)) > 0.95


def test_a_leader_that_alone_goes_silent_loses(staged):
    application = Application(staged, clicks_only=True)
    shares = [application.burst(heard="bcde") for _ in range(12)]
    assert sum(shares[-4:]) / 4 < 0.1


@pytest.mark.parametrize("asks", [False, True], ids=["unwatched", "watched"])
@pytest.mark.parametrize(
    "context", [{}, {"device": ["mobile", "desktop"]}], ids=["plain", "context"]
)
def test_bursts_with_prompt_clicks_are_no_stall(staged, rng, context, asks):
    """A burst and its clicks share a millisecond, and a look at the stats cuts the fold there."""
    name, rates, worse = staged.create(context=context), {"red": 0.1, "green": 0.2}, []
    for _ in range(12):
        decisions = choose_many(staged.api, name, 500, context={"device": "mobile"})
        if asks and worse:
            mean = stats(staged.api, name)["arms"]["green"]["observed_mean"]
            assert mean < 0.3
        reward_all(staged.api, decisions, lambda d: 1 if rng.random() < rates[d["arm"]] else None)
        worse.append(sum(d["arm"] == "red" for d in decisions))
        staged.wait(60)
    assert sum(worse[2:]) < 250
