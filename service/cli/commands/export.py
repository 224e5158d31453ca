import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from service.cli.arguments import Moment
from service.cli.exits import UnreachableError
from service.cli.output import print_json, progress_bar
from service.cli.remote import Remote, experiment_path, remote_options, warn_of_gone
from service.cli.saving import output_option, save

if TYPE_CHECKING:
    import httpx


@click.command()
@click.argument("experiment")
@output_option(".csv")
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), help="[default: jsonl]")
@click.option("--since", type=Moment(), help="A time (UTC unless it says), or 24h for a day ago.")
@click.option("--until", type=Moment())
@click.option("--json", "as_json", is_flag=True, help="With --output, say as JSON what was saved.")
@remote_options
def command(
    experiment: str,
    output: str,
    form: str | None,
    since: str | None,
    until: str | None,
    as_json: bool,
    remote: Remote,
) -> None:
    """Write out an experiment's decisions, with their probabilities and rewards."""
    is_csv = form == "csv" or (not form and output.lower().endswith((".csv", ".csv.gz")))
    path = experiment_path(experiment, "decisions")
    with remote.stream("GET", path, since=since, until=until, format=is_csv and "csv") as log:
        gone_before = warn_of_gone(log)
        if output == "-":
            sys.stdout.buffer.writelines(_body(log))
            return
        with progress_bar("Exporting"):
            size = save(_body(log), Path(output))
    if as_json:
        print_json({"file": output, "bytes": size, "gone_before": gone_before})
    else:
        click.echo(f"Saved {size:,} bytes of log to {output}", err=True)


def _body(log: "httpx.Response") -> Iterator[bytes]:
    import httpx

    try:
        yield from log.iter_bytes()
    except httpx.RemoteProtocolError:
        raise UnreachableError(
            "The export was cut off: the log was dropped or reset while it was read, or the "
            "service lost Redis or stopped. Run it again, with a later --since if it recurs."
        ) from None
