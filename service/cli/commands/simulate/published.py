"""`manyarms simulate published`"""

from dataclasses import asdict

import click

from service.cli.arguments import integer_option, seed_option
from service.cli.output import json_option, print_json, print_table, progress_bar


@click.command()
@integer_option("--runs", 2000, least=100, most=10**5)
@seed_option
@json_option
def published(runs: int, seed: int, as_json: bool) -> None:
    """Reproduce published figures; fail if one differs beyond sampling error."""
    from policies.simulation.published import FIGURES, all_figures

    figures = []
    with progress_bar("Simulating") as show_share:
        for figure in all_figures(runs, seed):
            figures.append(figure)
            show_share(len(figures) / FIGURES)
    if as_json:
        print_json([asdict(figure) | {"agrees": figure.agrees} for figure in figures])
    else:
        rows = (
            (
                figure.setup,
                figure.policy,
                f"{figure.published:g}",
                f"{figure.ours:.2f} ± {figure.error:.2f}" if figure.error else f"{figure.ours:.3f}",
                "yes" if figure.agrees else "NO",
            )
            for figure in figures
        )
        print_table(["set-up", "policy", "published", "ours ± s.e.", "agrees"], rows, names=2)
    if differing := sum(not figure.agrees for figure in figures):
        raise click.ClickException(f"Figures that differ: {differing} of {len(figures)}.")
