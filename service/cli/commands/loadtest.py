import math
import re
import secrets
import signal
import threading
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import (
    NumberList,
    NumberRange,
    float_option,
    integer_option,
    json_option,
    seed_option,
)
from service.cli.exits import ConflictError, RefusedError
from service.cli.files import FILE, reading, remark, table_options
from service.cli.output import plural, print_json, print_table, printable, progress_bar
from service.cli.policy_specs import PolicySpec, PolicyType
from service.cli.remote import Remote, remote_options
from service.domain import limits
from service.files.tables.cells import Conventions

if TYPE_CHECKING:
    from loadtest.traffic.jobs.base import Job, JobOptions

_SECONDS = 10.0
_RATES = [0.02, 0.03, 0.04, 0.05]
_WORLD_OPTIONS = {
    "clicks": {"rates"},
    "headlines": {"file", "size"},
    "carousel": {"size", "day"},
    "pricing": {"file", "size", "holdout"},
    "routing": set(),
}
_FEWEST_ITEMS = 100
_MOST_SIZE, _MOST_IN_A_CATALOGUE = 5000, 1_000_000
_DIFFERENCES_SHOWN = 10


@click.command()
@click.argument("world", type=click.Choice(list(_WORLD_OPTIONS)), default="clicks")
@click.option("-p", "--policy", "spec", type=PolicyType(), default="auto", show_default=True)
@click.option(
    "-n", "--decisions", type=click.IntRange(1), help="How many calls for a decision or a slate."
)
@click.option(
    "--duration",
    type=NumberRange(0.01, 1e8),
    help=f"In seconds.  [default: {_SECONDS:g}, without --decisions]",
)
@click.option(
    "--rate", type=NumberRange(0.01, 1e8), help="Such calls a second.  [default: flat out]"
)
@click.option(
    "--batch",
    type=click.IntRange(1, limits.BATCH_ITEMS),
    default=1,
    help="Send them this many a request.",
)
@integer_option("--connections", 16, most=500)
@float_option("--delay", 0.5, least=0.001, most=3600, help="Mean seconds to an outcome.")
@click.option(
    "--rates", type=NumberList(), help="clicks: each arm's.  [default: 0.02,0.03,0.04,0.05]"
)
@click.option(
    "--file", type=FILE, help="headlines: the Upworthy archive's table. pricing: weekly sales."
)
@click.option(
    "--size",
    type=click.IntRange(1, _MOST_IN_A_CATALOGUE),
    help="How many headline tests (20), items in the carousel (2000) or products (300).",
)
@click.option("--day", type=click.IntRange(100), help="carousel: visits a day.  [default: 10000]")
@click.option(
    "--holdout", type=NumberRange(0, 0.5), help="pricing: the share held out.  [default: 0.1]"
)
@click.option("--name", help="What the experiments' names start with.  [default: a new one]")
@click.option("--keep", is_flag=True, help="Leave the experiments in the service afterwards.")
@seed_option
@remote_options
@json_option
@table_options
def command(
    world: str, spec: PolicySpec, remote: Remote, keep: bool, as_json: bool, **given: Any
) -> None:
    """Drive a running service from a simulated world, and check its totals.

    It makes experiments of its own, so it needs an admin key if the service has keys. Ctrl-C ends
    the run early, with a report. It exits with 1 if the service's totals differ from its own.
    """
    import uvloop

    from loadtest.traffic.driver import Driver, Load, Target
    from loadtest.traffic.jobs.base import JobOptions
    from loadtest.traffic.recorded import policy_json
    from loadtest.traffic.run import NameTaken, report_of, temporary_experiments

    name = given["name"] or f"loadtest-{secrets.token_hex(4)}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise click.BadParameter("use up to 100 letters, digits, . _ and -", param_hint="--name")
    built = spec.build()
    if built.needs_full_feedback:
        raise click.UsageError(f"{built.name} needs full feedback; try `manyarms simulate live`.")
    job = _job(world, JobOptions(name, policy_json(built), given["delay"], given["seed"]), **given)
    load = Load(
        given["decisions"] or math.inf,
        given["duration"] or (math.inf if given["decisions"] else _SECONDS),
        given["rate"] or math.inf,
        given["connections"],
        given["batch"],
    )
    driver = Driver(job, Target(remote.url, remote.headers, remote.call), _stop_on_signals())
    try:
        with temporary_experiments(job, remote.call, keep):
            with progress_bar("Sending") as show_share:
                uvloop.run(driver.run(load, show_share))
            report = {"world": world, "kept": keep, **report_of(driver, remote.call)}
            (print_json if as_json else _print)(report)
    except NameTaken as taken:
        raise ConflictError(
            f"{printable(taken)} exists and starts with {name}-. Give another --name, or none."
        ) from None
    if report["differences"]:
        raise RefusedError("The service's totals differ from the generator's.")


def _stop_on_signals() -> threading.Event:
    """The first Ctrl-C or SIGTERM sets the event. A second interrupts."""
    stop, numbers = threading.Event(), (signal.SIGINT, signal.SIGTERM)

    def first(*_: object) -> None:
        stop.set()
        for number in numbers:
            signal.signal(number, signal.default_int_handler)

    for number in numbers:
        signal.signal(number, first)
    return stop


def _job(world: str, job_options: "JobOptions", conventions: Conventions, **given: Any) -> "Job":
    from loadtest.traffic.jobs.carousel import Carousel
    from loadtest.traffic.jobs.clicks import Clicks
    from loadtest.traffic.jobs.routing import Routing
    from service.files.worlds import HEADLINE_COLUMNS, headline_rates

    for option in sorted(set().union(*_WORLD_OPTIONS.values()) - _WORLD_OPTIONS[world]):
        if given[option] is not None:
            raise click.UsageError(f"--{option} has no meaning for {world}.")
    size = given["size"]
    is_catalogue = world == "pricing" and job_options.policy["name"] in ("auto", "uniform")
    if size and size > _MOST_SIZE and not is_catalogue:
        cause = f"at most {_MOST_SIZE}, except for pricing under auto or uniform"
        raise click.BadParameter(cause, param_hint="--size")
    match world:
        case "clicks":
            if not all(0 <= rate <= 1 for rate in given["rates"] or ()):
                raise click.BadParameter("each is from 0 to 1", param_hint="--rates")
            return Clicks(job_options, {"banner": given["rates"] or _RATES})
        case "headlines":
            if given["file"] is None:
                raise click.UsageError("headlines needs --file: see docs/operations/capacity.md.")
            with reading(given["file"], HEADLINE_COLUMNS, conventions) as rows:
                tests = headline_rates(rows)[: size or 20]
            return Clicks(job_options, {f"test-{n:03}": rates for n, rates in enumerate(tests, 1)})
        case "carousel":
            if size and size < _FEWEST_ITEMS:
                raise click.BadParameter(f"at least {_FEWEST_ITEMS} items", param_hint="--size")
            return Carousel(job_options, size or 2000, given["day"] or 10_000)
        case "pricing":
            return _pricing(job_options, is_catalogue, conventions, **given)
    return Routing(job_options)


def _pricing(
    job_options: "JobOptions", is_catalogue: bool, conventions: Conventions, **given: Any
) -> "Job":
    from loadtest.traffic.jobs.price_list import PriceList
    from loadtest.traffic.jobs.pricing import HOLDOUT, Pricing, invented_shop
    from loadtest.traffic.jobs.single_products import SingleProducts
    from service.files.weekly_sales import SALES_COLUMNS, read_shop

    if given["file"] is None:
        prices = invented_shop(given["size"] or 300, job_options.seed)
    else:
        most = given["size"] or (_MOST_IN_A_CATALOGUE if is_catalogue else _MOST_SIZE)
        with reading(given["file"], SALES_COLUMNS, conventions) as rows:
            prices = PriceList(*read_shop(rows, most))
    holdout = HOLDOUT if given["holdout"] is None else given["holdout"]
    if is_catalogue:
        return Pricing(job_options, prices, holdout)
    remark(f"{job_options.policy['name']} cannot price a catalogue, so each product learns alone")
    return SingleProducts(job_options, prices, holdout)


def _print(report: dict[str, Any]) -> None:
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
