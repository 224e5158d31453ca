"""The open-loop table: latency at shares of capacity, alone and beside heavy work."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection

import httpx
import numpy as np

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.open_loop import run_open_loop
from loadtest.benchmark.shapes import DEFAULT, Shape
from loadtest.benchmark.system import MeasuredSystem, fill, fresh_system
from loadtest.benchmark.wrk import run_wrk
from loadtest.printing import print_table, progress

_LOADS = (0.2, 0.5, 0.8)
_HEADINGS = ["beside", "load", "requests/s", "p50 ms", "p99 ms", "p99.9 ms", "refused", "jobs done"]


@dataclass(frozen=True)
class _Neighbour:
    """Work that another process repeats beside the traffic."""

    description: str
    shape: Shape
    decisions: int
    pause: float
    path: str | None = None
    """What it reads. Without one it chooses and gives feedback."""

    def work(self, http: httpx.Client) -> None:
        if self.path:
            with http.stream("GET", self.path) as reply:
                for _ in reply.raise_for_status().iter_raw():
                    pass
            return
        choice = http.post("/choose", json={"experiment": self.shape.experiment_names[0]})
        reward = {"decision_id": choice.raise_for_status().json()["decision_id"], "reward": 0}
        http.post("/feedback", json=reward).raise_for_status()

    def repeat(self, url: str, headers: dict[str, str], parent: Connection) -> None:
        """Says when it starts, and when told to stop, how many it had finished."""
        with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as http:
            parent.send(done := 0)
            while True:
                self.work(http)
                done += 1
                if parent.poll(self.pause):
                    return parent.send(done)


@contextmanager
def _beside(system: MeasuredSystem, neighbour: _Neighbour | None) -> Iterator[list[int]]:
    """Yields a list that afterwards holds the number of jobs done."""
    done: list[int] = []
    if neighbour is None:
        yield done
        return
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    arguments = (system.server.url, dict(system.http.headers), theirs)
    with ours, theirs:
        spawn.Process(target=neighbour.repeat, args=arguments, daemon=True).start()
        theirs.close()
        try:
            ours.recv()
            yield done
            ours.send(None)
            done.append(ours.recv())
        except (EOFError, BrokenPipeError):
            raise BenchmarkError(f"{neighbour.description} failed") from None


def print_latency(seconds: int, decisions: int, experiments: int) -> None:
    neighbours = [
        _Neighbour(
            f"a scrape of {experiments:,} experiments, 1 s apart",
            Shape("scraped", "", experiments=experiments),
            decisions=10 * experiments,
            pause=1,
            path="/metrics",
        ),
        _Neighbour(
            f"exports of {decisions:,} decisions, without pause",
            Shape("exported", ""),
            decisions,
            pause=0,
            path="/experiments/exported-1/decisions",
        ),
        _Neighbour("10,000 arms, 10 ms apart", Shape("wide", "", arms=10_000), 1000, pause=0.01),
    ]
    capacity, rows = 0.0, []
    for neighbour in (None, *neighbours):
        with fresh_system() as system:
            if neighbour:
                system.create(neighbour.shape)
                fill(system, neighbour.shape, neighbour.decisions)
            system.create(DEFAULT)
            run_wrk(system, DEFAULT, 1, seed=1)
            capacity = capacity or run_wrk(system, DEFAULT, seconds, seed=2).per_second
            for load in _LOADS:
                with _beside(system, neighbour) as done:
                    arrivals = run_open_loop(system, DEFAULT, load * capacity, seconds)
                milliseconds = 1000 * np.percentile(arrivals.latencies, [50, 99, 99.9])
                row = [
                    neighbour.description if neighbour else "nothing",
                    f"{load:.0%}",
                    f"{len(arrivals.latencies) / seconds:,.0f}",
                    *(f"{value:.2f}" for value in milliseconds),
                    f"{arrivals.refused:,}",
                    f"{done[0]:,}" if done else "",
                ]
                rows.append(row)
                progress(", ".join(row))
    print(f"Capacity under wrk: {capacity:,.0f} requests/s.\n")
    print_table(_HEADINGS, rows)
