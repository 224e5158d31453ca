"""What the console fetches."""

import numpy as np
import pytest

from tests.service.calls import choose_many, send


def test_only_the_consoles_own_files_are_served(api):
    page = api.get("/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert api.get("/", headers={"if-none-match": page.headers["etag"]}).status_code == 304
    for path in ("missing.js", "..%2Fpages.py", "%2e%2e/pages.py", "vendor", "%00"):
        assert api.get(f"/console/static/{path}").status_code == 404
    assert api.get("/", headers={"host": "example.com"}).status_code == 403


def test_experiments_come_a_page_at_a_time(api, unique_name):
    prefix = unique_name("Paged") + "-"
    names = [f"{prefix}{number:02}" for number in range(27)]
    for name in names:
        api.put(f"/experiments/{name}", json={"arms": ["a"], "policy": "uniform"})

    def shown(page):
        found = api.get("/console/experiments", params={"search": prefix.lower(), "page": page})
        return found.json()["found"], [row["name"] for row in found.json()["rows"]]

    assert shown(0) == (27, names[:25])
    assert shown(1) == shown(10**30) == (27, names[25:])
    assert api.get("/console/experiments?page=-1").status_code == 422


@pytest.mark.parametrize(
    ("fields", "prices", "best_first"),
    [
        ({}, [None] * 3, ["often", "seldom", "untried"]),
        ({"reward": {"goal": "minimize"}}, [None] * 3, ["seldom", "often", "untried"]),
        ({"sticky": 0}, [99, 1, 10], ["seldom", "often", "untried"]),
    ],
)
def test_best_first_goes_by_the_goal_and_by_profit(api, new_experiment, fields, prices, best_first):
    names = ["untried", "often", "seldom"]
    arms = [{"name": name, "price": price} for name, price in zip(names, prices, strict=True)]
    name = new_experiment(arms=arms, policy="uniform", **fields)
    for arm, reward in (("often", 0.9), ("seldom", 0.2)):
        (made,) = choose_many(api, name, 1, eligible=[arm])
        send(api, made, reward)
    table = api.get(f"/console/experiments/{name}?order=mean").json()["table"]
    assert [row["name"] for row in table["rows"]] == best_first


def test_history_follows_a_change_of_arm_and_ends_at_the_stats(api, new_experiment):
    name = new_experiment(arms=list(range(2000)), policy="uniform")
    assert api.get(f"/experiments/{name}/history").json()["time"] == []
    choose_many(api, name, 512, eligible=["1500"])
    choose_many(api, name, 256)
    choose_many(api, name, 260, eligible=["7"])
    reply = api.get(f"/experiments/{name}/history")
    history, stats = reply.json(), api.get(f"/experiments/{name}/stats").json()
    shares = {each["arm"]: each["share"] for each in history["shares"]}
    assert len(shares) == 10
    assert len(reply.content) < 4000
    # The last four decisions are too few for a period of their own.
    assert history["decisions"] == [128, 256, 512, 768, 1028]
    assert (shares["1500"][0], shares["7"][-1]) == (1, 1)
    assert np.sum([*shares.values(), history["other_share"]], axis=0) == pytest.approx(1)
    assert history["regret"][-1] == pytest.approx(stats["regret"]["value"])
    assert history["start"] <= history["time"][0] <= history["time"][-1]
