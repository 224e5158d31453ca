"""The benchmark's command line."""

from importlib.util import find_spec

import click

from loadtest.benchmark import BenchmarkError
from loadtest.benchmark.catalogue import print_catalogue
from loadtest.benchmark.jobs import print_jobs
from loadtest.benchmark.latency import print_latency
from loadtest.benchmark.shapes import SHAPES
from loadtest.benchmark.throughput import print_throughput
from loadtest.printing import machine
from loadtest.programs import MissingProgram

_TABLES = ("throughput", "latency", "jobs", "catalogue")
_PEERS = {"river": "river", "vw": "vowpalwabbit"}
_COUNT = click.IntRange(min=1)


def _row_names(_: click.Context, __: click.Parameter, text: str | None) -> list[str]:
    names = text.split(",") if text else []
    if unknown := [name for name in names if name not in SHAPES]:
        raise click.BadParameter(f"there is no row {unknown[0]!r}; there are {', '.join(SHAPES)}")
    return names


@click.command(context_settings={"show_default": True})
@click.argument("tables", nargs=-1, type=click.Choice(_TABLES))
@click.option("--only", callback=_row_names, help=f"Rows, with commas: {', '.join(SHAPES)}.")
@click.option("--duration", type=_COUNT, default=5, help="Seconds of load in each run.")
@click.option("--repeats", type=_COUNT, default=3, help="Runs of each row or job, for a median.")
@click.option("--decisions", type=_COUNT, default=100_000, help="The usual size of a log.")
@click.option("--experiments", type=_COUNT, default=100, help="The usual number of experiments.")
@click.option("--items", type=_COUNT, default=100_000, help="The usual size of a catalogue.")
@click.option(
    "--attach",
    metavar="COMMAND",
    help="Run this beside each throughput run of manyarms; {pid} is the worker. For a profiler.",
)
def main(
    tables: tuple[str, ...],
    only: list[str],
    duration: int,
    repeats: int,
    decisions: int,
    experiments: int,
    items: int,
    attach: str | None,
) -> None:
    """Measure manyarms and its baselines on this machine, and print Markdown tables."""
    tables = tables or (("throughput",) if only else _TABLES)
    shapes = [SHAPES[name] for name in only or SHAPES]
    try:
        click.echo(machine())
        if "throughput" in tables:
            for shape in shapes:
                if shape.name in _PEERS and not find_spec(_PEERS[shape.name]):
                    raise BenchmarkError(f"the row {shape.name} needs `pip install '.[bench]'`")
            print_throughput(shapes, duration, repeats, attach)
        if "latency" in tables:
            print_latency(duration, decisions, 10 * experiments)
        if "jobs" in tables:
            print_jobs(decisions, experiments, repeats)
        if "catalogue" in tables:
            print_catalogue(items, duration)
    except (BenchmarkError, MissingProgram) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
