"""Injects faults one after another under load, then audits the service."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from pydantic_core import from_json

from loadtest.faults.audit import STUCK, CallerRecords, Findings, audit
from loadtest.faults.callers import EXPERIMENTS, Callers
from loadtest.faults.deployment import Deployment
from loadtest.faults.operations import wait_until_healthy
from loadtest.faults.scenarios import FAULTS, FLUSH
from loadtest.printing import progress
from loadtest.servers import Service

_VOIDING_SECONDS = 1.5


@dataclass
class Effect:
    """What callers saw during one kind of fault."""

    times: int = 0
    seen: Counter[str] = field(default_factory=Counter)
    fallback_seconds: list[float] = field(default_factory=list)
    slowest_recovery: float = 0.0


@dataclass
class Outcome(Findings):
    """The audits' findings, and the effect of each kind of fault."""

    effects: defaultdict[str, Effect] = field(default_factory=lambda: defaultdict(Effect))


def schedule(kind: str, count: int | None, rng: Random, only: Sequence[str] = ()) -> list[str]:
    """Every fault that suits this Redis, in random order, and over again until there are enough."""
    names = [name for name in only or FAULTS if kind in FAULTS[name].kinds]
    count, order = count or len(names), list[str]()
    while names and len(order) < count:
        order += rng.sample(names, len(names))
    return order[:count]


def run(
    deployment: Deployment, faults: Sequence[str], rng: Random, per_second: float, outcome: Outcome
) -> None:
    replica = deployment.replicas[0]
    for name, definition in EXPERIMENTS.items():
        deployment.call(replica, "PUT", f"/experiments/{name}", definition).raise_for_status()
    # A flush destroys the evidence, so all before it is audited first.
    starts = sorted({0, *(index for index, name in enumerate(faults) if name == FLUSH)})
    for start, end in zip(starts, [*starts[1:], len(faults)], strict=True):
        callers = Callers(deployment)
        with callers.running(rng, per_second):
            callers.wait_served()
            for name in faults[start:end]:
                progress(f"  {name}, at {time.monotonic():.1f} s")
                _inject(callers, name, rng, outcome)
        time.sleep(_VOIDING_SECONDS)
        _audit(deployment, callers.records, outcome)


def _inject(callers: Callers, name: str, rng: Random, outcome: Outcome) -> None:
    records, effect = callers.records, outcome.effects[name]
    FAULTS[name].inject(callers, rng)
    wait_until_healthy(callers.deployment.redis)
    healthy_at = time.monotonic()
    try:
        callers.wait_served()
    except TimeoutError:
        outcome.violations.append((STUCK, name))
    effect.slowest_recovery = max(effect.slowest_recovery, time.monotonic() - healthy_at)
    effect.times += 1
    with records.lock:
        effect.seen += records.seen
        effect.fallback_seconds += records.fallback_seconds
        records.seen, records.fallback_seconds = Counter(), []


def _audit(deployment: Deployment, records: CallerRecords, findings: Findings) -> None:
    findings.violations += records.failures
    for name, record in records.experiments.items():
        path, stats = f"/experiments/{name}", []
        for replica in deployment.replicas:
            stats.append(deployment.call(replica, "GET", f"{path}/stats").raise_for_status().json())
            if "items" in stats[-1]:
                stats[-1]["item_list"] = _items(deployment, replica, path)
        url = f"{deployment.replicas[0].url}{path}/decisions"
        with deployment.http.stream("GET", url) as response:
            log = map(from_json, response.raise_for_status().iter_lines())
            audit(record, log, stats, findings, fails_over=deployment.kind != "standalone")


def _items(deployment: Deployment, replica: Service, path: str) -> list[object]:
    items: list[object] = []
    cursor = ""
    while cursor is not None:
        reply = deployment.call(replica, "GET", f"{path}/items?limit=1000&cursor={cursor}")
        page = reply.raise_for_status().json()
        items, cursor = items + page["items"], page["next"]
    return items
