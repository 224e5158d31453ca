"""Creates a job's experiments, and compares the service's figures with the generator's own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loadtest.traffic.driver import Driver
from loadtest.traffic.jobs.base import Call, Job
from loadtest.traffic.totals import Json, TrueValues

_SETTLING_SECONDS = 3


class NameTaken(Exception):
    """An experiment with the job's prefix already exists. The argument is its name."""


@contextmanager
def temporary_experiments(job: Job, call: Call, keep: bool) -> Iterator[None]:
    """The job's experiments exist inside the block. No other experiment is ever touched."""
    if taken := call("GET", "/experiments", prefix=f"{job.options.name}-")["experiments"]:
        raise NameTaken(taken[0]["name"])
    made = []
    try:
        for name, definition in job.experiments.items():
            job.experiments[name] = call("PUT", f"/experiments/{name}", definition)
            made.append(name)
        job.prepare(call)
        yield
    finally:
        for name in () if keep else made:
            call("DELETE", f"/experiments/{name}")


def report_of(driver: Driver, call: Call) -> Json:
    job, meter, totals = driver.job, driver.meter, driver.job.totals
    stats, differences = _audited(job, call, patient=bool(meter.fallbacks))
    differences += [f"{what} (x{times})" for what, times in totals.violations.items()]
    if driver.undelivered:
        differences.append(f"events that could not be delivered: {driver.undelivered}")
    total = call("GET", "/stats", prefix=f"{job.options.name}-")
    periods = [totals.periods[period] for period in sorted(totals.periods)]
    compared, lift = totals.compared, total["lift"] or {}
    return {
        "name": job.options.name,
        "policy": job.options.policy["name"],
        "experiments": len(job.experiments),
        "seconds": meter.seconds["choose"],
        **{name: route.summary(meter.seconds[name]) for name, route in meter.routes.items()},
        "fallbacks": meter.fallbacks,
        "errors": dict(meter.errors),
        "receipts": dict(meter.statuses),
        "decisions": sum(period.decisions for period in periods),
        "unit": job.unit,
        "expected_reward": abs(sum(period.earned for period in periods)),
        "true_regret": totals.regret,
        "regret": {
            "true": job.comparable_regret(),
            "estimated": total["regret"]["value"],
            "interval": total["regret"]["interval"],
        },
        "lift": {
            "true": (compared.earned - compared.baseline) / max(compared.decisions, 1),
            "estimated": lift.get("per_decision"),
            "interval": lift.get("interval"),
        },
        "periods": [_period(period) for period in periods],
        "findings": job.findings(stats, call),
        "differences": differences,
    }


def _period(truth: TrueValues) -> Json:
    return {
        "decisions": truth.decisions,
        "regret_per_decision": truth.regret / truth.decisions,
        "share_to_best": truth.best_served / truth.decisions,
    }


def _audited(job: Job, call: Call, patient: bool) -> tuple[dict[str, Any], list[str]]:
    """Stats, and how they differ. `patient` waits for fallbacks' decisions to be voided."""
    deadline = time.monotonic() + (_SETTLING_SECONDS if patient else 0)
    while True:
        stats = {name: call("GET", f"/experiments/{name}/stats") for name in job.experiments}
        differences: list[str] = []
        for name, definition in job.experiments.items():
            default = definition["reward"]["default"]
            differences += job.totals.differences(name, stats[name], default)
        if not differences or time.monotonic() >= deadline:
            return stats, differences
        time.sleep(0.2)
