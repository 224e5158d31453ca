"""What each constant of the catalogue's model is worth."""

from dataclasses import replace
from unittest.mock import patch

import click
import numpy as np

from policies.core.problem import Floats
from policies.items.demand.constants import Tuned
from policies.simulation.catalogue.markets import MAIN, MARKETS
from policies.simulation.catalogue.pricing import price_shop
from policies.simulation.simulator import mean_and_error

_NAMES = [name for name in vars(Tuned) if not name.startswith("_")]


@click.command()
@click.argument("constants", nargs=-1, type=click.Choice(_NAMES), metavar="[CONSTANT]...")
@click.option(
    "--factor", "factors", type=click.FloatRange(0, min_open=True), multiple=True, default=(0.5, 2)
)
@click.option(
    "--world", "worlds", type=click.Choice(list(MARKETS)), multiple=True, default=list(MAIN)
)
@click.option("--shops", type=click.IntRange(2), default=24)
@click.option("--products", type=click.IntRange(1), help="Instead of each world's own.")
@click.option("--seed", type=click.IntRange(0), default=100)
def catalogue(
    constants: tuple[str, ...],
    factors: tuple[float, ...],
    worlds: tuple[str, ...],
    shops: int,
    products: int | None,
    seed: int,
) -> None:
    """Multiply each constant of catalogue pricing in turn, and print how profit changes."""

    def served(world: str) -> Floats:
        market = replace(MARKETS[world], products=products or MARKETS[world].products)
        return np.array([100 * price_shop(market, seed + shop).served for shop in range(shops)])

    before = {world: served(world) for world in worlds}
    click.echo(f"| points of list profit | {' | '.join(worlds)} |\n|---|{'--:|' * len(worlds)}")
    for name in constants or _NAMES:
        for factor in factors:
            with patch.object(Tuned, name, value := getattr(Tuned, name) * factor):
                changes = [mean_and_error(served(world) - before[world]) for world in worlds]
            cells = " | ".join(f"{mean:+.2f} ± {error:.2f}" for mean, error in changes)
            click.echo(f"| `{name}` = {value:.3g} | {cells} |")
