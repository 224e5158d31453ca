"""A catalogue at a usual size and at ten times it: speed, pauses, memory and jobs."""

from dataclasses import replace
from time import perf_counter

from loadtest.benchmark.jobs import time_command, time_get, time_start_up
from loadtest.benchmark.shapes import CATALOGUE, PLAIN
from loadtest.benchmark.system import fresh_system
from loadtest.benchmark.throughput import measure
from loadtest.benchmark.wrk import run_wrk
from loadtest.printing import print_table, progress
from loadtest.servers import RedisServer

_NOT_THE_LOG = (b":items", b":snapshot", b":journal", b":meta")


def print_catalogue(items: int, seconds: int) -> None:
    columns = [_figures(size, seconds) for size in (items, 10 * items)]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table(["", f"{items:,} items", f"{10 * items:,} items"], rows)


def _figures(items: int, seconds: int) -> dict[str, str]:
    shape, plain = replace(CATALOGUE, items=items), measure(PLAIN, seconds).per_second
    [name] = shape.experiment_names
    with fresh_system() as system:
        empty, started = system.worker_bytes(), perf_counter()
        system.create(shape)
        filling = perf_counter() - started
        run_wrk(system, shape, 1, seed=1)
        result, redis = run_wrk(system, shape, seconds, seed=2), system.redis.client
        keys = [key for key in redis.scan_iter("manyarms:{*") if key.endswith(_NOT_THE_LOG)]
        stored = sum(redis.memory_usage(key, samples=0) or 0 for key in keys)
        figures = {
            "requests/s": f"{result.per_second:,.0f}",
            "x plain": f"{result.per_second / plain:.1f}",
            "slowest answer, ms": f"{result.slowest_ms:.0f}",
            "new items/s, in batches of 1,000": f"{items / filling:,.0f}",
            "Redis bytes an item, without the log": f"{stored / items:.0f}",
            "worker bytes an item": f"{(system.worker_bytes() - empty) / items:,.0f}",
        }
        path = f"/experiments/{name}"
        jobs = {
            "stats": time_get(system, f"{path}/stats"),
            "the most visited items": time_get(system, f"{path}/items?order=decisions"),
            "a worker's first page by id": time_get(system, f"{path}/items"),
            "a later page": time_get(system, f"{path}/items?cursor=item-5"),
            "`manyarms items`": time_command(system, "items", name, "--output", "items.csv"),
            "`manyarms backup`": time_command(system, "backup", "backup"),
            "start-up": time_start_up(system),
        }
        with RedisServer() as other:
            restore = "restore", "backup", "--redis-url", other.url
            jobs["`manyarms restore`"] = time_command(system, *restore)
    figures |= {f"{job}, s": f"{took:.3f}" for job, took in jobs.items()}
    progress(", ".join(f"{name} {figure}" for name, figure in figures.items()))
    return figures
