"""Context through HTTP."""

import numpy as np
import pytest

CONTEXT = {"device": ["mobile", "desktop"], "country": "category", "income": "number"}


def batch(api, path, requests):
    reply = api.post(f"{path}/batch", json={"requests": requests})
    assert reply.status_code == 200, reply.text
    results = reply.json()["results"]
    assert not [result for result in results if "error" in result]
    return results


def choose(api, name, contexts, **more):
    return batch(api, "/choose", [{"experiment": name, "context": c, **more} for c in contexts])


def play(api, name, contexts, right, clicks_only=False):
    """The share of right choices."""
    decisions = choose(api, name, contexts)
    hits = [d["arm"] == right(c) for d, c in zip(decisions, contexts, strict=True)]
    feedback = [
        {"decision_id": decision["decision_id"], "reward": int(hit)}
        for decision, hit in zip(decisions, hits, strict=True)
        if hit or not clicks_only
    ]
    if feedback:
        batch(api, "/feedback", feedback)
    return np.mean(hits)


def visitors(rng, count=50):
    return [
        {
            "device": str(rng.choice(["mobile", "desktop"])),
            "country": str(rng.choice(["Côte d'Ivoire", "日本", "Peru", "Chad"])),
            "income": 4e4 * rng.lognormal(),
        }
        for _ in range(count)
    ]


RULES = {
    "device": lambda visitor: visitor["device"] == "mobile",
    "country": lambda visitor: visitor["country"] in ("日本", "Peru"),
    "income": lambda visitor: visitor["income"] > 4e4,
}


@pytest.mark.parametrize(
    ("policy", "feature", "clicks_only"),
    [
        ("auto", "device", True),
        ("auto", "country", False),
        ("auto", "income", False),
        ("linucb", "income", False),
        ("lints", "country", False),
    ],
)
def test_it_learns_from_each_kind_of_feature(staged, policy, feature, clicks_only):
    name, rng = staged.create(policy=policy, context=CONTEXT), np.random.default_rng(0)

    def right(visitor):
        return "red" if RULES[feature](visitor) else "green"

    shares = [play(staged.api, name, visitors(rng), right, clicks_only) for _ in range(16)]
    # Guessing gives 0.5, give or take 0.03.
    assert np.mean(shares[-6:]) > 0.8


@pytest.mark.parametrize("policy", ["auto", "linucb", "lints"])
def test_wild_missing_and_zero_values_are_answered_and_do_no_harm(staged, policy):
    api = staged.api
    name, rng = staged.create(policy=policy, context=CONTEXT), np.random.default_rng(1)
    odd = [{"income": x} for x in (1e155, -1.7e308, 0, 5e-324, None)] + [{}, {"device": "tv"}]

    def right(visitor):
        return "red" if visitor.get("device") == "mobile" else "green"

    for _ in range(6):
        play(api, name, odd + visitors(rng), right)
    assert all(0 < decision["probability"] <= 1 for decision in choose(api, name, odd))
    assert play(api, name, visitors(rng, 200), right) > 0.9


def test_a_new_arm_keeps_what_was_learned_and_benefits_from_its_features(staged):
    api = staged.api

    def arm(name, warmth):
        return {"name": name, "features": {"warmth": warmth}}

    arms = [arm(f"old{warmth}", warmth) for warmth in (-2, -1, 0, 1, 2)]
    name = staged.create(arms=arms, context={"device": CONTEXT["device"]}, explore=1)
    contexts = [{"device": "mobile"}, {"device": "desktop"}] * 250
    feedback = [
        {"decision_id": d["decision_id"], "reward": 0.5 + int(d["arm"][3:]) * (-1) ** row / 10}
        for row, d in enumerate(choose(api, name, contexts))
    ]
    batch(api, "/feedback", feedback)
    definition = {
        "arms": [*arms, arm("hot", 4), arm("cold", -4)],
        "context": {"device": CONTEXT["device"]},
    }
    assert api.put(f"/experiments/{name}", json=definition).status_code == 200
    chosen = [decision["arm"] for decision in choose(api, name, contexts[:100])]
    assert chosen[::2].count("hot") > 40
    assert chosen[1::2].count("cold") > 40
