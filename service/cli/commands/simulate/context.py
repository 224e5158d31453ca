from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import integer_option, json_option, seed_option
from service.cli.commands.simulate.compare import bandit_policy_for, policies_option
from service.cli.files import FILE, reading, table_options
from service.cli.output import plural, print_json, print_table, printable, progress_bar
from service.cli.policy_specs import PolicySpec
from service.files.tables.cells import Conventions

if TYPE_CHECKING:
    from policies.simulation.comparison import Setup
    from policies.simulation.players import NewPlayer
    from policies.simulation.worlds.base import World


@click.group()
def context() -> None:
    """Policies that learn from context, on your labelled table or in built-in worlds."""


def _shared_options(function: Callable[..., None]) -> Callable[..., None]:
    runs = integer_option("--runs", 5, least=2, most=10**4)
    return policies_option("auto", "linucb", "lints")(runs(seed_option(json_option(function))))


@context.command("table")
@click.argument("file", type=FILE)
@click.option("--label", default="label", show_default=True, help="The column of right answers.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Not a feature. Repeatable.")
@click.option(
    "--text", multiple=True, metavar="COLUMN", help="Any text, even if digits. Repeatable."
)
@integer_option("--rows", 8000, help="At most, in a run.")
@integer_option("--learn-every", 20, most=10**4)
@_shared_options
@table_options
def labelled(
    file: str,
    label: str,
    ignore: Sequence[str],
    text: Sequence[str],
    rows: int,
    specs: Sequence[PolicySpec],
    as_json: bool,
    conventions: Conventions,
    **sizes: Any,
) -> None:
    """Count mistakes on a labelled table, shuffled anew for each run.

    Each label is an arm, the other columns are the context, and only the right label pays.
    """
    from policies.simulation.comparison import Setup
    from service.files.worlds import read_labelled

    with reading(file, [label, *ignore, *text], conventions) as source:
        world = read_labelled(source, label, ignore, text)
    setup = Setup(min(rows, len(world.labels)), **sizes)
    mistakes = _scores(world, _players(specs, world), setup, "Simulating")
    labels = world.problem.names
    if as_json:
        read = {"rows": setup.rounds, "labels": labels, "context": world.kinds}
        print_json(read | {"mistakes": mistakes})
        return
    click.echo(printable(f"labels: {', '.join(labels)}"))
    for kind in dict.fromkeys(world.kinds.values()):
        names = ", ".join(name for name, its in world.kinds.items() if its == kind)
        click.echo(printable(f"{kind}: {names}"))
    click.echo(f"\nMistakes in {plural(setup.rounds, 'row')} with {world.problem.arms} labels\n")
    cells = [
        [name, _mean(score), f"{min(score['runs']):,.0f}", f"{max(score['runs']):,.0f}"]
        for name, score in mistakes.items()
    ]
    print_table(["policy", f"mean of {setup.runs} runs", "least", "most"], cells)


@context.command()
@click.argument("names", nargs=-1, metavar="[WORLD]...")
@_shared_options
def worlds(names: Sequence[str], specs: Sequence[PolicySpec], as_json: bool, **sizes: Any) -> None:
    """Pseudo-regret in the built-in worlds, or in those named."""
    from policies.auto import Auto
    from policies.simulation.comparison import Setup
    from policies.simulation.contextual import TRIALS, Blind

    if unknown := [name for name in names if name not in TRIALS]:
        raise click.UsageError(f"there is no world {unknown[0]!r}; choose from {', '.join(TRIALS)}")
    scores = {}
    for name in names or TRIALS:
        world, rounds, learn_every = TRIALS[name]
        players = _players(specs, world) | {"auto, told nothing": partial(Blind, Auto())}
        setup = Setup(rounds, learn_every=learn_every, **sizes)
        scores[name] = _scores(world, players, setup, name)
    if as_json:
        print_json(scores)
        return
    cells = [
        [name, f"{TRIALS[name].rounds:,}", *map(_mean, each.values())]
        for name, each in scores.items()
    ]
    print_table(["world", "decisions", *players], cells)


def _players(specs: Sequence[PolicySpec], world: "World") -> dict[str, "NewPlayer"]:
    from policies.simulation.players import playing

    refusal = "here there is none"
    return {spec.label: playing(bandit_policy_for(spec, [world], refusal)) for spec in specs}


def _scores(
    world: "World", players: dict[str, "NewPlayer"], setup: "Setup", title: str
) -> dict[str, dict[str, Any]]:
    from policies.simulation.comparison import Curve
    from policies.simulation.contextual import regrets

    scores, played = {}, 0
    with progress_bar(title) as show_share:

        def advance(rounds: int) -> None:
            nonlocal played
            played += rounds
            show_share(played / (len(players) * setup.runs * setup.rounds))

        for label, player in players.items():
            runs = regrets(world, player, setup, advance)
            curve = Curve.of(runs[:, None])
            scores[label] = {
                "mean": curve.mean[0],
                "margin": curve.margin[0],
                "runs": runs.tolist(),
            }
    return scores


def _mean(score: dict[str, Any]) -> str:
    return f"{score['mean']:,.0f} ± {score['margin']:,.0f}"
