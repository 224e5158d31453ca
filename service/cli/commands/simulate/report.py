"""Prints the scores of policies that played one world."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from service.cli.output import plural, print_json, print_table

if TYPE_CHECKING:
    from policies.simulation.comparison import Curve, PolicyResult, Setup
    from policies.simulation.worlds.base import World

_MOST_ARMS_SHOWN = 10


def show_scores(
    world: "World", setup: "Setup", scores: list["PolicyResult"], as_json: bool
) -> None:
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
