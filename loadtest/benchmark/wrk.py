"""Runs wrk, and refuses a result in which any answer was a fallback or an error."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.shapes import Shape
from loadtest.benchmark.system import MeasuredSystem
from loadtest.programs import find_program


@dataclass(frozen=True)
class WrkResult:
    """What wrk counted in one run."""

    chosen: int
    """Choices answered. An item of a batch is one, and so is a whole slate."""
    applied: int
    rewards: int
    """The sum of the rewards drawn for those choices."""
    seconds: float
    p50_ms: float
    p99_ms: float
    slowest_ms: float

    @property
    def per_second(self) -> float:
        return (self.chosen + self.applied) / self.seconds


def run_wrk(system: MeasuredSystem, shape: Shape, seconds: int, seed: int) -> WrkResult:
    """Runs on one server need different seeds, or their sticky units would repeat."""
    counts = ("experiments", "priced", "items", "features", "slate", "batch", "full_feedback")
    options = {
        "name": shape.name,
        "seed": seed,
        "rates": ",".join(f"{arm}:{rate:.6f}" for arm, rate in shape.rates.items()),
        **{name: int(getattr(shape, name)) for name in counts},
    }
    command = [
        *(find_program("wrk"), "--threads=1", f"--connections={shape.connections}"),
        *(f"--duration={seconds}s", "--timeout=30s"),
        f"--header=Authorization: Bearer {system.key}",
        *(f"--script={Path(__file__).with_name('traffic.lua')}", system.server.url, "--"),
        *(f"{name}={value}" for name, value in options.items()),
    ]
    finished = subprocess.run(command, capture_output=True, text=True)
    _, found, result = finished.stdout.partition("\nresult ")
    if not found:
        raise BenchmarkError(f"wrk failed: {finished.stdout}{finished.stderr}")
    *numbers, example = result.split(" ", 8)
    chosen, applied, rewards, wrong, duration_us, *latencies_us = map(int, numbers)
    if wrong:
        raise BenchmarkError(f"{wrong} failed or unreal answers. {example.strip()}")
    return WrkResult(
        chosen, applied, rewards, duration_us / 1e6, *(us / 1e3 for us in latencies_us)
    )
