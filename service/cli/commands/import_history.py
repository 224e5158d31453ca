from functools import partial
from typing import Any

import click

from service.cli import exits
from service.cli.arguments import column_option, first_position_option, json_option, pending_option
from service.cli.files import FILE, reading, remark, table_options
from service.cli.output import plural, print_json, print_table, progress_bar
from service.cli.remote import Remote, experiment_path, remote_options
from service.files.decision_log import LogOptions, required_columns
from service.files.imports.results import ResultsFile
from service.files.imports.sales import SalesFile
from service.files.imports.upload import UNNAMED, OverlapError, Receipts, Upload, added
from service.files.tables.cells import Conventions

_ARMS_SHOWN = 20
_READ_OTHERWISE = (
    "this file was imported before, but without its positions, or with rows or spellings that are "
    "now read otherwise. Under a new --id it would count twice; to learn from it as it is read "
    "now, reset the experiment first"
)


@click.command()
@click.argument("experiment")
@click.argument("file", type=FILE)
@column_option("Read a field from a column of another name, like reward_sum=clicks.")
@first_position_option
@pending_option
@click.option("--skip-unknown", is_flag=True, help="Skip rows of arms that the experiment lacks.")
@click.option("--id", "import_id", help="Names new data. Needed after the first import.")
@click.option("--dry-run", is_flag=True, help="Check the file and show the totals, but load none.")
@table_options
@json_option
@remote_options
def command(
    experiment: str,
    file: str,
    skip_unknown: bool,
    import_id: str | None,
    dry_run: bool,
    conventions: Conventions,
    as_json: bool,
    remote: Remote,
    **log_options: Any,
) -> None:
    """Load past results from CSV or JSON Lines ("-" is standard input).

    The whole file is checked first, and loading it again counts nothing twice. Give each
    further file an --id, and only rows that are new.

    \b
    Totals have the columns  arm, count, reward_sum (or reward_mean)
    A log has                arm, reward
    Either may have a position (the slot, from 1), and a column for each context feature.

    \b
    A catalogue's sales have item, list_price, unit_cost, price (or arm), visits, units
    Without visits, each row is one. The items' features may have a column each.
    """
    definition = remote.call("GET", experiment_path(experiment))
    options = LogOptions(experiment=experiment, **log_options)
    import_id, is_catalogue = import_id or UNNAMED, "items" in definition
    required = required_columns(
        ["item", "list_price"] if is_catalogue else ["arm"], options.renamed
    )
    with reading(file, required, conventions) as rows:
        kind = SalesFile if is_catalogue else ResultsFile
        source = kind(rows, definition, options, skip_unknown)
        upload = Upload(import_id, source.entries())
    if upload.divided:
        remark(
            f"{plural(len(upload.divided), 'item')}, such as {upload.divided[0]!r}, had too many "
            "different rows for one request; only rows near each other in the file are compared"
        )
    if not upload.parts:
        raise source.log.nothing_left("there are no rows to import")

    send = partial(_send, remote, experiment)
    stats = experiment_path(experiment, "stats")
    imported_before = remote.call("GET", stats)["imported"] if import_id == UNNAMED else 0
    try:
        receipts = upload.load(send, source.observations, imported_before, dry_run)
    except (exits.ConflictError, OverlapError):
        if not isinstance(source, ResultsFile) or not _is_loaded(
            remote, experiment, Upload(import_id, source.former_entries())
        ):
            raise _overlap(import_id) from None
        remark(_READ_OTHERWISE)
        receipts = []

    is_new = any(receipt["status"] == "applied" for receipt in receipts)
    result = {
        "status": "applied" if is_new else "duplicate",
        "dry_run": dry_run,
        "observations": added(receipts),
        "rows": source.rows_used,
        "notes": source.log.notes,
        **source.summary(),
    }
    (print_json if as_json else _print)(result)


def _send(remote: Remote, experiment: str, upload: Upload, dry_run: bool) -> Receipts:
    path, receipts = experiment_path(experiment, "import"), []
    with progress_bar("Checking" if dry_run else "Importing") as advance:
        for body in upload:
            try:
                receipts.append(remote.call("POST", path, body, dry_run=dry_run))
            except exits.UnreachableError as error:
                advice = "Run the same command again: what was loaded will not count twice."
                raise exits.UnreachableError(f"{error.message}\n{advice}") from None
            advance(len(receipts) / upload.parts)
    return receipts


def _is_loaded(remote: Remote, experiment: str, upload: Upload) -> bool:
    try:
        return not added(_send(remote, experiment, upload, dry_run=True))
    except (exits.ConflictError, exits.RefusedError):
        return False


def _overlap(import_id: str) -> exits.ConflictError:
    under = "" if import_id == UNNAMED else f" under --id {import_id!r}"
    return exits.ConflictError(
        f"This experiment has already imported other data{under}. If this file repeats any of it, "
        "as one that has gained rows does, that would count twice.\n"
        "Import only the rows that are new, with a new --id."
    )


def _print_arms(arms: dict[str, Any]) -> None:
    rows = [
        (arm, f"{totals['count']:,}", f"{totals['reward_sum'] / totals['count']:.4g}")
        for arm, totals in arms.items()
    ]
    print_table(["arm", "count", "mean"], rows[:_ARMS_SHOWN])
    if len(rows) > _ARMS_SHOWN:
        click.echo(f"and {plural(len(rows) - _ARMS_SHOWN, 'more arm')}, which --json lists")


def _print_sales(result: dict[str, Any]) -> None:
    items, visits, units = (plural(result[f"{noun}s"], noun) for noun in ("item", "visit", "unit"))
    compared = plural(result["items_with_several_prices"], "item")
    click.echo(f"{items} had {visits} and sold {units}.")
    click.echo(f"{compared} had more than one price. Only such items show what a price does.")


def _print(result: dict[str, Any]) -> None:
    _print_arms(result["arms"]) if "arms" in result else _print_sales(result)
    for note, count in result["notes"].items():
        click.echo(f"{plural(count, 'row')} {note}")
    if result["status"] == "duplicate":
        click.echo(
            "Nothing added: this was imported before. If it is new data, give it a new --id."
        )
    else:
        verb = "Would import" if result["dry_run"] else "Imported"
        click.echo(f"{verb} {plural(result['observations'], 'observation')}.")
