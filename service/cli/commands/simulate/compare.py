"""What every world's command shares: the options, running the policies and printing scores."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import wraps
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import Decorator, NumberList, integer_option, json_option, seed_option
from service.cli.exits import RefusedError
from service.cli.output import plural, print_json, print_table, progress_bar
from service.cli.policy_specs import PolicySpec, PolicyType

if TYPE_CHECKING:
    from policies.core.base import Policy
    from policies.simulation.comparison import Curve, PolicyResult, Setup
    from policies.simulation.worlds.base import World

_DEFAULT_ROUNDS = 2000
_MOST_CELLS = 10_000_000
_MOST_ARMS_SHOWN = 10
_PLOT_TYPES = (".png", ".svg", ".pdf")

Sweep = tuple[str, list[float]]


def _sweep(ctx: click.Context, option: click.Parameter, value: str | None) -> Sweep | None:
    if value is None:
        return None
    name, equals, values = value.partition("=")
    if not equals:
        raise click.BadParameter("should be like m=5,10,20")
    return name.strip(), sorted(NumberList().convert(values, option, ctx))


def _plottable(_ctx: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    """Checks now what would otherwise fail only after a long simulation."""
    if path and path.suffix.lower() not in _PLOT_TYPES:
        raise click.BadParameter(f"the name should end in {' or '.join(_PLOT_TYPES)}")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}")
    if path and not find_spec("matplotlib"):
        raise RefusedError("Plots need matplotlib: pip install matplotlib")
    return path


plot_option = click.option(
    "--plot",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    callback=_plottable,
    help="Draw the regret in this .png, .svg or .pdf file.",
)


def policies_option(*defaults: str) -> Decorator:
    return click.option(
        "-p",
        "--policy",
        "specs",
        type=PolicyType(),
        multiple=True,
        default=defaults,
        show_default=True,
        help="A name, NAME:PARAMETER=VALUE,... or JSON. Repeat it to compare.",
    )


def compares(*default_policies: str, full_feedback: bool = False) -> Decorator:
    """Turns a function that makes a world into a command that compares policies in it."""

    def decorate(make_world: Callable[..., "World"]) -> Callable[..., None]:
        @policies_option(*default_policies)
        @click.option(
            "--rounds",
            type=click.IntRange(1, 10**8),
            help=f"Decisions in a run.  [default: {_DEFAULT_ROUNDS}, or a table's rows]",
        )
        @integer_option("--runs", 100, least=2, most=10**5)
        @click.option(
            "--learn-every",
            type=click.IntRange(1),
            default=1,
            help="Give feedback only after so many decisions.",
        )
        @click.option(
            "--full-feedback/--bandit-feedback",
            default=full_feedback,
            show_default=True,
            help="What policies see: all arms' rewards, or one. Those that need all get them.",
        )
        @click.option(
            "--sweep", metavar="NAME=A,B,...", callback=_sweep, help="Try a parameter's values."
        )
        @plot_option
        @seed_option
        @json_option
        @wraps(make_world)
        def command(
            specs: Sequence[PolicySpec],
            rounds: int | None,
            sweep: Sweep | None,
            plot: Path | None,
            as_json: bool,
            **options: Any,
        ) -> None:
            from policies.simulation.comparison import Setup

            given = {x: options.pop(x) for x in ("runs", "seed", "learn_every", "full_feedback")}
            world = make_world(**options)
            setup = Setup(rounds or world.length or _DEFAULT_ROUNDS, **given)
            groups = _scores(world, setup, _variants(specs, sweep, world))
            scores = [score for group in groups.values() for score in group]
            _print(world, setup, scores, as_json)
            if plot:
                from service.cli.commands.simulate.plots import plot_regret, plot_sweep

                title = f"World: {click.get_current_context().info_name}, {setup.runs:,} runs"
                if sweep:
                    plot_sweep(groups, *sweep, title, plot)
                else:
                    plot_regret(scores, title, plot)

        return command

    return decorate


def policy_for(spec: PolicySpec, world: "World") -> "Policy":
    """Builds the policy, and refuses it if it cannot play in this world."""
    policy = spec.build(**world.known_parameters())
    if policy.needs_binary_rewards and not world.binary:
        raise click.UsageError(f"{policy.name} needs rewards of 0 or 1, and this world has others")
    if isinstance(getattr(policy, "half_life", None), str):
        raise click.UsageError("a simulation has no clock: give half_life as a number of decisions")
    try:
        policy.tables(world.problem)
    except ValueError as error:
        raise click.UsageError(f"{policy.name}: {error}") from None
    return policy


def bandit_policy_for(spec: PolicySpec, worlds: Iterable["World"], refusal: str) -> "Policy":
    """The same for worlds with no full feedback. `refusal` ends the message that says so."""
    policy, *_ = [policy_for(spec, world) for world in worlds]
    if policy.needs_full_feedback:
        raise click.UsageError(f"{policy.name} needs full feedback, and {refusal}")
    return policy


def _variants(
    specs: Sequence[PolicySpec], sweep: Sweep | None, world: "World"
) -> dict[str, list[tuple[str, "Policy"]]]:
    """For each policy that was asked for, its labelled variants: one, or one for each value."""
    name, values = sweep or ("", [])
    if sweep and not any(name in spec.kind.model_fields for spec in specs):
        raise click.UsageError(f"none of these policies has a parameter {name!r} to sweep")
    by_policy: dict[str, list[tuple[str, Policy]]] = {}
    for number, spec in enumerate(specs, 1):
        label = f"{spec.label} ({number})" if spec.label in by_policy else spec.label
        variants = [(label, spec)]
        if name in spec.kind.model_fields:
            variants = [
                (f"{label} {name}={x:g}", replace(spec, parameters=spec.parameters | {name: x}))
                for x in values
            ]
        by_policy[label] = [(text, policy_for(variant, world)) for text, variant in variants]
    return by_policy


def _scores(
    world: "World", setup: "Setup", by_policy: dict[str, list[tuple[str, "Policy"]]]
) -> dict[str, list["PolicyResult"]]:
    from policies.simulation.comparison import score

    if setup.runs * min(setup.learn_every, setup.rounds) * world.problem.arms > _MOST_CELLS:
        raise click.UsageError(f"runs x arms x --learn-every may be at most {_MOST_CELLS:,}")
    steps = sum(map(len, by_policy.values())) * math.ceil(setup.rounds / setup.learn_every)
    done = count(1)
    with progress_bar("Simulating") as show_share:
        try:
            return {
                label: [
                    score(*variant, world, setup, lambda _: show_share(next(done) / steps))
                    for variant in variants
                ]
                for label, variants in by_policy.items()
            }
        except ValueError as error:
            raise click.UsageError(str(error)) from None


def _print(world: "World", setup: "Setup", scores: list["PolicyResult"], as_json: bool) -> None:
    arms = world.problem.names or [str(arm + 1) for arm in range(world.problem.arms)]
    if as_json:
        print_json(asdict(setup) | {"arms": arms, "policies": list(map(asdict, scores))})
        return
    columns = {
        "policy": [score.policy for score in scores],
        "feedback": ["full" if score.full_feedback else "bandit" for score in scores],
        "pseudo-regret": [_end(score.pseudo_regret) for score in scores],
        "regret": [_end(score.regret) for score in scores],
        "bound on regret": [_number(score.bound) if score.bound else "" for score in scores],
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    rounds = plural(setup.rounds, "round")
    click.echo(f"{rounds}; the mean of {setup.runs:,} runs ± its 95% margin\n")
    print_table(list(columns), zip(*columns.values(), strict=True), names=2)

    busiest = sorted(range(len(arms)), key=lambda arm: -sum(s.pulls[arm] for s in scores))
    shown = sorted(busiest[:_MOST_ARMS_SHOWN])
    heading = "Pseudo-regret by arm, as gap x pulls" if world.stochastic else "Pulls by arm"
    click.echo(f"\n{heading}{' (the busiest arms)' if len(shown) < len(arms) else ''}\n")
    rows = ([score.policy, *(_by_arm(score, arm) for arm in shown)] for score in scores)
    print_table(["policy", *(arms[arm] for arm in shown)], rows)


def _by_arm(score: "PolicyResult", arm: int) -> str:
    pulls = score.pulls[arm]
    if score.gap_x_pulls is None or not pulls:
        return f"{pulls:,.0f}"
    return f"{score.gap_x_pulls[arm] / pulls:.3g} x {pulls:,.1f}"


def _end(curve: "Curve | None") -> str:
    return f"{_number(curve.mean[-1])} ± {_number(curve.margin[-1])}" if curve else ""


def _number(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 1 else f"{round(value, 9):.2g}"
