"""A user's table of outcomes, played in the simulator or through a running service."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import json_option
from service.cli.commands.simulate.compare import compares, policy_for
from service.cli.files import FILE, reading, table_options
from service.cli.output import print_json, print_table, progress_bar
from service.cli.policy_specs import PolicySpec, PolicyType
from service.cli.remote import Remote, remote_options
from service.files.tables.cells import Conventions

if TYPE_CHECKING:
    from policies.simulation.worlds.tables import Recorded


def _world_from_table(command: Callable[..., None]) -> Callable[..., None]:
    """Adds FILE and the options for reading it, and passes on the `world` that it holds."""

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
        from service.files.worlds import read_outcomes

        options = {x: rest.pop(x) for x in ("ignore", "truth", "costs", "low", "high")}
        required = [name for name in (*options["ignore"], options["truth"]) if name]
        with reading(file, required, conventions) as rows:
            world = read_outcomes(rows, **options)
        command(world=world, **rest)

    return with_world


@click.command()
@_world_from_table
@compares("hedge", "exp3_ix", "tsallis_inf", "auto")
def table(world: "Recorded") -> "Recorded":
    """Your own CSV: a row for each round, a column for each arm."""
    return world


@click.command()
@_world_from_table
@click.option("-p", "--policy", "spec", type=PolicyType(), default="hedge", show_default=True)
@click.option("--keep", is_flag=True, help="Leave the experiment in the service afterwards.")
@remote_options
@json_option
def live(world: "Recorded", spec: PolicySpec, keep: bool, remote: Remote, as_json: bool) -> None:
    """Play your CSV through a running service, with full feedback.

    It makes an experiment of its own, so it needs an admin key if the service has keys.
    """
    from loadtest.traffic.recorded import play_recorded

    policy = policy_for(spec, world)
    with progress_bar("Playing") as show_share:
        result = play_recorded(world, policy, remote.call, keep, show_share)
    if as_json:
        print_json(result)
        return
    cells = {
        heading.replace("_", " "): f"{value:.4g}" if isinstance(value, float) else value
        for heading, value in result.items()
        if value is not None
    }
    print_table(list(cells), [list(cells.values())], names=0)
