"""What a carousel and slow conversions need, through HTTP."""

import random
from collections import deque

import pytest

from tests.service.calls import choose_many, ok, reward_all


@pytest.mark.parametrize(("clicks", "least"), [((14, 16), 0.02), ((5, 25), 0.0)])
@pytest.mark.parametrize("described", [False, True], ids=["plain", "with features"])
def test_new_arms_start_from_the_pooled_rate_and_do_not_flood_the_slate(
    staged, described, clicks, least
):
    """With a flat prior they would take every slot; from a rate of 0, none even among equals."""
    api = staged.api
    rng = random.Random(1)
    arms = [
        {"name": f"item-{n}", "features": {"size": rng.random()} if described else None}
        for n in range(220)
    ]
    old, new = arms[:200], {arm["name"] for arm in arms[200:]}
    name = staged.create(arms=old)
    rows = [{"arm": arm["name"], "count": 500, "reward_sum": rng.randint(*clicks)} for arm in old]
    ok(api.post(f"/experiments/{name}/import", json={"import_id": "past", "rows": rows}))
    ok(api.put(f"/experiments/{name}/arms", json=arms))
    slots = [slot for page in choose_many(api, name, 400, count=5) for slot in page["slate"]]
    # They are 9% of the catalogue, and may get more while little is known of them.
    assert least <= sum(slot["arm"] in new for slot in slots) / len(slots) < 0.35


def test_a_slow_ten_percent_beats_a_prompt_five_percent(staged):
    name = staged.create(arms=["slow", "prompt"], reward={"window": "1h"})
    rng, rates, waiting = random.Random(2), {"slow": 0.1, "prompt": 0.05}, deque()
    # A burst every five minutes for six windows. The slow arm's rewards take fifty minutes.
    for burst in range(72 + 10):
        decisions = choose_many(staged.api, name, 200 * (burst < 72))
        converted = [d for d in decisions if rng.random() < rates[d["arm"]]]
        waiting.append([d for d in converted if d["arm"] == "slow"])
        due = [d for d in converted if d["arm"] == "prompt"]
        due += waiting.popleft() if burst >= 10 else []
        assert set(reward_all(staged.api, due, 1)) <= {"applied"}
        staged.wait(300)
    arms = staged.closed(name)["arms"]
    assert arms["slow"]["mean"] > arms["prompt"]["mean"]
    assert arms["slow"]["decisions"] > arms["prompt"]["decisions"]
