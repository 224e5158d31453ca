"""Every policy through /choose and /feedback."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest

from loadtest.servers import Service
from policies.core.registry import POLICIES
from tests.service.calls import batch, choose, choose_many, stats, status

ARMS = ["a", "b", "c"]


@pytest.fixture(scope="module")
def one_worker(shared_redis):
    """A client that waits for each reply from one worker sees the textbook's algorithm."""
    with ExitStack() as stack:
        service = stack.enter_context(Service(shared_redis.url, workers=1))
        yield stack.enter_context(httpx.Client(base_url=service.url, trust_env=False))


def report(api, decisions, outcome):
    requests = [{"decision_id": d["decision_id"], **outcome(d["arm"])} for d in decisions]
    assert batch(api, "feedback", requests) == [{"status": "applied"}] * len(requests)


def share_of(arm, decisions):
    return np.mean([decision["arm"] == arm for decision in decisions])


@pytest.mark.parametrize("goal", ["maximize", "minimize"])
@pytest.mark.parametrize(
    ("policy", "factor", "levels"),
    [
        ({"name": "hedge", "eta": 0.3}, math.exp(-0.3), 5),
        ({"name": "Hedge", "horizon": 40}, math.exp(-math.sqrt(8 * math.log(3) / 40)), 5),
        ({"name": "weighted-majority", "epsilon": 0.25}, 0.75, 2),
    ],
    ids=["hedge", "hedge_tuned", "weighted_majority"],
)
def test_full_feedback_gives_textbook_probabilities_and_exact_regret(
    one_worker, new_experiment, policy, factor, levels, goal
):
    name = new_experiment(arms=ARMS, policy=policy, reward={"min": 10, "max": 30, "goal": goal})
    costs = np.random.default_rng(0).integers(levels, size=(40, 3)) / (levels - 1)
    weights, paid = np.ones(3), 0.0
    for cost in costs:
        decision = choose(one_worker, name)
        arm = ARMS.index(decision["arm"])
        assert decision["probability"] == pytest.approx(weights[arm] / weights.sum(), rel=1e-6)
        sent = 10 + 20 * (cost if goal == "minimize" else 1 - cost)
        rewards = dict(zip(ARMS, sent, strict=True))
        status(one_worker, decision, rewards=rewards)
        weights, paid = weights * factor**cost, paid + cost[arm]
    regret = stats(one_worker, name)["regret"]
    assert regret["kind"] == "exact"
    assert regret["value"] == pytest.approx(20 * (paid - costs.sum(axis=0).min()))


def test_exp3_gives_textbook_probabilities_and_late_feedback_uses_the_old_one(
    one_worker, new_experiment
):
    gamma, eta = 0.2, 0.1
    policy = {"name": "exp3", "gamma": gamma, "eta": eta}
    name = new_experiment(arms=ARMS, policy=policy, reward={"default": None})
    weights, waiting = np.ones(3), []
    for played, reward in enumerate(np.random.default_rng(0).random(60)):
        decision = choose(one_worker, name)
        arm = ARMS.index(decision["arm"])
        probability = (1 - gamma) * weights[arm] / weights.sum() + gamma / 3
        assert decision["probability"] == pytest.approx(probability, rel=1e-5)
        waiting.append((decision["decision_id"], arm, probability))
        if not 30 <= played < 35:  # From then on, feedback is five decisions late.
            decision_id, arm, probability = waiting.pop(0)
            status(one_worker, {"decision_id": decision_id}, reward)
            weights[arm] *= math.exp(-eta * (1 - reward) / probability)


def test_etc_stays_committed_whatever_arrives_later(one_worker, new_experiment):
    api = one_worker
    name = new_experiment(arms=ARMS, policy={"name": "etc", "m": 4}, reward={"aggregate": "sum"})
    explored, waiting = choose_many(api, name, 12), choose_many(api, name, 300)
    assert share_of("b", explored) == share_of("b", waiting) == pytest.approx(1 / 3)
    report(api, explored, lambda arm: {"reward": 0.5 if arm == "b" else 0.25, "event_id": "sale"})
    committed = choose_many(api, name, 100)
    assert share_of("b", committed) == 1

    report(api, explored, lambda arm: {"reward": -0.5 if arm == "b" else 0.5, "event_id": "more"})
    assert share_of("b", choose_many(api, name, 10)) == 1
    report(api, waiting + committed, lambda arm: {"reward": float(arm != "b")})
    assert share_of("b", choose_many(api, name, 100)) == 1


@pytest.mark.parametrize(
    ("policy", "field"),
    [
        ({"name": "exp3", "gamma": 2}, "gamma"),
        ({"name": "etc"}, "horizon"),
        ({"name": "ucb", "delta": 0}, "delta"),
        ({"name": "ucb", "sigam": 1}, "sigma"),
        ({"name": "thompson", "half_life": "soon"}, "half_life"),
        ({"name": "etc", "m": 5, "half_life": 10}, "half_life"),
        (
            {
                "name": "correlated_ucb",
                "pseudo_rewards": [{"given": "z", "reward": 0, "bounds": {}}],
            },
            "pseudo_rewards",
        ),
    ],
)
def test_a_bad_parameter_is_a_422_that_names_it(api, unique_name, policy, field):
    path = f"/experiments/{unique_name()}"
    reply = api.put(path, json={"arms": ARMS, "policy": policy})
    assert (reply.status_code, field in reply.json()["detail"]) == (422, True), reply.text
    assert api.get(path).status_code == 404


@pytest.mark.parametrize(
    "outcome",
    [{"rewards": {"a": 1, "b": 0.5, "c": 0}}, {"rewards": {"a": 1, "b": 0}}, {"reward": 1}],
    ids=["not_binary", "missing_arm", "lone_reward"],
)
def test_weighted_majority_refuses_other_feedback_and_keeps_the_decision_open(
    api, new_experiment, outcome
):
    decision = choose(api, new_experiment(arms=ARMS, policy="weighted_majority"))
    reply = api.post("/feedback", json={"decision_id": decision["decision_id"], **outcome})
    assert (reply.status_code, "rewards" in reply.json()["detail"]) == (422, True), reply.text
    report(api, [decision], lambda arm: {"rewards": dict.fromkeys(ARMS, 1)})


def test_the_policies_are_listed_with_their_parameters(api):
    listing = api.get("/policies").text
    for name, kind in POLICIES.items():
        assert all(f'"{word}"' in listing for word in (name, *kind.model_fields))


@pytest.mark.parametrize("kind", POLICIES.values(), ids=POLICIES)
def test_it_learns_from_late_bursts_on_two_workers(service, connect, new_experiment, kind):
    horizon = {"horizon": 3000} if "horizon" in kind.model_fields else {}
    name = new_experiment(arms=ARMS, policy={"name": kind.name, **horizon})
    pays = {"a": 0, "b": 1, "c": 0}

    def outcome(arm):
        return {"rewards": pays} if kind.needs_full_feedback else {"reward": pays[arm]}

    def visit(api):
        made = [choose_many(api, name, 50)]
        for _ in range(14):
            made.append(choose_many(api, name, 50))
            report(api, made[-2], outcome)
        report(api, made[-1], outcome)
        return made

    with ThreadPoolExecutor() as pool:
        bursts = list(pool.map(visit, [connect(service) for _ in range(4)]))
    found = stats(connect(service), name)
    assert (found["decisions"], found["observations"], found["pending"]) == (3000, 3000, 0)
    share = share_of("b", [decision for made in bursts for burst in made for decision in burst])
    assert found["arms"]["b"]["decisions"] == round(3000 * share)
    # An even split gives 0.33, with a standard error under 0.01.
    assert (share > 0.38) == bool(kind.model_fields)


@pytest.mark.parametrize("policy", ["thompson", "ucb", "exp3"])
def test_with_a_half_life_traffic_follows_a_swap(staged, policy):
    name = staged.create(arms=["a", "b"], policy={"name": policy, "half_life": 500})
    rng = np.random.default_rng(0)
    for made in range(0, 6500, 100):
        rates = {"a": 0.7, "b": 0.3} if made < 5000 else {"a": 0.3, "b": 0.7}
        decisions = choose_many(staged.api, name, 100)
        report(
            staged.api,
            decisions,
            lambda arm, rates=rates: {"reward": int(rng.random() < rates[arm])},
        )
        if made == 4900:
            before = decisions
    assert share_of("b", before) < 0.5
    assert share_of("b", decisions) >= 0.7


@pytest.mark.parametrize("policy", ["exp3", "hedge"])
def test_an_arm_gains_nothing_by_being_paused_or_new(api, new_experiment, policy):
    name = new_experiment(arms=["a", {"name": "b", "paused": True}], policy=policy)

    def outcome(arm):
        return {"rewards": {"a": 0.3}} if policy == "hedge" else {"reward": 0.3}

    report(api, choose_many(api, name, 500), outcome)
    api.put(f"/experiments/{name}/arms", json={"arms": ARMS}).raise_for_status()
    api.patch(f"/experiments/{name}/arms/b", json={"paused": False}).raise_for_status()
    assert choose(api, name)["probability"] == pytest.approx(1 / 3)


def test_etc_with_clicks_only_commits_once_the_windows_close(staged):
    api = staged.api
    name = staged.create(arms=["a", "b"], policy={"name": "etc", "m": 10}, reward={"window": 2})
    decisions = choose_many(api, name, 200)
    clicks = {"a": 3, "b": 6}
    for arm, count in clicks.items():
        own = [decision for decision in decisions if decision["arm"] == arm]
        # Only the first ten of each arm count, and all the later ones are clicked.
        report(api, own[:count] + own[10:], lambda arm: {"reward": 1})
    staged.closed(name)
    assert share_of("b", choose_many(api, name, 50)) == 1
