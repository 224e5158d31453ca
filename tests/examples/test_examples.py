import csv
import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from loadtest.servers import Server, clean_environment, wait_until
from service.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def earned(api, service):
    """Creates the examples' experiments. Returns a function that totals one's rewards."""
    result = CliRunner().invoke(main, ["apply", str(EXAMPLES / "shop.yaml"), "--url", service.url])
    assert result.exit_code == 0, result.output

    def earned(name):
        arms = api.get(f"/experiments/{name}/stats").json()["arms"]
        return sum(arm["reward_sum"] for arm in arms.values())

    yield earned
    for name in ("headline", "prices"):
        api.delete(f"/experiments/{name}")


@pytest.fixture
def start_shop(cleanup):
    def start(url):
        shop = Server({"MANYARMS_URL": url})
        shop.command = [sys.executable, "-m", "uvicorn", "shop:app"]
        shop.command += ["--app-dir", str(EXAMPLES), "--port", str(shop.port)]
        cleanup.enter_context(shop)
        return shop, cleanup.enter_context(httpx.Client(base_url=shop.url, trust_env=False))

    return start


def run(url, *command):
    environment = clean_environment() | {"MANYARMS_URL": url}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_shop_keeps_a_visitors_price_and_reports_each_sale(start_shop, service, earned):
    shop, browser = start_shop(service.url)
    page = browser.get("/").text
    assert {browser.get("/").text for _ in range(5)} == {page}
    price = re.search(r"\$[\d.]+", page)[0]
    for _ in range(2):
        assert price in browser.post("/buy").text
    shop.stop()
    assert (earned("headline"), earned("prices")) == (1, 2)


def test_the_shop_and_the_script_work_without_the_service(start_shop, closed_url, program):
    _, browser = start_shop(closed_url)
    assert "Buy for $12.00" in browser.get("/").text
    assert "paid $12.00" in browser.post("/buy").text
    result = json.loads(run(closed_url, program("node"), EXAMPLES / "fetch.mjs"))
    assert result == {"arm": "plain", "reason": "fallback", "status": "ignored"}


def test_the_script_chooses_and_rewards(service, earned, program):
    result = json.loads(run(service.url, program("node"), EXAMPLES / "fetch.mjs"))
    assert (result["reason"], earned("headline")) == ("policy", 1)


def test_the_consumer_counts_a_replayed_order_once(service, api, earned, start_redis, cleanup):
    queue = start_redis()
    request = {"experiment": "prices", "unit": "ann", "item": {"id": "mug", "price": 12}}
    api.post("/choose", json=request).raise_for_status()
    now = datetime.now(UTC).isoformat()
    for order_id, quantity in [(1, 3), (2, "many"), (1, 3), (3, 2), ("refund-3", -1), (3, 2)]:
        order = {"order_id": order_id, "visitor": "ann", "quantity": quantity, "time": now}
        queue.client.xadd("orders", order | {"item": "mug"})
    # As if an earlier run had crashed between reading two orders and acknowledging them.
    queue.client.xgroup_create("orders", "manyarms", id="0")
    queue.client.xreadgroup("manyarms", "only", {"orders": ">"}, count=2)

    consumer = Server({"MANYARMS_URL": service.url})
    consumer.command = [sys.executable, str(EXAMPLES / "consumer.py"), queue.url]
    consumer.ready = lambda: True
    cleanup.enter_context(consumer)

    def is_drained():
        [group] = queue.client.xinfo_groups("orders")
        return group["lag"] == group["pending"] == 0

    wait_until(lambda: is_drained() or not consumer.alive, "the queue to drain")
    assert consumer.alive, consumer.log
    assert (earned("prices"), queue.client.xlen("orders-rejected")) == (4, 1)


def test_the_locust_file_runs_cleanly_and_removes_its_experiment(service, api, tmp_path):
    locust = [sys.executable, "-m", "locust", "-f", EXAMPLES / "locustfile.py", "--headless"]
    options = ["--host", service.url, "--users", "1", "--run-time", "2s", "--csv", tmp_path / "run"]
    run(service.url, *locust, *options)
    with (tmp_path / "run_stats.csv").open() as file:
        rows = {row["Name"]: row for row in csv.DictReader(file)}
    assert int(rows["/choose"]["Request Count"]) > 0
    assert rows["Aggregated"]["Failure Count"] == "0"
    assert api.get("/experiments/locust-load-test").status_code == 404
