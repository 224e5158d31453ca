from datetime import UTC, datetime
from decimal import Decimal

import httpx
import numpy as np
import pytest

from manyarms_client import (
    Client,
    ConflictError,
    Decision,
    NotFoundError,
    RefusedError,
    UnauthorizedError,
    UnavailableError,
)
from manyarms_client.session import Pause
from service.domain.errors import Overloaded

SUMMED = {"aggregate": "sum", "max": 10}


def earned(client, name):
    return sum(arm["reward_sum"] for arm in client.stats(name)["arms"].values())


def mocked(*responses):
    """Options for a client that gets these responses in turn."""
    remaining = iter(responses)
    return {"http_options": {"transport": httpx.MockTransport(lambda _: next(remaining))}}


def test_a_decision_and_its_reward(client, new_experiment):
    name = new_experiment(arms=[{"name": "red", "payload": {"hex": "#f00"}}])
    decision = client.choose(name)
    assert decision == Decision("red", decision.decision_id, 1, "policy", {"hex": "#f00"})
    assert client.feedback(decision.decision_id, True) == "applied"
    assert client.feedback(decision.decision_id, 1) == "duplicate"
    assert earned(client, name) == 1


def test_slates_and_eligibility(client, new_experiment):
    name = new_experiment(arms=list("abcd"))
    decision = client.choose(name, eligible={"a", "b", "z"}, count=3)
    assert sorted(slot.arm for slot in decision.slate) == ["a", "b"]
    assert decision.slate[0].decision_id == decision.decision_id != decision.slate[1].decision_id
    assert decision.unknown == ("z",)


def test_sticky_prices_and_feedback_by_unit(client, new_experiment):
    name = new_experiment(arms=[{"name": "low", "price": 9.5}], reward=SUMMED)
    first, again = client.choose(name, unit=7), client.choose(name, unit=7)
    assert (again.decision_id, again.reason, again.price) == (first.decision_id, "sticky", 9.5)
    assert again.expires_at > datetime.now(UTC)
    client.feedback(experiment=name, unit=7, reward=np.int64(2), time=datetime.now())
    client.feedback(first.decision_id, Decimal("1.5"))
    assert earned(client, name) == 3.5


def test_a_retry_after_a_lost_answer_counts_once(client, network, new_experiment):
    name = new_experiment(reward=SUMMED)
    network.answers_to_lose = 2
    decision = client.choose(name)
    network.answers_to_lose = 2
    assert client.feedback(decision.decision_id, 3) == "duplicate"
    assert len(network.requests) == 6
    assert (client.stats(name)["decisions"], earned(client, name)) == (1, 3)


def test_a_fallback_never_credits_an_earlier_decision_of_its_unit(client, new_experiment):
    name = new_experiment(reward=SUMMED)
    client.choose(name, unit="ann")
    about = {"experiment": name, "unit": "ann"}
    assert client.feedback(None, 1, **about) == "ignored"
    assert client.feedback_batch([{"decision_id": None, "reward": 1, **about}]) == ["ignored"]
    client.feedback_later(None, 1, **about)
    client.feedback_later(reward=5, **about)
    client.flush()
    assert earned(client, name) == 5
    with pytest.raises(RefusedError, match="decision_id"):
        client.feedback(reward=1)


def test_a_reset_is_not_repeated_once_it_may_have_run(client, network, new_experiment):
    network.answers_to_lose = 1
    with pytest.raises(UnavailableError):
        client.reset_experiment(new_experiment())
    assert len(network.requests) == 1


def test_batches_of_any_size_keep_their_order_and_their_errors(client, new_experiment):
    name = new_experiment(policy="uniform")
    *decisions, missing = client.choose_batch([{"experiment": name}] * 1001 + [{"experiment": "?"}])
    assert isinstance(missing, NotFoundError)
    events = [{"decision_id": decision.decision_id, "reward": 1} for decision in decisions]
    refused, *statuses = client.feedback_batch(
        [events[0] | {"reward": 5}, {"decision_id": None, "reward": 1}, *events]
    )
    assert (type(refused), refused.status) == (RefusedError, 422)
    assert statuses == ["ignored"] + ["applied"] * 1001


@pytest.mark.parametrize("name", ["a/b ü?#%2F", "..", "x/stats"])
def test_management_with_any_name(client, name):
    assert client.put_experiment(name, {"arms": ["x"]}, dry_run=True)["arms"][0]["name"] == "x"
    assert name not in [each["name"] for each in client.list_experiments()]
    client.put_experiment(name, {"arms": ["x"]})
    client.set_arms(name, ["x", name])
    client.update_arm(name, name, paused=True)
    assert [arm["paused"] for arm in client.get_experiment(name)["arms"]] == [False, True]
    client.import_history(name, [{"arm": "x", "count": 10, "reward_sum": 4}])
    assert earned(client, name) == 4
    client.reset_experiment(name)
    assert earned(client, name) == 0
    client.delete_experiment(name)
    with pytest.raises(NotFoundError):
        client.get_experiment(name)


def test_a_dry_run_is_asked_for_and_its_answer_passed_on(new_client, silent_url):
    def answer(request):
        return httpx.Response(200, json={"lost": [request.url.query.decode()]})

    client = new_client(silent_url, http_options={"transport": httpx.MockTransport(answer)})
    assert [
        client.set_arms("x", ["a"], dry_run=True),
        client.update_arm("x", "a", paused=True, dry_run=True),
        client.import_history("x", [], dry_run=True),
    ] == [{"lost": ["dry_run=true"]}] * 3


def test_a_change_that_loses_history_needs_reset(client, new_experiment):
    name, costs = new_experiment(), {"arms": ["red"], "reward": {"goal": "minimize"}}
    with pytest.raises(ConflictError):
        client.put_experiment(name, costs)
    assert client.put_experiment(name, costs, reset=True)["reward"]["goal"] == "minimize"


def test_a_default_does_not_hide_a_mistake(client):
    with pytest.raises(NotFoundError, match="no-such-experiment"):
        client.choose("no-such-experiment", default="red")


def test_a_service_that_hangs_gives_the_default(new_client, silent_url):
    client = new_client(silent_url, timeout=0.1, http_options={"verify": False})
    with pytest.raises(UnavailableError, match=silent_url):
        client.choose("banner")
    decision = client.choose("banner", default="red")
    assert decision == Decision("red", None, 1, "fallback")
    assert client.feedback(decision.decision_id, 1) == "ignored"
    slate = client.choose("banner", default=["a", "b", "c"], count=2).slate
    assert [slot.arm for slot in slate] == ["a", "b"]


def test_an_outage_is_not_waited_for_again_until_the_cooldown_ends(
    new_client, network, service, new_experiment, monkeypatch
):
    client, name = new_client(service.url, retries=0, cooldown=1000), new_experiment()
    network.down = True
    fallback, error = client.choose_batch(
        [{"experiment": name, "default": "x"}, {"experiment": name}]
    )
    assert (fallback.arm, type(error)) == ("x", UnavailableError)
    network.down = False
    assert client.choose(name, default="x").reason == "fallback"
    assert len(network.requests) == 1
    monkeypatch.setattr("manyarms_client.session.monotonic", lambda: 1e18)
    assert [client.choose(name, default="x").reason for _ in range(2)] == ["policy"] * 2


def test_a_503_is_retried_unless_it_asks_for_more_time_than_is_left(new_client, silent_url):
    problem = {"code": "store_unavailable", "detail": "Redis is away"}
    options = mocked(
        httpx.Response(503, json=problem),
        httpx.Response(200, json={"status": "applied"}),
        httpx.Response(503, json=problem, headers={"Retry-After": "3600"}),
    )
    client = new_client(silent_url, **options)
    assert client.feedback("id", 1) == "applied"
    with pytest.raises(UnavailableError, match="Redis is away"):
        client.feedback("id", 1)


def test_a_retry_that_times_out_does_not_hide_the_services_reason(new_client, silent_url):
    answers = [httpx.Response(503, json={"code": "store_unavailable", "detail": "No replica"})]

    def answer(request):
        if answers:
            return answers.pop()
        raise httpx.ReadTimeout("timed out")

    client = new_client(silent_url, http_options={"transport": httpx.MockTransport(answer)})
    with pytest.raises(UnavailableError, match="No replica"):
        client.feedback("id", 1)


@pytest.mark.parametrize("timeout", [None, 1])
def test_the_services_own_503_is_retried_within_the_default_timeout(
    new_client, silent_url, monkeypatch, timeout
):
    pauses = []
    monkeypatch.setattr("manyarms_client.session.monotonic", lambda: sum(pauses))
    monkeypatch.setattr("manyarms_client.session.Pause", lambda s: pauses.append(s) or Pause(0))
    busy = httpx.Response(503, json=Overloaded("busy").problem(), headers=Overloaded.headers)
    options = mocked(busy, busy, httpx.Response(200, json={"status": "applied"}), *[busy] * 3)
    client = new_client(silent_url, timeout=timeout, **options)
    assert client.feedback("id", 1) == "applied"
    assert 0.5 < sum(pauses) < 0.7  # spread out, and with time left for the last attempt
    with pytest.raises(UnavailableError, match="busy"):
        client.feedback_batch([{"decision_id": "id", "reward": 1}])
    assert pauses[2:] == [1, 1]  # with time to spare, the header is obeyed


@pytest.mark.parametrize(("timeout", "expected"), [(None, [0.5, 1.5]), (1, [0.5, 0.5])])
def test_only_feedback_waits_longer_and_only_by_default(
    new_client, network, closed_url, timeout, expected
):
    client = new_client(closed_url, timeout=timeout)
    network.down = True
    client.choose("banner", default="red")
    with pytest.raises(UnavailableError):
        client.feedback("id", 1)
    assert [first.extensions["timeout"]["read"] for first in network.requests[::3]] == expected


@pytest.mark.parametrize(
    "answer", [{"status_code": 200, "html": "<p>"}, {"status_code": 200, "json": {"a": 1}}]
)
def test_another_server_at_the_url_counts_as_an_outage(new_client, silent_url, answer):
    client = new_client(silent_url, **mocked(httpx.Response(**answer), httpx.Response(**answer)))
    with pytest.raises(UnavailableError, match="not as manyarms does"):
        client.choose("banner")
    assert client.choose("banner", default="red").arm == "red"


def test_a_wrong_key_is_raised_even_with_a_default(new_client, silent_url):
    refusal = httpx.Response(401, json={"code": "unauthorized", "detail": "Unknown key."})
    with pytest.raises(UnauthorizedError, match="Unknown key"):
        new_client(silent_url, **mocked(refusal)).choose("banner", default="red")


def test_a_url_without_a_scheme_is_refused_at_once():
    with pytest.raises(ValueError, match="http://"):
        Client("manyarms.invalid")


def test_a_decision_in_place_of_its_id_names_the_fix(service, new_experiment):
    with Client(service.url, timeout=30) as client:
        decision = client.choose(new_experiment())
        with pytest.raises(TypeError, match=r"decision\.decision_id"):
            client.feedback(decision, 1)
