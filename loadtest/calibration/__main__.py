"""Prints Markdown tables of coverage, widths and winners."""

from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import click

from loadtest.calibration import catalogue
from loadtest.calibration.cases import COVERAGE, POWER, TIES, Worlds
from loadtest.calibration.measures import Traces, coverage, first_winners, record, share_sure
from policies.core.registry import POLICIES

_LOOK_EVERY = 100


@click.group()
def main() -> None:
    """Check regret, lift and winners against simulated truth."""


def _options(rounds: int, *policies: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def add(command: Callable[..., None]) -> Callable[..., None]:
        some = click.IntRange(1)
        for option in (
            click.option("--policy", multiple=True, type=click.Choice(POLICIES), default=policies),
            click.option("--world", default="", help="Only worlds whose name has this text."),
            click.option("--runs", type=some, default=1000, show_default=True),
            click.option("--rounds", type=some, default=rounds, show_default=True),
            click.option("--seed", type=click.IntRange(0), default=0),
        ):
            command = option(command)
        return command

    return add


def _played(
    worlds: Worlds, policy: list[str], world: str, **size: int
) -> Iterator[tuple[str, str, Traces]]:
    for name, make in worlds.items():
        for each in policy if world in name else ():
            made, player = make(size["rounds"]), POLICIES[each]()
            # A world with context is many times slower, so it is played only when asked for.
            if not made.problem.has_context or (world and player.uses_context):
                yield name, each, record(made, player, **size)


def _row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def _heading(*cells: str) -> None:
    _row("world", "policy", *cells)
    _row(*["---"] * (2 + len(cells)))


def _figure(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 10 else f"{number:.2g}"


@main.command("coverage")
@_options(10_000, "auto", "thompson", "exp3")
def coverage_command(**options: Any) -> None:
    """Each cell: how often the interval covers; mean truth, mean estimate and median width."""
    _heading("regret", "lift against uniform", "lift against the first arm")
    for name, policy, traces in _played(COVERAGE, **options):
        cells = [
            f"{found.covered:.1%}; "
            + " / ".join(map(_figure, (found.truth, found.estimate, found.width)))
            for found in coverage(traces).values()
        ]
        _row(name, policy, *cells)


@main.command()
@_options(10_000, "uniform", "auto", "thompson", "exp3")
def ties(**options: Any) -> None:
    """How many runs ever name a winner where there is none, looking every 100 decisions."""
    _heading("runs with a false winner", "runs that end with an arm over 99% best")
    for name, policy, traces in _played(TIES, **options):
        false = len(first_winners(traces, _LOOK_EVERY)) / len(traces.arm)
        _row(name, policy, f"{false:.1%}", f"{share_sure(traces):.1%}")


@main.command()
@_options(50_000, "uniform")
def power(**options: Any) -> None:
    """How soon the better of two arms is named."""
    _heading("right", "wrong", "median decisions until named")
    for name, policy, traces in _played(POWER, **options):
        named, runs = first_winners(traces, _LOOK_EVERY), len(traces.arm)
        right = [after for arm, after in named if arm == 1]
        soon = f"{median(right):,.0f}" if right else ""
        wrong = len(named) - len(right)
        _row(name, policy, f"{len(right) / runs:.1%}", f"{wrong / runs:.1%}", soon)


@main.command("catalogue")
@click.option("--world", default="", help="Only worlds whose name has this text.")
@click.option("--runs", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0)
def catalogue_command(world: str, runs: int, seed: int) -> None:
    """A catalogue's lift. Each cell: coverage; mean truth, mean estimate and median width."""
    _row("traffic", "no holdout", "10% holdout", "the same, if decisions were independent")
    _row(*["---"] * 4)
    for name, case in catalogue.CASES.items():
        if world in name:
            cells = (
                catalogue.coverage(case, holdout, runs, seed, by_unit)
                for holdout, by_unit in ((0.0, True), (0.1, True), (0.1, False))
            )
            shown = "{0.covered:.1%}; {0.truth:+.0%} / {0.estimate:+.0%} / {0.width:.0%}"
            _row(name, *map(shown.format, cells))


if __name__ == "__main__":
    main()
