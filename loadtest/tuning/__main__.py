"""The commands `fit`, `ablate` and `catalogue`. They print their results, and change no file."""

from itertools import islice

import click
import numpy as np

from loadtest.tuning.ablation import STEPS, turned_off
from loadtest.tuning.catalogue import catalogue
from loadtest.tuning.paired import change, play
from loadtest.tuning.search import Values, current_values, search, using
from policies.simulation.comparison import Setup
from policies.simulation.suite.trials import FURTHER, MAIN, Trial, headline_trial
from service.files.tables.table import open_table
from service.files.worlds import HEADLINE_COLUMNS, headline_rates

_WORLDS = {name: trial for name, trial in (MAIN | FURTHER).items() if name != "delayed"}
"""`delayed` is left out because it is played one run at a time, which is 25 times slower."""
_POSITIVE = click.IntRange(1)


@click.group(commands=[catalogue], context_settings={"show_default": True})
def main() -> None:
    """Fit the constants of auto, or measure what a step of it or a constant of pricing is worth."""


@main.command()
@click.option("--generations", type=_POSITIVE, default=20)
@click.option("--pairs", type=_POSITIVE, default=8, help="Of candidates, in each generation.")
@click.option("--rounds", type=_POSITIVE, default=60_000)
@click.option("--runs", type=_POSITIVE, default=32, help="For each candidate and world.")
@click.option("--held-out-runs", type=_POSITIVE, default=200)
@click.option("--learn-every", type=_POSITIVE, default=500)
@click.option("--seed", type=click.IntRange(0, 2**31), default=1)
def fit(generations: int, pairs: int, held_out_runs: int, seed: int, **size: int) -> None:
    """Search from today's constants, then score the result on a seed that the search never saw."""

    def setup(runs: int, seed: int) -> Setup:
        return Setup(size["rounds"], runs, seed, size["learn_every"])

    def loss(values: Values, seed: int) -> float:
        with using(values):
            regrets = play(_WORLDS, setup(size["runs"], seed))
        return float(np.mean([np.log(each.mean() + 1e-9) for each in regrets.values()]))

    start = current_values()
    *_, found = islice(search(start, loss, pairs, np.random.default_rng(seed)), generations)
    for name, value in found.items():
        click.echo(f"{name} = {value:.4g}  # was {start[name]:g}")
    before = play(_WORLDS, setup(held_out_runs, seed))
    with using(found):
        after = play(_WORLDS, setup(held_out_runs, seed))
    click.echo(f"Regret on the held-out seed: {change(before, after, _WORLDS)}")


@main.command()
@click.argument("steps", nargs=-1, type=click.Choice(list(STEPS)), metavar="[STEP]...")
@click.option("--together", is_flag=True, help="Turn the steps off all at once.")
@click.option("--upworthy", type=click.Path(exists=True, dir_okay=False))
@click.option("--rounds", type=_POSITIVE, default=100_000)
@click.option("--runs", type=_POSITIVE, default=32)
@click.option("--learn-every", type=_POSITIVE, default=250)
@click.option("--seed", type=click.IntRange(0), default=1)
def ablate(steps: tuple[str, ...], together: bool, upworthy: str | None, **size: int) -> None:
    """Turn off each step in turn, or only those named, and print how regret changes."""
    setup = Setup(size["rounds"], size["runs"], size["seed"], size["learn_every"])
    worlds = _WORLDS | ({"upworthy": _headlines(upworthy)} if upworthy else {})
    suite = [name for name in worlds if name not in FURTHER]
    before, steps = play(worlds, setup), steps or tuple(STEPS)
    click.echo("| without | suite | further worlds | most harmed |\n|---|--:|--:|---|")
    for names in [steps] if together else [(name,) for name in steps]:
        affected = {
            name: trial
            for name, trial in worlds.items()
            if any(STEPS[step].affects(trial.world) for step in names)
        }
        with turned_off(names):
            after = play(affected, setup)
        each = {name: change(before, after, [name]) for name in after}
        worst = max(each, key=lambda name: each[name].mean - 2 * each[name].error)
        changes = " | ".join(str(change(before, after, group)) for group in (suite, FURTHER))
        click.echo(f"| {', '.join(names)} | {changes} | `{worst}` {each[worst]} |")


def _headlines(path: str) -> Trial:
    with open_table(path, HEADLINE_COLUMNS) as table:
        return headline_trial(headline_rates(table))


if __name__ == "__main__":
    main()
