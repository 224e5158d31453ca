"""A user's table of outcomes, played in the simulator or through a running service."""

import secrets
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from service.cli.commands.simulate.compare import compares, suited
from service.cli.files import FILE, reading, table_options
from service.cli.output import json_option, print_json, progress_bar, show, table
from service.cli.policy_specs import PolicySpec, PolicyType
from service.cli.remote import Remote, experiment_path, remote_options
from service.files.tables import Conventions

if TYPE_CHECKING:
    from service.files.outcome_table import Recorded


def _recorded(command: Callable[..., None]) -> Callable[..., None]:
    """Adds FILE and how to take it, and passes on the `world` that it holds."""

    @click.argument("file", type=FILE)
    @click.option("--ignore", multiple=True, metavar="COLUMN", help="Not an arm. Repeatable.")
    @click.option("--costs", is_flag=True, help="Lower is better.")
    @click.option(
        "--truth", metavar="COLUMN", help="The others forecast this, and cost their absolute error."
    )
    @click.option("--min", "low", type=float, help="The range.  [default: the table's]")
    @click.option("--max", "high", type=float)
    @table_options
    @wraps(command)
    def with_world(file: str, conventions: Conventions, **rest: Any) -> None:
        from service.files.outcome_table import Reading, recorded_in

        how = Reading(**{x: rest.pop(x) for x in ("ignore", "truth", "costs", "low", "high")})
        with reading(
            file, [name for name in (*how.ignore, how.truth) if name], conventions
        ) as rows:
            world = recorded_in(rows, how)
        command(world=world, **rest)

    return with_world


@click.command("table")
@_recorded
@compares("hedge", "exp3_ix", "tsallis_inf", "auto")
def recorded(world: "Recorded") -> "Recorded":
    """Your own CSV: a row for each round, a column for each arm."""
    return world


@click.command()
@_recorded
@click.option("-p", "--policy", "spec", type=PolicyType(), default="hedge", show_default=True)
@click.option("--keep", is_flag=True, help="Leave the experiment in the service afterwards.")
@remote_options
@json_option
def live(world: "Recorded", spec: PolicySpec, keep: bool, remote: Remote, as_json: bool) -> None:
    """Play your CSV through a running service, with full feedback.

    It makes an experiment of its own, so it needs an admin key if the service has keys.
    """
    from policies.simulation.comparison import bound_of
    from policies.simulation.simulator import expected_regret

    policy, problem = suited(spec, world), world.problem
    name = f"simulate-{secrets.token_hex(4)}"
    low, high = sorted((problem.worst, problem.best))
    goal = "maximize" if problem.best == high else "minimize"
    definition = {
        "arms": problem.names,
        "policy": {"name": policy.name} | policy.model_dump(mode="json", exclude_defaults=True),
        "reward": {"min": low, "max": high, "goal": goal},
    }
    remote.call("PUT", experiment_path(name), definition)
    try:
        with progress_bar("Playing") as show_share:
            for played, outcomes in enumerate(world.outcomes, 1):
                decision = remote.call("POST", "/choose", {"experiment": name})
                rewards = dict(zip(problem.names, outcomes.tolist(), strict=True))
                feedback = {"decision_id": decision["decision_id"], "rewards": rewards}
                remote.call("POST", "/feedback", feedback)
                show_share(played / len(world.outcomes))
        stats = remote.call("GET", experiment_path(name, "stats"))
    finally:
        if not keep:
            remote.call("DELETE", experiment_path(name))
    exact = policy.needs_full_feedback
    result = {
        "experiment": name if keep else None,
        "rounds": stats["observations"],
        "best_arm": problem.names[world.rewards.sum(axis=0).argmax()],
        "regret": stats["regret"]["value"],
        "expected_regret": expected_regret(policy, world.rewards) * world.unit if exact else None,
        "bound": bound_of(policy, world, len(world.outcomes)),
    }
    if as_json:
        print_json(result)
        return
    cells = {
        heading.replace("_", " "): f"{value:.4g}" if isinstance(value, float) else value
        for heading, value in result.items()
        if value is not None
    }
    show(table(list(cells), [list(cells.values())], names=0))
