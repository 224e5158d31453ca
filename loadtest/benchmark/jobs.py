"""The time that each job takes at a usual size and at ten times it, and memory per experiment."""

import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median
from time import perf_counter

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.shapes import Shape
from loadtest.benchmark.system import MeasuredSystem, fill, fresh_system
from loadtest.printing import print_table, progress
from loadtest.servers import MANYARMS, RedisServer, Service, clean_environment

Timings = Iterator[tuple[str, float]]
"""Jobs, and the seconds that each took."""
Jobs = Callable[[MeasuredSystem, Shape, int], Timings]

_ARMS = 1000
_DECISIONS_EACH = 10


def time_get(system: MeasuredSystem, path: str) -> float:
    start = perf_counter()
    system.call("GET", path)
    return perf_counter() - start


def time_command(system: MeasuredSystem, *arguments: str) -> float:
    environment = clean_environment() | {
        "MANYARMS_URL": system.server.url,
        "MANYARMS_KEY": system.key,
        "MANYARMS_REDIS_URL": system.redis.url,
    }
    start = perf_counter()
    run = subprocess.run(
        [MANYARMS, *arguments],
        cwd=system.server.folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise BenchmarkError(f"manyarms {' '.join(arguments)}: {run.stderr}")
    return perf_counter() - start


def time_start_up(system: MeasuredSystem) -> float:
    start = perf_counter()
    with Service(system.redis.url):
        return perf_counter() - start


def _log_jobs(system: MeasuredSystem, shape: Shape, decisions: int) -> Timings:
    [name] = shape.experiment_names
    yield from _arm_jobs(system, shape, decisions)
    yield "`manyarms export`", time_command(system, "export", name, "--output", "log.jsonl")
    log = system.server.folder / "log.jsonl"
    with log.open() as lines:
        if (exported := sum(1 for _ in lines)) < decisions:
            raise BenchmarkError(f"the export has {exported} of {decisions} decisions")
    yield "`manyarms evaluate`", time_command(system, "evaluate", name)
    system.call("PUT", "/experiments/imported", shape.definition)
    yield "`manyarms import`", time_command(system, "import", "imported", log.name)
    system.call("DELETE", "/experiments/imported")
    log.unlink()
    yield "`manyarms backup`", time_command(system, "backup", "backup")
    with RedisServer() as empty:
        yield (
            "`manyarms restore`",
            time_command(system, "restore", "backup", "--redis-url", empty.url),
        )
    (system.server.folder / "backup").unlink()
    yield "start-up", time_start_up(system)


def _arm_jobs(system: MeasuredSystem, shape: Shape, decisions: int) -> Timings:
    [name] = shape.experiment_names
    yield "stats", time_get(system, f"/experiments/{name}/stats")
    yield "the console's page of one experiment", time_get(system, f"/console/experiments/{name}")


def _fleet_jobs(system: MeasuredSystem, shape: Shape, decisions: int) -> Timings:
    yield "a scrape of `/metrics`", time_get(system, "/metrics")
    yield "the console's list", time_get(system, "/console/experiments")
    yield "start-up", time_start_up(system)


def _medians(jobs: Jobs, shape: Shape, decisions: int, repeats: int) -> dict[str, float]:
    with fresh_system() as system:
        system.create(shape)
        fill(system, shape, decisions)
        runs = []
        for _ in range(repeats):
            fill(system, shape, shape.experiments)  # so that no result is left from the last run
            runs.append(dict(jobs(system, shape, decisions)))
            progress(", ".join(f"{job} {seconds:.3f} s" for job, seconds in runs[-1].items()))
    return {job: median(run[job] for run in runs) for job in runs[0]}


def _memory_rows(experiments: int) -> Iterator[list[str]]:
    for shape in (
        Shape("few", "10 arms", experiments=experiments),
        Shape("context", "10 arms, 16 features", features=16, experiments=experiments),
        Shape("many", f"{_ARMS:,} arms", arms=_ARMS, experiments=max(experiments // 10, 1)),
    ):
        with fresh_system() as system:
            # The first few pay for imports and buffers that the rest share.
            first = replace(shape, name="first", experiments=max(shape.experiments // 10, 1))
            sizes = []
            for each in (first, shape):
                system.create(each)
                fill(system, each, _DECISIONS_EACH * each.experiments)
                sizes.append((system.worker_bytes(), system.redis_bytes()))
        growth = [(b - a) / shape.experiments / 1024 for a, b in zip(*sizes, strict=True)]
        yield [shape.description, f"{shape.experiments:,}", *(f"{kib:,.1f}" for kib in growth)]


def print_jobs(decisions: int, experiments: int, repeats: int) -> None:
    def cases(scale: int) -> Iterator[tuple[Jobs, Shape, int]]:
        yield _log_jobs, Shape("log", ""), scale * decisions
        yield _arm_jobs, Shape("arms", "", arms=scale * _ARMS), decisions
        fleet = Shape("fleet", "", experiments=scale * experiments)
        yield _fleet_jobs, fleet, _DECISIONS_EACH * fleet.experiments

    rows = []
    sizes = f"{decisions:,} decisions", f"{_ARMS:,} arms", f"{experiments:,} experiments"
    for size, usual_case, large_case in zip(sizes, cases(1), cases(10), strict=True):
        usual, large = _medians(*usual_case, repeats), _medians(*large_case, repeats)
        rows += [
            [f"{job}, {size}", f"{took:.3f}", f"{large[job]:.3f}", f"{large[job] / took:.1f}"]
            for job, took in usual.items()
        ]
    print_table(["job, at its usual size", "seconds", "at ten times the size", "ratio"], rows)
    headings = ["an experiment of", "measured over", "worker KiB each", "Redis KiB each"]
    print_table(headings, _memory_rows(10 * experiments))
