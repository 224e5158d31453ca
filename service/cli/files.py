"""What the commands that read a table share: its options and a progress bar."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import click

from service.cli.output import printable, progress_bar
from service.files.tables.cells import Conventions
from service.files.tables.table import TableReader, open_table

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


def _known_encoding(_context: click.Context, _option: click.Parameter, name: str | None) -> str:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown; try utf-8, utf-16 or cp1252") from None
    return name if name and codecs.lookup(name).name != "utf-8" else Conventions.encoding


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --decimal, --dates, --names and --encoding, and passes them on as `conventions`."""

    @click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if 1,234 is unclear."
    )
    @click.option(
        "--dates", type=click.Choice(["dmy", "mdy"]), help="The order, if 01/02/2027 is unclear."
    )
    @click.option(
        "--names",
        "name_rule",
        type=click.Choice(["loose", "exact"]),
        help="Whether red and Red are one name or two.",
    )
    @click.option("--encoding", callback=_known_encoding, help="The file's, if it is not UTF-8.")
    @wraps(command)
    def with_conventions(
        decimal: str | None, dates: str | None, name_rule: str | None, encoding: str, **rest: Any
    ) -> None:
        command(conventions=Conventions(decimal, dates, encoding, name_rule), **rest)

    return with_conventions


@contextmanager
def reading(path: str, required: Sequence[str], conventions: Conventions) -> Iterator[TableReader]:
    """`open_table`, with a progress bar."""
    with progress_bar("Reading") as show, open_table(path, required, conventions, show) as table:
        yield table
    for text in table.remarks:
        remark(text)


def remark(text: str) -> None:
    click.echo(printable(f"Note: {text}."), err=True)
