"""How commands print. Users' text is never read as markup or as terminal escapes."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNWRAPPED = 10_000


def print_json(value: Any, indent: int | None = 2) -> None:
    click.echo(json.dumps(value, indent=indent))


def printable(text: object) -> str:
    """With control characters written as escapes."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def plural(count: float, noun: str) -> str:
    number = f"{count:,.0f}"
    return f"{number} {noun}{'' if number == '1' else 's'}"


def console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1) -> "Table":
    """The first `names` columns hold text; the others hold numbers and are set to the right."""
    from rich.table import Table

    result = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="left" if index < names else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(printable, row))
    return result


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1) -> None:
    console().print(table(headings, rows, names))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done. Only a terminal sees the bar."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda share: bar.update(task, total=1, completed=share)
