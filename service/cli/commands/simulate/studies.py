"""The fixed sets of simulations from which the manual's figures come."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import integer_option, json_option, seed_option
from service.cli.commands.simulate.compare import bandit_policy_for, plot_option, policies_option
from service.cli.exits import RefusedError
from service.cli.files import FILE, reading, table_options
from service.cli.output import print_json, print_table, progress_bar
from service.cli.policy_specs import PolicySpec
from service.files.tables.cells import Conventions

if TYPE_CHECKING:
    from policies.core.base import Policy
    from policies.simulation.players import NewPlayer
    from policies.simulation.suite.scores import Scores

_SILENCE_WINDOW = 0.3
_SILENCE_DELAYS = (0.003, 0.06)
"""The window and the mean delays, as shares of a run."""
_SILENCE_LEARN_EVERY = 250


@click.command()
@policies_option("thompson", "auto")
@click.option("--peers", is_flag=True, help="Also run other libraries. Needs the bench extra.")
@click.option("-w", "--world", "names", multiple=True, help="Only this world. Repeat it for more.")
@click.option("--further", is_flag=True, help="The worlds that go against auto's assumptions.")
@click.option("--fresh", is_flag=True, help="The worlds that auto was never tuned on.")
@click.option("--upworthy", type=FILE, help="Add real headline tests from this table.")
@integer_option("--rounds", 100_000, most=10**8)
@integer_option("--runs", 100, least=2, most=5000, help="The slowest worlds stop at 300 or 600.")
@integer_option("--learn-every", 250, most=1000)
@plot_option
@seed_option
@json_option
@table_options
def suite(
    specs: Sequence[PolicySpec],
    peers: bool,
    names: Sequence[str],
    further: bool,
    fresh: bool,
    upworthy: str | None,
    plot: Path | None,
    as_json: bool,
    conventions: Conventions,
    **sizes: Any,
) -> None:
    """Many kinds of world. Regret is given as a multiple of the first policy's."""
    from policies.simulation.comparison import Setup
    from policies.simulation.suite.fresh import FRESH
    from policies.simulation.suite.scores import play_suite
    from policies.simulation.suite.trials import FURTHER, MAIN, headline_trial
    from service.files.worlds import HEADLINE_COLUMNS, headline_rates

    extra = {}
    if upworthy:
        with reading(upworthy, HEADLINE_COLUMNS, conventions) as rows:
            extra["upworthy"] = headline_trial(headline_rates(rows))
    known = MAIN | FURTHER | FRESH | extra
    if unknown := set(names) - set(known):
        raise click.UsageError(f"there is no world {min(unknown)!r}; try {', '.join(known)}")
    asked = (FURTHER if further else {}) | (FRESH if fresh else {})
    trials = {name: known[name] for name in names or (asked or MAIN) | extra}

    worlds = [trial.world for trial in trials.values()]
    players: dict[str, Policy | NewPlayer] = {
        spec.label: bandit_policy_for(spec, worlds, "the suite gives none") for spec in specs
    }
    if peers:
        players |= _peers()
    with progress_bar("Simulating") as show_share:
        scores = play_suite(trials, players, Setup(**sizes), show_share)
    if as_json:
        regrets = {label: {w: asdict(r) for w, r in own.items()} for label, own in scores.items()}
        print_json(sizes | {"regret": regrets})
    else:
        _print_suite(scores)
    if plot:
        from service.cli.commands.simulate.plots import plot_suite

        plot_suite(scores, specs[0].label, plot)


def _peers() -> dict[str, "NewPlayer"]:
    try:
        from policies.simulation.suite.peers import PEERS
    except ModuleNotFoundError as error:
        raise RefusedError(f"--peers needs {error.name}: pip install '.[bench]'") from None
    return PEERS


def _print_suite(scores: "Scores") -> None:
    from policies.simulation.suite.scores import ratios

    (first, baseline), *others = scores.items()
    columns = {
        "world": [*baseline, "overall"],
        first: [*(f"{r.mean:,.1f} ± {r.error:,.1f}" for r in baseline.values()), ""],
    }
    for label, own in others:
        columns[label] = [f"{mean:.2f} ({p95:.2f})" for mean, p95 in ratios(own, baseline).values()]
    click.echo(f"The mean pseudo-regret of {first} ± its standard error. For the others, their")
    click.echo("mean (and 95th percentile) as a multiple of its. Overall is the geometric mean.\n")
    print_table(list(columns), zip(*columns.values(), strict=True))


@click.command()
@policies_option("thompson")
@integer_option("--rounds", 100_000, least=1000, most=10**6)
@integer_option("--runs", 16, least=2, most=1000)
@seed_option
@json_option
def silence(specs: Sequence[PolicySpec], rounds: int, runs: int, seed: int, as_json: bool) -> None:
    """Late feedback: weighing silence by its age, against waiting for the window to close."""
    from policies.simulation.comparison import Setup
    from policies.simulation.delayed import FeedbackTiming
    from policies.simulation.suite.scores import play
    from policies.simulation.suite.trials import MAIN

    trial, setup = MAIN["clicks"], Setup(rounds, runs, seed, _SILENCE_LEARN_EVERY)
    policies = [
        (spec.label, bandit_policy_for(spec, [trial.world], "the suite gives none"))
        for spec in specs
    ]
    cases = list(product(policies, (True, False), _SILENCE_DELAYS))
    results = []
    with progress_bar("Simulating") as show_share:
        for (label, policy), clicks_only, delay in cases:
            reporting = FeedbackTiming(delay * rounds, round(_SILENCE_WINDOW * rounds), clicks_only)
            waiting = play(trial, reporting.waiting_for_the_window(policy), setup)
            weighing = play(trial, reporting.weighing_unanswered(policy), setup)
            results.append((label, reporting, waiting, weighing))
            show_share(len(results) / len(cases))
    if as_json:
        print_json(
            [
                {"policy": label, **asdict(how), "waiting": asdict(old), "weighing": asdict(new)}
                for label, how, old, new in results
            ]
        )
        return
    rows = (
        (
            label,
            "clicks only" if how.clicks_only else "always",
            f"{how.mean_delay:,.0f}",
            *(f"{regret.mean:,.0f} ± {regret.error:,.0f}" for regret in regrets),
        )
        for label, how, *regrets in results
    )
    headings = ["policy", "reports", "mean delay", "waiting for the window", "weighing silence"]
    print_table(headings, rows, names=2)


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
