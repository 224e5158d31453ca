"""The rules under promtool, and the dashboard's queries on a real Prometheus."""

import json
import math
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from loadtest.servers import HOST, RedisServer, Server, Service
from tests.service.catalogue.shop import CATALOGUE, KETTLE

ROOT = Path(__file__).parents[2]
PROMETHEUS, GRAFANA = ROOT / "deploy/prometheus", ROOT / "deploy/grafana"
ALERT_TESTS = Path(__file__).with_name("alerts.test.yml")
DASHBOARD = json.loads((GRAFANA / "dashboards/manyarms.json").read_text())
QUERIES = [
    pytest.param(panel["title"], target["expr"], id=f"{panel['title']} {target['refId']}")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
]
ADD_UP = {"Replicas up", "Fallbacks a second", "Requests"}
"""Panels of what each replica counts for itself. All others must not grow with the replicas."""
KEY = "secret"


def load(path):
    return yaml.safe_load(path.read_text())


def rules(file):
    return [rule for group in load(PROMETHEUS / file)["groups"] for rule in group["rules"]]


def test_alerts_fire_when_they_should(program):
    command = [program("promtool"), "test", "rules", ALERT_TESTS]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_tested_and_in_the_runbook():
    alerts = {rule["alert"]: rule for rule in rules("alerts.yml") if "alert" in rule}
    cases = [case for test in load(ALERT_TESTS)["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == alerts.keys()
    headings = re.findall(
        r"^## (Manyarms\w+)$", (ROOT / "docs/operations/runbook.md").read_text(), re.M
    )
    assert headings == list(alerts)
    for name, rule in alerts.items():
        assert rule["annotations"]["runbook"] == f"docs/operations/runbook.md#{name.lower()}"


def test_the_files_agree_with_compose():
    services = load(ROOT / "docker-compose.yml")["services"]
    (job,) = load(PROMETHEUS / "prometheus.yml")["scrape_configs"]
    replicas = [f"{name}:8000" for name in services if name.startswith("replica")]
    assert job["static_configs"] == [{"targets": replicas}]
    (secret,) = services["prometheus"]["secrets"]
    assert job["authorization"]["credentials_file"] == f"/run/secrets/{secret}"
    (provider,) = load(GRAFANA / "dashboards/provider.yml")["providers"]
    mount = provider["options"]["path"].removesuffix("/dashboards")
    assert f"./deploy/grafana:{mount}:ro" in services["grafana"]["volumes"]


class Prometheus(Server):
    """Runs the shipped configuration, sped up, plus two jobs that scrape one replica each."""

    def __init__(self, program, replicas):
        super().__init__()
        shutil.copytree(PROMETHEUS, self.folder, dirs_exist_ok=True)
        (self.folder / "key").write_text(KEY)
        config = load(PROMETHEUS / "prometheus.yml")
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
        (job,) = config["scrape_configs"]
        job["authorization"]["credentials_file"] = "key"
        first, second = both = [f"{HOST}:{replica.port}" for replica in replicas]
        jobs = {job["job_name"]: both, "first": [first], "second": [second]}
        config["scrape_configs"] = [
            job | {"job_name": name, "static_configs": [{"targets": targets}]}
            for name, targets in jobs.items()
        ]
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.command = [program, f"--web.listen-address={HOST}:{self.port}"]
        self.command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def ready(self):
        return "Server is ready" in self.log

    def get(self, path, **parameters):
        reply = httpx.get(f"{self.url}/api/v1/{path}", params=parameters, trust_env=False)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def query(self, text, **parameters):
        found = self.get("query", query=text, **parameters)["result"]
        return {tuple(each["metric"].values()): float(each["value"][1]) for each in found}

    def after_scrapes(self, more):
        """A time by which each target had `more` further scrapes, the last of them complete."""
        since = time.time()
        for _ in range(300):
            time.sleep(0.2)
            # No scrape that began by then is still under way.
            moment = time.time() - 0.6
            window = f"[{max(round(1000 * (moment - since)), 1)}ms]"
            complete = "manyarms_store_up == 1 and manyarms_unread_experiments == 0"
            often = f"sum_over_time(manyarms_store_up{window}) >= {more}"
            if self.query(f"count({complete} and {often})", time=moment) == {(): 4}:
                return moment
        raise TimeoutError(self.get("targets"))


@pytest.fixture(scope="module")
def scraped(program, redis_on_path):
    """What Prometheus holds after two replicas served traffic, and fell back for a moment."""
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(redis_on_path, maxmemory="100mb"))
        replicas = [
            stack.enter_context(Service(redis.url, workers=2, admin_keys=KEY)) for _ in range(2)
        ]
        # A connection for each request spreads them over the workers.
        headers = {"authorization": f"Bearer {KEY}", "connection": "close"}
        client = stack.enter_context(httpx.Client(headers=headers, timeout=60, trust_env=False))
        experiment = f"{replicas[0].url}/experiments/banner"
        reward = {"clip": True, "default": None}
        client.put(
            experiment, json={"arms": list(range(60)), "policy": "uniform", "reward": reward}
        )
        shop = f"{replicas[0].url}/experiments/shop"
        client.put(shop, json=CATALOGUE).raise_for_status()
        sales = {"import_id": "june", "rows": [{"item": KETTLE, "reward_sum": 1}]}
        client.post(f"{shop}/import", json=sales).raise_for_status()

        def serve(replica, rewarded):
            batch = {"requests": [{"experiment": "banner"}] * 100}
            made = client.post(f"{replica.url}/choose/batch", json=batch).json()["results"]
            for each in made[:rewarded]:
                body = {"decision_id": each["decision_id"], "reward": int(each["arm"]) / 30}
                client.post(f"{replica.url}/feedback", json=body).raise_for_status()
            client.post(f"{replica.url}/choose", json={"experiment": "banner"})

        # A head start keeps the same 50 arms shown, so that each has a series from the outset.
        ahead = {
            "requests": [{"experiment": "banner", "eligible": list(range(50)), "count": 50}] * 30
        }
        client.post(f"{replicas[0].url}/choose/batch", json=ahead).raise_for_status()
        prometheus = stack.enter_context(Prometheus(program("prometheus"), replicas))
        prometheus.after_scrapes(2)
        for replica in replicas * 2:
            serve(replica, rewarded=25)
        redis.send(signal.SIGSTOP)
        for replica in replicas:
            serve(replica, rewarded=0)
        redis.send(signal.SIGCONT)
        moment = prometheus.after_scrapes(4)
        yield prometheus, client.get(f"{experiment}/stats").json(), moment


def on_dashboard(scraped, query, job):
    prometheus, _, moment = scraped
    experiment = "shop" if "manyarms_items" in query else "banner"
    variables = {"$job": job, "$experiment": experiment, "$__rate_interval": "10m"}
    return prometheus.query(re.sub(r"\$\w+", lambda name: variables[name[0]], query), time=moment)


@pytest.mark.parametrize(("title", "query"), QUERIES)
def test_each_query_has_data_and_counts_it_once(scraped, title, query):
    both, first, second = (on_dashboard(scraped, query, j) for j in ("manyarms", "first", "second"))
    # The latency of a route without requests is NaN, and a zero would hide a doubling.
    both = {labels: value for labels, value in both.items() if not math.isnan(value)}
    assert any(both.values())
    for labels, value in both.items():
        parts = first.get(labels, 0), second.get(labels, 0)
        low, high = (sum(parts),) * 2 if title in ADD_UP else sorted(parts)
        # A rate is extrapolated by up to a scrape interval at each end, of six or more, and
        # memory moves between scrapes.
        slack = (0.3 if "rate(" in query or "memory" in query else 1e-6) * abs(high)
        assert low - slack <= value <= high + slack, labels


@pytest.mark.parametrize("title", ["Decisions by arm", "Regret"])
def test_a_sum_over_replicas_would_be_caught(scraped, title):
    query = next(each.values[1] for each in QUERIES if each.values[0] == title)
    with pytest.raises(AssertionError):
        test_each_query_has_data_and_counts_it_once(scraped, title, query.replace("max", "sum"))


def test_the_dashboard_shows_what_the_stats_say(scraped):
    _, stats, _ = scraped
    shown = {
        title: sum(on_dashboard(scraped, query, "manyarms").values())
        for title, query in (each.values for each in reversed(QUERIES))
    }
    expected = {
        "Replicas up": 2,
        "Experiments": 2,
        "Items": 1,
        "Observations": 100,
        "Arm share": 1,
        "Pending decisions": stats["pending"],
        "Clipped rewards": stats["feedback"]["clipped"],
        "Regret": stats["regret"]["value"],
        "Lift": stats["lift"]["per_decision"],
    }
    assert {title: shown[title] for title in expected} == pytest.approx(expected)


def test_rules_and_variables_name_series_that_exist(scraped):
    prometheus, *_ = scraped
    recorded = {rule["record"] for rule in rules("recording.yml")}
    known = set(prometheus.get("label/__name__/values"))
    assert recorded <= known
    texts = [rule["expr"] for file in ("recording.yml", "alerts.yml") for rule in rules(file)]
    texts += [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    assert set(re.findall(r"(?<!:)\bmanyarms_\w+", " ".join(texts))) <= known
