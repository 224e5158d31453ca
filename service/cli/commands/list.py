import click

from service.cli.arguments import json_option
from service.cli.output import print_json, print_table
from service.cli.remote import Remote, remote_options


@click.command()
@click.option("--prefix", default="", help="Only experiments whose names start with this.")
@json_option
@remote_options
def command(prefix: str, as_json: bool, remote: Remote) -> None:
    """List the experiments."""
    experiments = remote.call("GET", "/experiments", prefix=prefix)["experiments"]
    if as_json:
        print_json({"experiments": experiments})
    elif experiments:
        rows = [
            (each["name"], each["policy"], f"{each['arms']:,}", f"{each['decisions']:,}")
            for each in experiments
        ]
        print_table(["experiment", "policy", "arms", "decisions"], rows, names=2)
    elif prefix:
        click.echo(f"No experiment's name starts with {prefix!r}.", err=True)
    else:
        click.echo("No experiments yet. Create one with `manyarms apply FILE`.", err=True)
