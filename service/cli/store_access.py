"""For the commands that work on Redis itself, so that they run with the service up or down."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from service.cli.exits import NotFoundError, RefusedError, UnreachableError
from service.cli.output import print_json, print_table
from service.cli.setting_options import read_settings

if TYPE_CHECKING:
    from service.settings import Settings
    from service.store.store import Store

T = TypeVar("T")

_FOLDER_OF_MAKE_RUN = Path("manyarms-data")


def with_store(
    options: Mapping[str, Any], work: Callable[["Store"], Awaitable[T]], *, create_folder: bool
) -> T:
    from service.domain.errors import ServiceError, Unavailable
    from service.management.housekeeping import repeat
    from service.process.private_redis import reachable_redis
    from service.store.connections.topology import Topology
    from service.store.store import Store

    async def connected(url: str) -> T:
        topology = Topology(url, settings.wait_replicas)
        try:
            await topology.discover()
            # A primary that lacks a replica is trusted only while others vouch for it.
            following = asyncio.create_task(repeat(topology.refresh))
            try:
                return await work(Store(topology))
            finally:
                following.cancel()
        finally:
            await topology.close()

    settings = read_settings(**options)
    if not settings.redis_url:
        _check_folder(settings, create_folder)
    try:
        with reachable_redis(settings) as url:
            return asyncio.run(connected(url))
    except ServiceError as error:
        kind = UnreachableError if isinstance(error, Unavailable) else RefusedError
        raise kind(str(error)) from None


def _check_folder(settings: "Settings", create: bool) -> None:
    """A restore into the wrong folder would succeed, so we print the folder and never guess it."""
    from service.process.data_folder import DataFolder

    folder = DataFolder(settings).path
    if settings.data_dir is None and _FOLDER_OF_MAKE_RUN.is_dir():
        raise click.UsageError(
            f"Pass --data-dir {_FOLDER_OF_MAKE_RUN} for the data of `make run`, "
            f"or --data-dir {folder} for that of `manyarms serve`."
        )
    if not (create or folder.is_dir()):
        raise NotFoundError(f"There is no data folder {folder}; check --redis-url or --data-dir.")
    click.echo(f"Using the private Redis in {folder}", err=True)


def report(logged: Mapping[str, int], as_json: bool) -> None:
    if as_json:
        print_json({"experiments": [{"name": n, "decisions": d} for n, d in logged.items()]})
    else:
        rows = [(name, f"{decisions:,}") for name, decisions in logged.items()]
        print_table(["experiment", "decisions in its log"], rows)
