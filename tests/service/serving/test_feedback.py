"""Each reward counts once, as what it is, within its window."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.service.calls import (
    at_once,
    batch,
    choose,
    choose_many,
    log,
    ok,
    refused,
    reward_all,
    reward_sum,
    send,
    stats,
    status,
)


def moment(seconds=0.0):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def test_one_reward_sent_50_times_at_once_counts_once(api, new_experiment):
    name = new_experiment()
    body = {"decision_id": choose(api, name)["decision_id"], "reward": 1}
    replies = at_once(api, "/feedback", [body] * 50, threads=50)
    assert Counter(reply["status"] for reply in replies) == {"applied": 1, "duplicate": 49}
    assert reward_sum(api, name) == 1
    assert stats(api, name)["feedback"]["duplicate"] == 49


def test_one_reward_50_times_in_a_batch_counts_once(api, new_experiment):
    name = new_experiment()
    assert reward_all(api, [choose(api, name)] * 50, 1) == ["applied"] + ["duplicate"] * 49
    assert reward_sum(api, name) == 1


def test_10_000_concurrent_rewards_each_sent_twice_count_exactly(api, new_experiment):
    name = new_experiment()
    items = [
        {"decision_id": d["decision_id"], "reward": 1} for d in choose_many(api, name, 10_000)
    ] * 2
    random.Random(1).shuffle(items)
    bodies = [{"requests": items[start : start + 100]} for start in range(0, len(items), 100)]
    replies = at_once(api, "/feedback/batch", bodies)
    statuses = Counter(result["status"] for reply in replies for result in reply["results"])
    assert statuses == {"applied": 10_000, "duplicate": 10_000}
    found = stats(api, name)
    assert (found["decisions"], found["observations"], found["pending"]) == (10_000, 10_000, 0)
    assert reward_sum(api, name) == 10_000


def test_a_reward_of_0_9_adds_0_9(api, new_experiment):
    name = new_experiment(policy="thompson")
    decision = choose(api, name)
    assert status(api, decision, 0.9) == "applied"
    arm = stats(api, name)["arms"][decision["arm"]]
    assert (arm["reward_sum"], arm["mean"], arm["observations"]) == (0.9, 0.9, 1)


@pytest.mark.parametrize("text", ["NaN", "Infinity", "1e999", '"abc"', '"1"', "49.99", "-0.1"])
def test_a_bad_reward_is_refused_and_leaves_the_decision_open(api, new_experiment, text):
    name = new_experiment()
    decision = choose(api, name)
    body = f'{{"decision_id": "{decision["decision_id"]}", "reward": {text}}}'
    refused(api.post("/feedback", content=body), 422, "reward")
    assert stats(api, name)["pending"] == 1
    assert status(api, decision, 1) == "applied"


def test_an_unanswered_decision_counts_once_the_window_has_closed(staged):
    api = staged.api
    name = staged.create(arms=["only"], reward={"window": 1})
    decisions = choose_many(api, name, 100)
    reward_all(api, decisions[:10], 1)
    staged.closed(name)
    for worker in (api, staged.add_worker()):
        found = stats(worker, name)
        assert (found["observations"], found["arms"]["only"]["mean"]) == (100, 0.1)
    assert status(api, decisions[50], 1) == "late"
    assert status(api, decisions[0], 1) == "duplicate"
    assert reward_sum(api, name) == 10


def test_clicks_alone_give_the_true_rate_while_the_window_is_open(staged):
    api = staged.api
    name = staged.create(arms=["only"])
    reward_all(api, choose_many(api, name, 100)[:10], 1)
    delay = stats(api, name)["feedback"]["delay"]["p99"]
    staged.wait(3 * delay)
    found = stats(api, name)
    assert (found["observations"], found["pending"]) == (10, 90)
    assert found["arms"]["only"]["mean"] == pytest.approx(0.1)


def test_a_lagging_queue_is_judged_by_the_time_it_gives(staged):
    api = staged.api
    name = staged.create(arms=["only"], reward={"window": 0.3, "default": 0.5})
    first, second = choose_many(api, name, 2)
    happened = log(api, name)[0]["time"]
    assert staged.closed(name)["arms"]["only"]["reward_sum"] == 1.0
    assert status(api, first, 1, time=happened) == "applied"
    assert status(api, second, 1, time=staged.moment()) == "late"
    found = stats(api, name)
    assert (found["observations"], found["arms"]["only"]["reward_sum"]) == (2, 1.5)


def test_an_unanswered_decision_teaches_nothing_without_a_default(staged):
    name = staged.create(arms=["only"], reward={"window": 0.5, "default": None})
    reward_all(staged.api, choose_many(staged.api, name, 10)[:2], 1)
    found = staged.closed(name)
    assert (found["observations"], found["arms"]["only"]["mean"]) == (2, 1)


def test_a_call_that_never_reports_is_not_a_free_one(staged):
    rules = {"goal": "minimize", "max": 1000, "window": 0.5}
    name = staged.create(arms=["answers", "hangs"], reward=rules, policy="uniform")
    reward_all(
        staged.api,
        choose_many(staged.api, name, 100),
        lambda d: 200 if d["arm"] == "answers" else None,
    )
    arms = staged.closed(name)["arms"]
    assert (arms["answers"]["mean"], arms["hangs"]["mean"]) == (200, 1000)


def test_ids_from_before_a_reset_or_a_delete_are_stale(api, new_experiment):
    name = new_experiment()
    before_reset = choose(api, name)
    ok(api.post(f"/experiments/{name}/reset"))
    before_delete = choose(api, name)
    assert status(api, before_reset, 1) == "stale"
    assert api.delete(f"/experiments/{name}").status_code == 204
    assert status(api, before_delete, 1) == "stale"
    ok(api.put(f"/experiments/{name}", json={"arms": ["red"]}))
    choose(api, name)
    assert status(api, before_delete, 1) == "stale"
    assert reward_sum(api, name) == 0


def test_an_id_changed_in_any_place_was_not_issued(api, new_experiment):
    name = new_experiment()
    real = choose_many(api, name, 70)[0]["decision_id"]
    changed = [real[:i] + "AB"[real[i] == "A"] + real[i + 1 :] for i in range(len(real))]
    requests = [{"decision_id": each, "reward": 1} for each in [*changed, "", "é" * 44, real + "A"]]
    assert {result["error"]["status"] for result in batch(api, "feedback", requests)} == {404}
    assert reward_sum(api, name) == 0


def test_forced_and_fallback_decisions_teach_nothing(api, new_experiment):
    name = new_experiment()
    forced = choose(api, name, force="green")
    assert (forced["arm"], forced["reason"]) == ("green", "forced")
    assert status(api, forced, 1) == status(api, {"decision_id": None}, 1) == "ignored"
    assert (stats(api, name)["decisions"], reward_sum(api, name)) == (0, 0)


@pytest.mark.parametrize(
    "outcome", [{"reward": 1, "event_id": "e"}, {"reward": 1}, {"shown": True}]
)
def test_a_fallback_never_credits_an_earlier_decision_of_its_unit(api, new_experiment, outcome):
    name = new_experiment(confirm=True)
    choose(api, name, unit="ann")
    for about in ({"experiment": name, "unit": "ann"}, {"unit": "ann"}):
        assert status(api, {"decision_id": None}, **about, **outcome) == "ignored"
    assert (stats(api, name)["decisions"], reward_sum(api, name)) == (0, 0)


def test_an_invalid_item_does_not_hold_up_its_batch(api, new_experiment):
    first, last = choose_many(api, new_experiment(), 2)
    good = [{"decision_id": d["decision_id"], "reward": 1} for d in (first, last)]
    results = batch(api, "feedback", [good[0], {"reward": 1}, 7, good[1] | {"reward": 2}, good[1]])
    assert [r.get("status") or r["error"]["status"] for r in results] == [
        *("applied", 422, 422, 422, "applied")
    ]


def test_clip_counts_the_nearest_value_in_range(api, new_experiment):
    name = new_experiment(reward={"max": 10, "clip": True})
    assert status(api, choose(api, name), 49.99) == "applied"
    assert (reward_sum(api, name), stats(api, name)["feedback"]["clipped"]) == (10, 1)


def test_only_shown_decisions_count_under_confirm(staged):
    api = staged.api
    name = staged.create(arms=["only"], confirm=True, reward={"window": 1.5})
    decisions = choose_many(api, name, 1000)
    reward_all(api, decisions[:5], 1)
    batch(
        api, "feedback", [{"decision_id": d["decision_id"], "shown": True} for d in decisions[:100]]
    )
    reward_all(api, decisions[5:10], 1)
    found = staged.closed(name)
    assert (found["decisions"], found["observations"], found["unconfirmed"]) == (100, 100, 900)
    assert found["arms"]["only"]["mean"] == 0.1


@pytest.mark.parametrize(
    ("aggregate", "events", "total"),
    [
        ("first", [2, 3], 2),
        ("max", [2, 5, 3], 5),
        ("sum", [2, 3, -1], 4),
        ("sum", [-1, 3], 2),
        ("sum", [8, 8], 10),
        ("sum", [2, -5], 0),
    ],
)
def test_events_add_up_once_each(api, new_experiment, aggregate, events, total):
    name = new_experiment(reward={"max": 10, "aggregate": aggregate})
    decision = choose(api, name)
    for index, value in [*enumerate(events), *enumerate(events)]:
        status(api, decision, value, event_id=f"event-{index}")
    assert (reward_sum(api, name), stats(api, name)["observations"]) == (total, 1)
    assert log(api, name)[0]["reward"] == total


def test_of_events_without_an_id_only_the_first_counts(api, new_experiment):
    name = new_experiment(reward={"max": 10, "aggregate": "sum"})
    decision = choose(api, name)
    assert status(api, decision, 1, event_id="a") == status(api, decision, 2) == "applied"
    assert status(api, decision, 4) == "duplicate"
    assert reward_sum(api, name) == 3


def test_concurrent_events_of_one_decision_all_count(api, new_experiment):
    name = new_experiment(reward={"max": 100, "aggregate": "sum"})
    id_ = choose(api, name)["decision_id"]
    at_once(
        api, "/feedback", [{"decision_id": id_, "reward": 1, "event_id": i % 40} for i in range(80)]
    )
    assert reward_sum(api, name) == 40


def test_a_total_that_was_held_in_range_is_revised_rightly_after_the_range_grows(
    api, new_experiment
):
    name = new_experiment(arms=["only"], reward={"max": 10, "aggregate": "sum"})
    decision = choose(api, name)
    status(api, decision, 8, event_id="a"), status(api, decision, 8, event_id="b")
    wider = {"arms": ["only"], "reward": {"max": 100, "aggregate": "sum"}}
    ok(api.put(f"/experiments/{name}", json=wider))
    status(api, decision, 1, event_id="c")
    assert reward_sum(api, name) == 17


def by_unit(api, name, **fields):
    return api.post("/feedback", json={"experiment": name, "unit": "ann", "reward": 1, **fields})


def test_feedback_by_unit_goes_to_its_latest_decision_before_the_time(staged):
    api = staged.api
    name = staged.create()
    choose(api, name, unit="ann", eligible=["red"])
    between = log(api, name)[0]["time"].replace("Z", "5Z")
    staged.wait(0.01)
    choose(api, name, unit="ann", eligible=["green"])
    assert ok(by_unit(api, name, event_id="old", time=between, reward=0.25))["status"] == "applied"
    assert ok(by_unit(api, name, event_id="new"))["status"] == "applied"
    assert [row["reward"] for row in log(api, name)] == [0.25, 1]
    refused(by_unit(api, name, event_id="early", time=staged.moment(-60)), 404, "unit")
    refused(by_unit(api, name), 422, "event_id")


def test_a_retry_by_unit_does_not_reward_a_later_decision(api, new_experiment):
    name = new_experiment()
    choose(api, name, unit="ann")
    assert [ok(by_unit(api, name, event_id=e))["status"] for e in "ab"] == ["applied", "duplicate"]
    choose(api, name, unit="ann")
    assert [ok(by_unit(api, name, event_id=e))["status"] for e in "ab"] == ["duplicate"] * 2
    assert reward_sum(api, name) == 1


def test_an_event_sent_by_id_and_by_unit_counts_once(api, new_experiment):
    name = new_experiment(reward={"max": 10, "aggregate": "sum"})
    decision = choose(api, name, unit="ann")
    assert status(api, decision, 1, event_id="a") == "applied"
    assert ok(by_unit(api, name, event_id="a"))["status"] == "duplicate"
    assert ok(by_unit(api, name, event_id="b"))["status"] == "applied"
    assert status(api, decision, 1, event_id="b") == "duplicate"
    assert reward_sum(api, name) == 2


def test_arm_picks_the_slot_of_a_units_slate(api, new_experiment):
    name = new_experiment(arms=list("abcd"))
    slate = choose(api, name, unit="ann", count=3)["slate"]
    ok(by_unit(api, name, event_id="click", arm=slate[2]["arm"]))
    assert [row["reward"] for row in log(api, name)] == [None, None, 1]
    (absent,) = set("abcd") - {slot["arm"] for slot in slate}
    refused(by_unit(api, name, event_id="other", arm=absent), 404, "arm")


def test_full_feedback_needs_every_arm_that_was_eligible(api, new_experiment):
    name = new_experiment(arms=list("abc"), policy="ucb")
    decision = choose(api, name, eligible=["a", "b"])
    refused(send(api, decision, rewards={"a": 1}), 422, "rewards.b")
    refused(send(api, decision, rewards={"a": 1, "b": 0, "z": 0}), 422, "rewards.z")
    assert status(api, decision, rewards={"a": 0.25, "b": 0.5}) == "applied"
    assert [arm["reward_sum"] for arm in stats(api, name)["arms"].values()] == [0.25, 0.5, 0]


@pytest.mark.parametrize("outcome", [{"reward": 2}, {"rewards": {"red": 2, "green": 2}}])
def test_a_replay_is_not_added_after_first_becomes_sum(api, new_experiment, outcome):
    name = new_experiment(reward={"max": 9})
    answered, still_open = choose_many(api, name, 2)
    assert status(api, answered, event_id="order", **outcome) == "applied"
    summed = {"arms": ["red", "green"], "reward": {"max": 9, "aggregate": "sum"}}
    ok(api.put(f"/experiments/{name}", json=summed))
    assert status(api, answered, 2, event_id="order") == "duplicate"
    assert [status(api, still_open, 2, event_id=each) for each in "ab"] == ["applied"] * 2
    assert [row["reward"] for row in log(api, name)] == [2, 4]


def test_a_late_event_sent_again_does_not_reward_a_later_decision(staged):
    api = staged.api
    name = staged.create(reward={"window": 0.001})
    choose(api, name, unit="ann")
    staged.closed(name)
    event = {"experiment": name, "unit": "ann", "event_id": "order", "reward": 1}
    assert ok(api.post("/feedback", json=event))["status"] == "late"
    ok(api.put(f"/experiments/{name}", json={"arms": ["red", "green"]}))
    choose(api, name, unit="ann")
    assert ok(api.post("/feedback", json=event))["status"] == "late"
    in_time = event | {"time": log(api, name)[0]["time"]}
    assert ok(api.post("/feedback", json=in_time))["status"] == "applied"
    assert ok(api.post("/feedback", json=event))["status"] == "duplicate"
    assert reward_sum(api, name) == 1


def test_feedback_by_unit_after_a_forced_decision_teaches_nothing(api, new_experiment):
    name = new_experiment(sticky="1h")
    drawn = choose(api, name, unit="ann")
    for unit in ("ann", "bob"):
        choose(api, name, unit=unit, force="red")
        event = {"experiment": name, "unit": unit, "event_id": "order", "reward": 1}
        assert batch(api, "feedback", [event] * 2) == [{"status": "ignored"}] * 2
    assert choose(api, name, unit="ann")["decision_id"] == drawn["decision_id"]
    choose(api, name, unit="bob")
    replies = batch(api, "feedback", [event, event | {"event_id": "next"}])
    assert replies == [{"status": "late"}, {"status": "applied"}]
    assert reward_sum(api, name) == 1


def test_an_arm_that_is_not_the_ids_own_is_refused(api, new_experiment):
    name = new_experiment()
    top, lower = choose(api, name, count=2)["slate"]
    refused(send(api, top, 1, arm=lower["arm"]), 422, "arm", "another slot")
    refused(send(api, top, 1, arm="blue"), 404, "arm", "blue")
    assert status(api, lower, 1, arm=lower["arm"]) == "applied"
    assert [row["reward"] for row in log(api, name)] == [None, 1]


@pytest.mark.parametrize("outcome", [{"reward": 1}, {"shown": True}, {"rewards": {"only": 1}}])
@pytest.mark.parametrize("waited", [0, 7200], ids=["open", "closed"])
def test_no_outcome_precedes_its_decision_beyond_a_skew_of_clocks(staged, outcome, waited):
    api, name = staged.api, staged.create(arms=["only"], confirm=True)
    decision, too_early, skewed = choose(api, name), staged.moment(-301), staged.moment(-299)
    staged.wait(waited)
    for time in ("1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z", too_early):
        refused(send(api, decision, time=time, **outcome), 422, "time", "before its decision")
    found = stats(api, name)
    assert (found["decisions"], found["feedback"]["refused"]) == (0, 3)
    assert status(api, decision, time=skewed, **outcome) == "applied"


def test_chunks_with_the_same_token_keep_their_own_rewards(staged, monkeypatch):
    monkeypatch.setattr("service.serving.choosing.new_token", bytes)
    name = staged.create()
    decisions = choose_many(staged.api, name, 200)
    assert reward_all(staged.add_worker(), decisions, 1) == ["applied"] * 200
    assert reward_sum(staged.api, name) == 200


def test_unconfirmed_decisions_stay_so_when_confirm_is_turned_off_or_on(staged):
    api, name = staged.api, staged.create(confirm=True)
    decisions = choose_many(api, name, 10)
    reward_all(api, decisions[:3], 1)
    for confirm, counted in ((False, 3), (True, 8)):
        staged.define(name, confirm=confirm)
        found = stats(api, name)
        assert (found["unconfirmed"], found["decisions"]) == (7, counted)
        choose_many(api, name, 5 * (not confirm))
    assert status(api, decisions[9], shown=True) == "applied"
    assert stats(api, name)["unconfirmed"] == 6
