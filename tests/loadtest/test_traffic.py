"""The generator against a real service, and its own totals against wrong answers."""

import json
import signal
import threading
from contextlib import closing
from random import Random

import httpx
import pytest
import uvloop
from click.testing import CliRunner

from loadtest.servers import MANYARMS, Server, wait_until
from loadtest.traffic import driver
from loadtest.traffic.driver import Driver, Load, Target
from loadtest.traffic.jobs.base import JobOptions
from loadtest.traffic.jobs.carousel import Carousel
from loadtest.traffic.jobs.pricing import Pricing, invented_shop
from loadtest.traffic.jobs.routing import Routing
from loadtest.traffic.meter import RouteMeter
from loadtest.traffic.run import report_of, temporary_experiments
from loadtest.traffic.totals import Event, OwnTotals
from service.cli import main
from service.cli.remote import Remote
from tests.service.calls import choose, ok, stats

QUICKLY = "--batch 100 --connections 2 --delay 0.01 --json"
HEADLINES = "test_id,impressions,clicks,suspect_period\n"


@pytest.fixture
def loadtest(service, cleanup):
    for number in (signal.SIGINT, signal.SIGTERM):
        cleanup.callback(signal.signal, number, signal.getsignal(number))

    def run(arguments, exit_code=0):
        result = CliRunner().invoke(main, ["loadtest", "--url", service.url, *arguments.split()])
        assert result.exit_code == exit_code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def options(name, seed=0, delay=0.2):
    return JobOptions(name, {"name": "auto"}, delay, seed)


def names(api, prefix):
    return [
        e["name"] for e in ok(api.get("/experiments", params={"prefix": prefix}))["experiments"]
    ]


def test_single_calls_keep_to_their_rate_and_leave_nothing_behind(loadtest, api):
    report = loadtest("-n 200 --rate 400 --rates 0.2,0.6 --delay 0.2 -p uniform --json")
    assert report["choose"]["requests"] == report["decisions"] + report["fallbacks"] == 200
    assert report["seconds"] > 0.49
    to_best = sum(p["share_to_best"] * p["decisions"] for p in report["periods"])
    assert report["true_regret"] == pytest.approx(0.4 * (report["decisions"] - to_best))
    assert report["lift"]["true"] == pytest.approx(
        0.2 - report["true_regret"] / report["decisions"]
    )
    assert not report["errors"]
    assert names(api, report["name"]) == []


def test_traffic_moves_to_the_best_headline(loadtest, api, tmp_path, unique_name):
    table, name = tmp_path / "tests.csv", unique_name()
    table.write_text(
        HEADLINES + "doubtful,10,9,1\na,100,2,0\na,100,30,0\na,100,5,0\nTotal,310,46,0\n"
    )
    options = f"--file {table} --name {name} --keep --batch 50 --rate 3000 --connections 1"
    report = loadtest(f"headlines -n 3000 --delay 0.1 --json {options}")
    assert report["periods"][-1]["share_to_best"] > 0.8
    assert names(api, f"{name}-") == [f"{name}-test-001"]
    assert f'manyarms_regret{{experiment="{name}-test-001"}}' in api.get("/metrics").text


def test_the_carousel_counts_each_event_once_through_its_queue(loadtest):
    report = loadtest(
        "carousel --size 100 --day 200 -n 800 --batch 20 --connections 2 --delay 0.2 --json"
    )
    assert report["findings"]["catalogue_changes"] > 0
    assert report["receipts"]["duplicate"] > 100
    assert report["lift"]["true"] > 0
    assert not report["errors"]


@pytest.mark.parametrize(
    ("policy", "experiments", "repriced"), [("auto", 1, True), ("thompson", 5, False)]
)
def test_a_shop_keeps_its_prices_and_counts_refunds(loadtest, policy, experiments, repriced):
    report = loadtest(f"pricing --size 5 -n 5000 {QUICKLY} -p {policy}")
    assert (report["policy"], report["experiments"]) == (policy, experiments)
    assert report["findings"]["returning_visits"] > 500
    assert bool(report["findings"]["changes_of_list_price"]) == repriced
    assert report["receipts"]["applied"] > 80
    assert not report["errors"]


@pytest.mark.parametrize(("holdout", "method"), [(0, "weighted"), (0.2, "holdout")])
def test_a_shop_is_fitted_to_weekly_sales(loadtest, api, tmp_path, unique_name, holdout, method):
    table, name = tmp_path / "sales.csv", unique_name()
    weeks = [(product, price) for product in ("tea", "jam") for price in (4, 5) * 5]
    rows = "".join(f"{product},{price},{400 / price**2},60\n" for product, price in weeks)
    table.write_text("product,price,units,margin_pct\n" + rows)
    given = f"--file {table} --name {name} --keep --holdout {holdout} -p uniform"
    loadtest(f"pricing -n 3000 {QUICKLY} {given}")
    found = stats(api, f"{name}-catalogue")
    assert (found["items"], found["lift"]["method"]) == (2, method)
    # An even split gives each of the six prices 13% or more of the decisions.
    assert min(arm["decisions"] for arm in found["arms"].values()) > 0.1 * found["decisions"]


def test_a_shops_true_margin_is_the_mean_of_its_orders():
    job, money, luck = Pricing(options("shop"), invented_shop(3, 0)), 0.0, Random(0)
    job.prices.shop.rate[:] = 0.3
    offers = {}
    for number in range(30_000):
        [visit] = job.visits(1)
        item, arm = visit.request["item"], luck.choice(["list", "+30%"])
        price = job.prices[int(item["id"][-1]) - 1].price[arm]
        new = {"decision_id": number, "arm": arm, "price": price, "reason": "policy"}
        decision = offers.setdefault((visit.request["unit"], item["id"], item["price"]), new)
        events = [event for _, event in visit.react(decision)]
        for event in events:
            event.record()
        if events:
            money += (price - item["unit_cost"]) * min(max(events[0].decision.total, 0), 5)
    # Some 4,000 orders leave a standard error of about 2%.
    assert money == pytest.approx(job.totals.compared.earned, rel=0.06)
    assert not job.totals.violations


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (lambda n: {"price": 0.01}, "not its arm's"),
        (lambda n: {"decision_id": n}, "a new decision"),
        (lambda n: {"reason": ["holdout", "policy"][n % 2]}, "only some products"),
    ],
)
def test_a_shop_notices_a_broken_promise(answer, complaint):
    job = Pricing(options("shop"), invented_shop(20, 0))
    for number in range(200):
        [visit] = job.visits(1)
        price = visit.request["item"]["price"]
        right = {"decision_id": "same", "arm": "list", "price": price, "reason": "policy"}
        list(visit.react(right | answer(number)))
    assert [complaint in each for each in job.totals.violations] == [True]


def test_routing_does_not_take_lost_calls_for_free_ones(loadtest):
    report = loadtest("routing -n 3000 --batch 20 --rate 2000 --connections 1 --delay 0.05 --json")
    flaky, steady, *_ = report["findings"]["calls"]
    assert steady > 2 * flaky


def test_a_person_gets_the_same_figures_as_text(loadtest):
    output = loadtest("routing --duration 0.2 --delay 0.01 -p thompson")
    assert all(word in output for word in ("p99 ms", "True regret", "totals equal"))


def test_an_existing_experiment_is_left_alone(loadtest, api, unique_name):
    name = unique_name()
    before = ok(api.put(f"/experiments/{name}-banner", json={"arms": ["mine"]}))
    assert f"{name}-banner exists" in loadtest(f"--name {name}", exit_code=6)
    assert ok(api.get(f"/experiments/{name}-banner")) == before
    assert stats(api, f"{name}-banner")["decisions"] == 0


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ("headlines", "--file"),
        ("routing --size 3", "--size"),
        ("carousel --size 3", "100"),
        ("pricing --size 6000 -p thompson", "at most 5000"),
        ("routing --holdout 0.1", "--holdout"),
        ("--rates 0.1,2", "--rates"),
        ("--rate nan", "--rate"),
        ("--name a/b", "--name"),
        ("-p hedge", "full feedback"),
    ],
)
def test_a_mistake_is_named(loadtest, arguments, word):
    assert word in loadtest(arguments, exit_code=2)


def test_a_decision_that_the_generator_did_not_ask_for_fails_the_check(service, api, unique_name):
    job = Routing(options(unique_name(), delay=0.01))
    with (
        closing(Remote(service.url, None)) as remote,
        temporary_experiments(job, remote.call, keep=False),
    ):
        run = Driver(job, Target(service.url, {}, remote.call), threading.Event())
        uvloop.run(run.run(Load(visits=20)))
        assert report_of(run, remote.call)["differences"] == []
        choose(api, *job.experiments)
        assert "by our count" in report_of(run, remote.call)["differences"][0]


def test_it_gives_up_on_a_service_that_is_gone(closed_url, monkeypatch):
    monkeypatch.setattr(driver, "PATIENCE_SECONDS", 0.3)
    run = Driver(Routing(options("gone")), Target(closed_url, {}, None), threading.Event())
    uvloop.run(run.run(Load(connections=1)))
    assert run.meter.errors["no_answer"] == run.job.totals.replies_lost > 0


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, False),
        ({"reward_sum": 4}, True),
        ({"reward_sum": 0}, True),
        ({"decisions": 3, "pending": 2}, True),
        ({"observations": 0, "pending": 2}, True),
        ({"observations": 2, "pending": 0}, True),
        ({"observations": 2, "pending": 0, "reward_sum": 2 + 7}, False),
    ],
)
def test_the_totals_show_a_lost_or_doubled_event(change, found):
    totals = OwnTotals()
    totals.served("shop", "a").count()
    served = totals.served("shop", "a", max_reward=5)
    refund, order = Event({"reward": -3}, served), Event({"reward": 40}, served)
    for event in (refund, order, order):
        event.record()
    arm = {"decisions": 2, "observations": 1, "pending": 1, "reward_sum": 2} | change
    given = {"decisions": 2, "arms": {"a": arm}}
    assert bool(list(totals.differences("shop", given, default=7))) == found


def test_percentiles_are_rounded_up_by_at_most_a_hundredth():
    route = RouteMeter()
    for milliseconds in range(1, 101):
        route.add(2, milliseconds / 1000)
    summary = route.summary(seconds=4)
    assert summary["items_per_second"] == 50
    for given, true in zip(summary["latency_ms"].values(), (50, 90, 99, 100), strict=True):
        assert true <= given <= 1.01 * true


@pytest.mark.parametrize(
    "kind", [lambda s: Carousel(s, 100), lambda s: Pricing(s, invented_shop(5, s.seed))]
)
def test_a_seed_fixes_the_world_and_its_visitors(kind):
    def seen(seed):
        job = kind(options("seeded", seed))
        return job.experiments, [visit.request for visit in job.visits(50)]

    assert seen(0) == seen(0) != seen(1)


def test_the_demo_is_alive_at_once_and_leaves_nothing(redis_on_path, closed_url, tmp_path):
    real = tmp_path / "real"
    demo = Server({"MANYARMS_DATA_DIR": str(real), "MANYARMS_REDIS_URL": closed_url})
    demo.env["TMPDIR"] = str(demo.folder)
    demo.command = [MANYARMS, "demo", "--port", str(demo.port)]

    def busy():
        listed = httpx.get(f"{demo.url}/experiments", trust_env=False).json()["experiments"]
        return sum(each["observations"] > 0 for each in listed) == 4

    with demo:
        wait_until(lambda: demo.url in demo.log, "the console's address")
        wait_until(busy, "feedback on every experiment")
        demo.send(signal.SIGINT)
        assert demo.process.wait(60) == 0
        assert "Traceback" not in demo.log
        assert [path.name for path in demo.folder.iterdir()] == ["output.log"]
    assert not real.exists()
