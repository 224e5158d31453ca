from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean
from typing import Any

import click

from service.cli.arguments import integer_option, json_option, seed_option
from service.cli.output import plural, print_json, print_table, progress_bar


@click.command()
@click.argument("names", nargs=-1, metavar="[WORLD]...")
@click.option("--all", "every", is_flag=True, help="Every world. It takes some minutes.")
@click.option(
    "--alone", is_flag=True, help="Also run one auto for each product, where that can be."
)
@click.option("--products", type=click.IntRange(1, 10**5), help="Instead of the world's own.")
@click.option("--visits", type=click.IntRange(1000, 10**8), help="Instead of the world's own.")
@integer_option("--shops", 8, least=2, most=1000, help="Fresh shops of each world.")
@seed_option
@json_option
def catalogue(
    names: Sequence[str],
    every: bool,
    alone: bool,
    shops: int,
    seed: int,
    as_json: bool,
    **sizes: Any,
) -> None:
    """Price simulated shops, and compare the profit with that of list prices.

    The worlds are constant, linear and kinked, unless others are named.
    """
    from policies.simulation.catalogue.alone import can_price_alone, price_alone
    from policies.simulation.catalogue.markets import MARKETS
    from policies.simulation.catalogue.pricing import price_shop
    from policies.simulation.catalogue.scores import Score

    if unknown := [name for name in names if name not in MARKETS]:
        raise click.UsageError(f"there is no world {unknown[0]!r}; try {', '.join(MARKETS)}")
    scores: dict[str, dict[str, Any]] = {}
    for name in MARKETS if every else names or ("constant", "linear", "kinked"):
        market = replace(MARKETS[name], **{key: size for key, size in sizes.items() if size})
        earnings, baseline = [], []
        with progress_bar(name) as show_share:
            for shop in range(shops):
                earnings.append(price_shop(market, seed + shop))
                if alone and can_price_alone(market):
                    baseline.append(price_alone(market, seed + shop))
                show_share((shop + 1) / shops)
        scores[name] = {"about": market.about, **asdict(Score.of(earnings))}
        scores[name]["alone"] = fmean(baseline) if baseline else None
    if as_json:
        print_json(scores)
        return
    click.echo(f"Profit over that of list prices, as the mean of {plural(shops, 'shop')}\n")
    columns = _COLUMNS | ({"each alone": "{alone:+.1%}"} if alone else {})
    cells = [
        [name, *(_cell(form, score) for form in columns.values())] for name, score in scores.items()
    ]
    print_table(["world", *columns], cells)


_COLUMNS = {
    "best prices": "{best:+.1%}",
    "served": "{served:+.1%}",
    "share won": "{won:.0%} ± {won_error:.0%}",
    "worst shop": "{worst:+.1%}",
    "shipped": "{shipped:+.1%}",
    "share shipped": "{shipped_share:.0%}",
}


def _cell(form: str, score: dict[str, Any]) -> str:
    """Empty if a figure is unknown."""
    try:
        return form.format(**{name: value for name, value in score.items() if value is not None})
    except KeyError:
        return ""
