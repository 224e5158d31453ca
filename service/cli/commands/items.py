import json
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click

from service.cli.output import plural, print_json, progress_bar
from service.cli.remote import Remote, experiment_path, remote_options
from service.cli.saving import output_option, save

Page = list[dict[str, Any]]

_PAGE_ITEMS = 1000
_FIELDS = ("id", "decisions", "price", "unit_cost", "recommended_price", "recommended_arm", "gain")


@click.command()
@click.argument("experiment")
@click.option("--search", help="Only items whose ids hold this text, in any case.")
@output_option(".json, .jsonl")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print the items as JSON. With --output, say as JSON what was saved.",
)
@remote_options
def command(
    experiment: str, search: str | None, output: str, as_json: bool, remote: Remote
) -> None:
    """Write out a catalogue's items as CSV, with their recommended prices.

    `gain` is what the recommended price is expected to earn over the list price, in money a
    visit. `gain_low` and `gain_high` are the ends of its 95% interval.
    """
    path = experiment_path(experiment, "items")
    count = 0

    def fetch(cursor: str | None) -> Any:
        return remote.call("GET", path, limit=_PAGE_ITEMS, search=search, cursor=cursor)

    def pages(page: Any, advance: Callable[[float], None]) -> Iterator[Page]:
        nonlocal count
        while True:
            yield page["items"]
            count += len(page["items"])
            advance(count / max(page["total"], 1))
            if page["next"] is None:
                return
            page = fetch(page["next"])

    first = fetch(None)  # so that a refusal comes before any output
    if output == "-":
        sys.stdout.buffer.writelines((_json if as_json else _csv)(pages(first, lambda share: None)))
        return
    write = _FORMATS.get(Path(output.lower().removesuffix(".gz")).suffix, _csv)
    with progress_bar("Saving") as advance:
        save(write(pages(first, advance)), Path(output))
    if as_json:
        print_json({"file": output, "items": count})
    else:
        click.echo(f"Saved {plural(count, 'item')} to {output}", err=True)


def _csv(pages: Iterable[Page]) -> Iterator[bytes]:
    from service.reporting.decision_log import csv_lines

    yield csv_lines([(*_FIELDS, "gain_low", "gain_high")])
    for page in pages:
        yield csv_lines([(*map(item.get, _FIELDS), *item["interval"]) for item in page])


def _json_lines(pages: Iterable[Page]) -> Iterator[bytes]:
    for page in pages:
        yield "".join(f"{json.dumps(item)}\n" for item in page).encode()


def _json(pages: Iterable[Page]) -> Iterator[bytes]:
    """One document, with an item on each line."""
    yield b'{"items": ['
    for index, item in enumerate(chain.from_iterable(pages)):
        yield f"{',' if index else ''}\n  {json.dumps(item)}".encode()
    yield b"\n]}\n"


_FORMATS = {".json": _json, ".jsonl": _json_lines}
