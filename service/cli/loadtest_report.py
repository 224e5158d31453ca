"""Prints a load test's report."""

from typing import Any

import click

from service.cli.output import plural, print_table, printable

_DIFFERENCES_SHOWN = 10


def show_report(report: dict[str, Any]) -> None:
    click.echo(
        f"{report['world']} under {report['policy']}: {plural(report['decisions'], 'decision')} "
        f"in {report['seconds']:.1f} s. "
        f"True regret: {_text(report['true_regret'])} {report['unit']}.\n"
    )
    print_table(
        ["route", "requests", "items", "items/s", "p50 ms", "p90 ms", "p99 ms", "max ms"],
        [_route(name, **report[name]) for name in ("choose", "feedback")],
    )
    click.echo(f"\nfallbacks: {report['fallbacks']:,}")
    for name in ("errors", "receipts"):
        counts = ", ".join(f"{count:,} {kind}" for kind, count in report[name].items())
        click.echo(f"{name}: {printable(counts) or 'none'}")
    click.echo()
    figures = {"regret": report["regret"], "lift per decision": report["lift"]}
    print_table(
        [report["unit"], "true", "service's estimate", "its 95% interval"],
        [[name, *map(_text, figure.values())] for name, figure in figures.items()],
    )
    periods = report["periods"]
    click.echo()
    print_table(
        ["part of the run", *map(str, range(1, len(periods) + 1))],
        [
            ["regret per decision", *(f"{p['regret_per_decision']:.2g}" for p in periods)],
            ["to the best arm", *(f"{p['share_to_best']:.0%}" for p in periods)],
        ],
    )
    click.echo()
    for name, value in report["findings"].items():
        click.echo(f"{name.replace('_', ' ')}: {_text(value)}")
    for difference in report["differences"][:_DIFFERENCES_SHOWN]:
        click.echo(f"DIFFERENCE: {printable(difference)}")
    if not report["differences"]:
        click.echo("The service's totals equal the generator's, arm by arm.")
    if report["kept"]:
        click.echo(f"To see more: manyarms stats --prefix {report['name']}-")


def _route(
    name: str, requests: int, items: int, items_per_second: float, latency_ms: dict[str, Any]
) -> list[str]:
    return [name, *map(_text, (requests, items, items_per_second, *latency_ms.values()))]


def _text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
