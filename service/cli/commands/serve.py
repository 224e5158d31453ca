"""`manyarms serve`: run the service."""

from typing import Any

import click

from service.cli.example import offer_example
from service.cli.setting_options import read_settings, setting_options
from service.process.signals import stop_on_signals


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
                offer_example(service.url, settings.admin_keys)
            service.supervise()
