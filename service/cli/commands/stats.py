import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from time import sleep
from typing import TYPE_CHECKING, Any

import click

from service.cli import exits
from service.cli.arguments import float_option, integer_option, json_option
from service.cli.output import console, plural, print_json, printable, table
from service.cli.remote import Remote, experiment_path, remote_options

if TYPE_CHECKING:
    from rich.console import RenderableType

Json = dict[str, Any]


@click.command()
@click.argument("experiment", required=False)
@click.option("--prefix", help="Total the experiments whose names start with this.")
@integer_option("--top", 20, help="How many arms to show.")
@click.option("--watch", is_flag=True, help="Refresh until interrupted; with --json, a line each.")
@float_option("--interval", 2, least=0.1, most=86400, help="Seconds between refreshes.")
@json_option
@remote_options
def command(
    experiment: str | None,
    prefix: str | None,
    top: int,
    watch: bool,
    interval: float,
    as_json: bool,
    remote: Remote,
) -> None:
    """Show what an experiment has learned, or with --prefix the total of several."""
    if (experiment is None) == (prefix is None):
        raise click.UsageError("Give an EXPERIMENT (see `manyarms list`) or --prefix, not both.")
    path = "/stats" if experiment is None else experiment_path(experiment, "stats")
    fetch = partial(remote.call, "GET", path, prefix=prefix)
    render = partial(_report, f"{prefix}*" if experiment is None else experiment, top)
    stats = fetch()
    if not watch:
        print_json(stats) if as_json else console().print(render(stats))
        return
    updates = _updates(stats, fetch, interval)
    with suppress(KeyboardInterrupt):
        if as_json or not sys.stdout.isatty():
            for stats, warning in updates:
                if warning:
                    click.echo(warning, err=True)
                elif as_json:
                    print_json(stats, indent=None)
                else:
                    console().print(render(stats, ""))
        else:
            from rich.live import Live

            with Live(console=console(), auto_refresh=False) as live:
                for stats, warning in updates:
                    live.update(render(stats, warning), refresh=True)


def _updates(
    stats: Json, fetch: Callable[[], Json], interval: float
) -> Iterator[tuple[Json, str | None]]:
    """The latest stats, with a warning while the service cannot be reached."""
    warning = None
    while True:
        yield stats, warning
        sleep(interval)
        try:
            stats, warning = fetch(), None
        except exits.UnreachableError as error:
            warning = f"Not up to date: {error.message}"


def _report(title: str, top: int, stats: Json, footer: str | None = None) -> "RenderableType":
    from rich.console import Group

    nouns = [noun for noun in ("item", "decision", "observation") if f"{noun}s" in stats]
    counts = ", ".join(plural(stats[f"{noun}s"], noun) for noun in nouns)
    parts: list[RenderableType] = [printable(f"{title}: {counts}, {stats['pending']:,.0f} pending")]
    if arms := stats.get("arms"):
        ranked = sorted(arms, key=lambda name: (-arms[name]["share"], -arms[name]["decisions"]))
        describe = _multipliers if "items" in stats else _compared_arms
        shown, legend = describe({name: arms[name] for name in ranked[:top]})
        parts.append(shown)
        if len(arms) > top:
            parts.append(f"and {plural(len(arms) - top, 'more arm')}; raise --top to see all")
        parts.append(legend)
    parts += map(printable, _conclusions(stats))
    return Group(*parts, *([] if footer is None else [footer]))


def _compared_arms(arms: Json) -> tuple["RenderableType", str]:
    """The table, and a line that explains it."""
    figure = "profit" if "margin" in next(iter(arms.values())) else "mean"
    headings = ["arm", "decisions", "observations", figure, "95% interval", "observed"]
    rows = [_arm_row(name, arm) for name, arm in arms.items()]
    legend = f"{figure}: on the same traffic for every arm; observed: on its own"
    return table([*headings, "share", "P(best)"], rows), legend


def _multipliers(arms: Json) -> tuple["RenderableType", str]:
    """The same for a catalogue. An arm's sales depend on the items it got, so none are shown."""
    rows = [
        [
            _arm_label(name, arm),
            f"{arm['multiplier']:g}",
            f"{arm['decisions']:,.0f}",
            _figure(arm["share"], ".1%"),
        ]
        for name, arm in sorted(arms.items(), key=lambda pair: pair[1]["multiplier"])
    ]
    legend = (
        "Each arm gets different items, so none is best. `manyarms items` has each item's price."
    )
    return table(["arm", "multiplier", "decisions", "share"], rows), legend


def _arm_label(name: str, arm: Json) -> str:
    return name if arm["status"] == "active" else f"{name} ({arm['status']})"


def _arm_row(name: str, arm: Json) -> list[str]:
    margin, comparable = arm.get("margin", 1), arm["comparable"]
    figures = ["-"] * 3
    if arm["mean"] is not None and comparable:
        ends = sorted(end * margin for end in arm["interval"])
        figures = [_figure(arm["mean"] * margin), _interval(ends)]
        figures.append(_figure(arm["observed_mean"] * margin))
    elif arm["mean"] is not None:
        figures = ["unknown", "-", _figure(arm["mean"] * margin)]
    return [
        _arm_label(name, arm),
        f"{arm['decisions']:,.0f}",
        f"{arm['observations']:,.0f}",
        *figures,
        _figure(arm["share"], ".1%"),
        _figure(arm["probability_best"], ".1%"),
    ]


def _conclusions(stats: Json) -> Iterator[str]:
    if regret := stats.get("regret"):
        figures = f"{_figure(regret['value'])} ({_interval(regret['interval'])})"
        yield f"Regret: {figures}, {regret['kind']}"
    if (lift := stats.get("lift")) and lift["decisions"]:
        figures = f"{_figure(lift['per_decision'])} a decision ({_interval(lift['interval'])})"
        against = lift.get("against", "each one's baseline")
        if earlier := lift.get("earlier_controls"):
            against += f" (before that {', '.join(earlier)})"
        yield f"Lift against {against}: {_figure(lift['relative'], '+.1%')}, {figures}"
        yield f"Gained in all: {_figure(lift['total'])} ({_interval(lift['total_interval'])})"
    if lost := [
        f"{count:,} {status}"
        for status in ("late", "stale", "refused")
        if (count := stats.get("feedback", {}).get(status))
    ]:
        yield f"Feedback that did not count: {', '.join(lost)}"
    if ignored := list(stats.get("ignored_context", ())):
        yield f"Context that is not declared: {', '.join(ignored[:10])}"
    if "winner" in stats and "items" not in stats:
        yield "No winner yet." if stats["winner"] is None else f"Winner: {stats['winner']}"


def _figure(value: float | None, form: str = "") -> str:
    if value is None:
        return "-"
    return format(value, form or (",.0f" if abs(value) >= 1000 else ".3g"))


def _interval(ends: list[float] | None) -> str:
    return " to ".join(map(_figure, ends)) if ends else "-"
