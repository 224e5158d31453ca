import os
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import click

from service.cli.remote import Remote
from service.cli.setting_options import read_settings, setting_options
from service.process.signals import stop_on_signals

if TYPE_CHECKING:
    from service.settings import Settings


@click.command()
@setting_options("host", "port", "workers", "data_dir", "log_level")
def command(**options: Any) -> None:
    """Run the service with simulated recommendation, pricing and routing traffic.

    Its data goes when it stops, unless you give --data-dir. It ignores MANYARMS_DATA_DIR and
    MANYARMS_REDIS_URL, so it cannot touch a real service's data.
    """
    os.environ.setdefault("MANYARMS_LOG_LEVEL", "warning")
    with stop_on_signals() as stop, ExitStack() as stack:
        from loadtest.traffic.demo import keep_busy
        from loadtest.traffic.driver import Target
        from service.process.master import running
        from service.process.scratch import scratch_folder

        options["data_dir"] = options["data_dir"] or stack.enter_context(scratch_folder())
        settings = read_settings(**options).model_copy(update={"redis_url": None})
        key = _admin_key(settings)
        service = stack.enter_context(running(settings, stop))
        remote = stack.enter_context(closing(Remote(service.url, key)))
        target, done = Target(remote.url, remote.headers, remote.call), threading.Event()
        traffic = stack.enter_context(ThreadPoolExecutor(1)).submit(keep_busy, target, done)
        stack.callback(done.set)
        click.echo(f"The console is at {service.url}/ (Ctrl-C stops the demo).")
        service.supervise(until=traffic.done)
        if not stop.requested:
            traffic.result()


def _admin_key(settings: "Settings") -> str | None:
    if settings.has_keys and not settings.admin_keys:
        settings.admin_keys = [secrets.token_urlsafe()]
    return next(iter(settings.admin_keys), None)
