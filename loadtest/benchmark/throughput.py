"""The closed-loop table: each shape of traffic, as fast as it is answered."""

import shlex
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from statistics import median

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.shapes import PLAIN, Shape
from loadtest.benchmark.system import MeasuredSystem, fresh_system
from loadtest.benchmark.wrk import WrkResult, run_wrk
from loadtest.printing import print_table, progress

_WARM_UP_SECONDS = 1
_HEADINGS = [
    *("shape", "requests/s", "spread", "x plain", "p50 ms", "p99 ms", "worker µs/request"),
    *("Redis µs/decision", "Redis bytes/decision", "worker MiB"),
]


@dataclass(frozen=True)
class Figures:
    """One run's speed and costs: a row of the table."""

    per_second: float
    p50_ms: float
    p99_ms: float
    worker_us: float
    redis_us: float
    redis_bytes: float
    worker_mib: float


def measure(shape: Shape, seconds: int, attach: str | None = None) -> Figures:
    with fresh_system(shape.baseline) as system, ExitStack() as attached:
        system.create(shape)
        warm_up = run_wrk(system, shape, _WARM_UP_SECONDS, seed=1)
        if attach:
            command = shlex.split(attach.replace("{pid}", str(system.worker.pid)))
            attached.enter_context(subprocess.Popen(command))
        worker, redis = system.worker_seconds(), system.redis_seconds()
        stored = system.redis_bytes()
        result = run_wrk(system, shape, seconds, seed=2)
        if not result.applied:
            raise BenchmarkError(f"no reward was applied in {seconds} s")
        decisions = result.chosen * max(shape.slate, 1)
        figures = Figures(
            result.per_second,
            result.p50_ms,
            result.p99_ms,
            worker_us=(system.worker_seconds() - worker) * 1e6 / (result.chosen + result.applied),
            redis_us=(system.redis_seconds() - redis) * 1e6 / decisions,
            redis_bytes=(system.redis_bytes() - stored) / decisions,
            worker_mib=system.worker_bytes() / 2**20,
        )
        if shape.baseline != "empty":
            check_stats(system, shape, [warm_up, result])
        return figures


def check_stats(system: MeasuredSystem, shape: Shape, results: Sequence[WrkResult]) -> None:
    """The server must have counted what wrk saw, give or take what was in flight as it stopped."""
    stats = system.stats(shape)
    in_flight = len(results) * shape.connections * max(shape.batch, 1)
    slots = max(shape.slate, 1)
    chosen = sum(result.chosen for result in results)
    applied = sum(result.applied for result in results)
    rewards = sum(result.rewards for result in results)
    bounds = {
        "decisions": (chosen * slots + shape.items, (chosen + in_flight) * slots + shape.items),
        "observations": (applied, chosen),
        "reward_sum": (rewards - (chosen - applied), rewards),
    }
    if shape.full_feedback:  # one decision is then an observation of every arm
        bounds = {"decisions": bounds["decisions"], "observations": (applied, chosen * shape.arms)}
    for name, (least, most) in bounds.items():
        counted = sum(arm[name] for each in stats for arm in each["arms"].values())
        if not least <= round(counted) <= most:
            raise BenchmarkError(f"the stats have {name} {counted}, not {least} to {most}")


def print_throughput(shapes: list[Shape], seconds: int, repeats: int, attach: str | None) -> None:
    """Rounds go through every shape in turn, so that a machine's drift reaches all alike."""
    runs: dict[str, list[Figures]] = defaultdict(list)
    failures = {}
    for repeat in range(1, repeats + 1):
        for shape in shapes:
            try:
                figures = measure(shape, seconds, None if shape.baseline else attach)
            except BenchmarkError as error:
                failures[shape.name] = f"{shape.name}: {error}"
                progress(failures[shape.name])
            else:
                runs[shape.name].append(figures)
                progress(f"{repeat}/{repeats} {shape.name}: {figures.per_second:,.0f} requests/s")
    plain = median(run.per_second for run in runs[PLAIN.name]) if runs[PLAIN.name] else None
    rows = [_row(shape, runs[shape.name], plain) for shape in shapes if shape.name not in failures]
    print_table(_HEADINGS, rows)
    if failures:
        raise BenchmarkError("\n".join(failures.values()))


def _row(shape: Shape, runs: list[Figures], plain: float | None) -> list[str]:
    middle = Figures(*map(median, zip(*map(astuple, runs), strict=True)))
    speeds = [run.per_second for run in runs]
    uses_redis = shape.baseline in (None, PLAIN.baseline)
    comparable = shape.connections == PLAIN.connections
    return [
        shape.description,
        f"{middle.per_second:,.0f}",
        f"{(max(speeds) - min(speeds)) / middle.per_second:.0%}" if len(runs) > 1 else "",
        f"{middle.per_second / plain:.1f}" if plain and comparable else "",
        f"{middle.p50_ms:.2f}",
        f"{middle.p99_ms:.2f}",
        f"{middle.worker_us:.1f}",
        f"{middle.redis_us:.1f}" if uses_redis else "",
        f"{middle.redis_bytes:.0f}" if uses_redis else "",
        f"{middle.worker_mib:.0f}",
    ]
