"""GET /metrics."""

import asyncio
import signal
import subprocess
from urllib.parse import quote

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from loadtest.servers import wait_until
from service.reporting import scrape
from service.serving.engine import Engine
from service.serving.voiding import mark_void
from service.state import worker_metrics
from service.store.connections.topology import Topology
from service.store.format.ids import parse_id
from service.store.store import Store
from tests.service.calls import batch, choose_many


def series(text, experiment=None):
    """{(name without its prefix, other labels' values...): value}"""
    if experiment and experiment.isprintable():
        text = "\n".join(line for line in text.split("\n") if f'"{experiment}"' in line)
    return {
        (name.removeprefix("manyarms_"), *labels.values()): value
        for family in text_string_to_metric_families(text)
        for name, labels, value, *_ in family.samples
        if labels.pop("experiment", None) == experiment
    }


def play(api, name, times, reward=None, **fields):
    made = choose_many(api, name, times, **fields)
    if reward:
        batch(
            api,
            "feedback",
            [{"decision_id": d["decision_id"], "reward": reward(d["arm"])} for d in made],
        )


def test_every_worker_reports_what_the_stats_say(service, api, new_experiment):
    name = new_experiment(policy="uniform", reward={"default": None})
    # Each new connection goes to either worker, so eight all go to one once in 128 times.
    with httpx.Client(
        base_url=service.url, headers={"connection": "close"}, trust_env=False
    ) as any_:
        for _ in range(8):
            play(any_, name, 25, reward={"red": 0.1, "green": 0.7}.get)
        play(any_, name, 3, reward=lambda arm: 5)
        scrapes = [series(any_.get("/metrics", timeout=60).text, name) for _ in range(8)]
    shown, stats = scrapes[0], api.get(f"/experiments/{name}/stats").json()
    assert scrapes == [shown] * 8
    expected = {
        ("experiment_decisions_total",): 203,
        ("observations",): 200,
        ("pending_decisions",): 3,
        ("reward_mean", "green"): 0.7,
        ("decisions_total", "red"): stats["arms"]["red"]["decisions"],
        ("arm_share", "red"): stats["arms"]["red"]["share"],
        ("regret",): stats["regret"]["value"],
        ("regret_bound", "upper"): stats["regret"]["interval"][1],
        ("lift_bound", "lower"): stats["lift"]["interval"][0],
        ("feedback_delay_seconds", "90"): stats["feedback"]["delay"]["p90"],
        ("feedback_total", "applied"): 200,
        ("experiment_feedback_total", "applied"): 200,
        ("experiment_feedback_total", "refused"): 3,
        ("experiment_feedback_total", "late"): 0,
    }
    assert {key: shown[key] for key in expected} == pytest.approx(expected)


def test_a_kept_scrape_follows_time_a_reset_and_a_deletion(api, new_experiment):
    def now():
        return series(api.get("/metrics").text, name)

    name = new_experiment(reward={"window": 0.5})
    play(api, name, 1, reward=lambda arm: 5)
    now()
    wait_until(lambda: now()["observations",] == 1, "the window to close")
    api.post(f"/experiments/{name}/reset")
    assert now()["experiment_decisions_total",] == 0
    api.delete(f"/experiments/{name}")
    assert now() == {}


def test_arms_beyond_50_are_summed_and_no_counter_falls(api, new_experiment):
    arms = ["other", *(f"arm-{number}" for number in range(59))]
    name, before = new_experiment(arms=arms, policy="uniform"), {}
    steps = [(300, arms), (9, arms[-1:]), (30, arms[-2:]), (100, arms[50:]), (200, arms[:20])]
    for step, (times, eligible) in enumerate(steps, 1):
        play(api, name, times, reward=lambda arm: 0.25, eligible=eligible)
        shown = series(api.get("/metrics").text, name)
        counters = {key[1]: value for key, value in shown.items() if key[0] == "decisions_total"}
        assert len(counters) == 51
        assert sum(counters.values()) == sum(times for times, _ in steps[:step])
        assert sum(shown["arm_share", arm] for arm in counters) == pytest.approx(1)
        assert shown["reward_mean", ""] == 0.25
        assert all(counters[arm] >= before[arm] for arm in counters.keys() & before)
        before = counters
    assert arms[-1] in counters


def test_any_name_stays_a_label(api, unique_name, program):
    arms = ['quote"} 1\nmanyarms_store_up 0', "back\\slash\\n", "<script>", "é😀", "\r\t"]
    name = unique_name('a"b\\\n')
    api.put(f"/experiments/{quote(name, safe='')}", json={"arms": arms}).raise_for_status()
    play(api, name, 1, reward=lambda arm: 1)
    reply = api.get("/metrics")
    shown = series(reply.content.decode(), name)
    assert [key[1] for key in shown if key[0] == "decisions_total"] == arms
    assert shown["feedback_total", "applied"] == 1
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"], input=reply.content, capture_output=True
    )
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_an_outage_is_reported(start_redis, start_service, connect):
    redis = start_redis()
    api = connect(start_service(redis.url))
    api.put("/experiments/banner", json={"arms": ["red"]})
    play(api, "banner", 5)
    redis.send(signal.SIGSTOP)
    play(api, "banner", 2)
    for stop in (lambda: None, redis.kill):
        stop()
        text = api.get("/metrics").raise_for_status().text
        shown = series(text)
        assert [shown[key,] for key in ("store_up", "unread_experiments")] == [0, 1]
        assert shown["fallbacks_total",] == 2
        assert series(text, "banner") == {}
    redis.start()
    wait_until(lambda: series(api.get("/metrics").text)["store_up",], "Redis to be seen")
    assert series(api.get("/metrics").text, "banner")["decisions_total", "red"] == 5


@pytest.fixture
def in_process(shared_redis, monkeypatch):
    """Runs a test's coroutine with an engine of its own, and a scrape of one experiment."""
    monkeypatch.setattr(worker_metrics, "exposition", lambda experiments: ())

    async def run(test, name):
        async def only_this():
            return {name: 0.0}

        async def scraped():
            text = (await scrape.Scrape(engine).text()).decode()
            return series(text, name) | series(text)

        engine = Engine(Store(Topology(shared_redis.url)))
        monkeypatch.setattr(engine.store, "registered", only_this)
        await test(engine, scraped)
        await engine.close()

    return lambda test, name: asyncio.run(run(test, name))


def test_voided_decisions_stay_in_the_counters(api, new_experiment, in_process):
    async def test(engine, scraped):
        made = api.post("/choose", json={"experiment": name}).json()
        before, id_ = await scraped(), parse_id(made["decision_id"])
        await engine.queue(name).mark([(id_.token, id_.number)], mark_void)
        after = await scraped()
        assert (before["pending_decisions",], after["pending_decisions",]) == (1, 0)
        assert after["decisions_total", "red"] == after["experiment_decisions_total",] == 1

    in_process(test, name := new_experiment(arms=["red"]))


def test_a_scrape_out_of_time_reuses_only_young_estimates(
    api, new_experiment, in_process, monkeypatch
):
    async def test(engine, scraped):
        async def after_more_traffic():
            play(api, name, 100, reward={"red": 0, "green": 1}.get)
            shown = await scraped()
            return shown["observations",], shown["reused_estimates",], shown["regret",]

        monkeypatch.setattr(scrape, "_BUDGET_SECONDS", 0)
        observations, reused, regret = await after_more_traffic()
        assert (observations, reused) == (100, 0)
        assert await after_more_traffic() == (200, 1, regret)
        monkeypatch.setattr(scrape, "_OLDEST_ESTIMATE_SECONDS", 0)
        observations, reused, later = await after_more_traffic()
        assert (observations, reused) == (300, 0)
        assert later > 2 * regret

    in_process(test, name := new_experiment(policy="uniform"))
