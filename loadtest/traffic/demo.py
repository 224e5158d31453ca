"""Light, endless traffic for `manyarms demo`. A fast start gives the console data to show."""

import asyncio
import threading
from contextlib import ExitStack
from itertools import count

import uvloop

from loadtest.traffic.driver import Driver, Load, Target
from loadtest.traffic.jobs.base import Job, JobOptions
from loadtest.traffic.jobs.carousel import Carousel
from loadtest.traffic.jobs.clicks import Clicks
from loadtest.traffic.jobs.pricing import Pricing, invented_shop
from loadtest.traffic.jobs.routing import Routing
from loadtest.traffic.run import temporary_experiments

_HEAD_START_SECONDS, _HEAD_START_SPEED = 8, 25
_DELAY_SECONDS = 0.25
_REQUESTS_PER_SECOND = 5


def keep_busy(target: Target, stop: threading.Event) -> None:
    """Sends traffic until `stop` is set. The experiments of an earlier demo are left alone."""
    names = [each["name"] for each in target.call("GET", "/experiments")["experiments"]]
    prefixes = (f"demo{number if number > 1 else ''}" for number in count(1))
    prefix = next(p for p in prefixes if not any(name.startswith(f"{p}-") for name in names))

    def options(name: str) -> JobOptions:
        return JobOptions(f"{prefix}-{name}", {"name": "auto"}, _DELAY_SECONDS, seed=0)

    rates: dict[Job, int] = {
        Clicks(options("home"), {"banner": [0.03, 0.04, 0.045, 0.06]}): 50,
        Carousel(options("carousel"), items=100, day=20_000): 10,
        Pricing(options("price"), invented_shop(200, seed=0)): 75,
        Routing(options("routing")): 10,
    }

    async def drive(job: Job, rate: int) -> None:
        driver, fast = Driver(job, target, stop), rate * _HEAD_START_SPEED
        await driver.run(Load(seconds=_HEAD_START_SECONDS, rate=fast, connections=1, batch=rate))
        await driver.run(Load(rate=rate, connections=1, batch=rate // _REQUESTS_PER_SECOND))

    async def drive_all() -> None:
        await asyncio.gather(*(drive(job, rate) for job, rate in rates.items()))

    with ExitStack() as stack:
        for job in rates:
            stack.enter_context(temporary_experiments(job, target.call, keep=True))
        uvloop.run(drive_all())
