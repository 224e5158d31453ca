from contextlib import closing
from typing import Any

import click

from service.cli.exits import NotFoundError
from service.cli.remote import Remote, experiment_path
from service.cli.setting_options import read_settings, setting_options
from service.process.signals import stop_on_signals

_EXAMPLE = "demo"
_EXAMPLE_ARMS = ["red", "green", "blue"]

_INVITATION = """
manyarms is running at {url}/ (Ctrl-C stops it). In another terminal, ask for a decision:

  curl {url}/choose {headers} -d '{{"experiment": "{name}"}}'

Then reward it, with the decision_id that came back:

  curl {url}/feedback {headers} -d '{{"decision_id": "DECISION_ID", "reward": 1}}'
"""


@click.command()
@setting_options()
@click.option(
    "--example",
    is_flag=True,
    envvar="MANYARMS_EXAMPLE",
    help="Create an experiment named demo, and print two calls to try on it.",
)
def command(example: bool, **options: Any) -> None:
    """Run the service.

    Every option is also MANYARMS_<OPTION> in the environment. Keys are read only from there, each
    a comma-separated list: MANYARMS_API_KEYS may choose and give feedback, MANYARMS_READ_KEYS may
    read stats and metrics, MANYARMS_ADMIN_KEYS may do everything.
    """
    with stop_on_signals() as stop:
        from service.process.master import running

        settings = read_settings(**options)
        with running(settings, stop) as service:
            if example:
                _offer_example(service.url, settings.admin_keys)
            service.supervise()


def _offer_example(url: str, admin_keys: list[str]) -> None:
    """Creates the experiment, unless it exists, and prints two calls to try on it."""
    with closing(Remote(url, next(iter(admin_keys), None))) as remote:
        try:
            remote.call("GET", experiment_path(_EXAMPLE))
        except NotFoundError:
            remote.call("PUT", experiment_path(_EXAMPLE), {"arms": _EXAMPLE_ARMS})
    headers = "-H 'Content-Type: application/json'"
    if admin_keys:
        headers += ' -H "Authorization: Bearer $MANYARMS_KEY"'
    click.echo(_INVITATION.format(url=url, headers=headers, name=_EXAMPLE))
