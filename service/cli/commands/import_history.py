"""`manyarms import`: warm-start an experiment from past data."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Any

import click

from service.cli import exits
from service.cli.arguments import column_option, first_position_option, pending_option
from service.cli.files import FILE, reading, remark, table_options
from service.cli.output import json_option, plural, print_json, progress_bar, show, table
from service.cli.remote import Remote, experiment_path, remote_options
from service.files.decision_log import Rules, required_columns
from service.files.import_rows import History
from service.files.tables import Conventions

_PART_ROWS = 10_000
_PART_BYTES = 3 * 2**20
_ARMS_SHOWN = 20
_UNNAMED = "unnamed"
"""The id of every file that is given none, so that the service takes only one of them."""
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
    renamed: dict[str, str],
    first_position: int,
    include_pending: bool,
    skip_unknown: bool,
    import_id: str | None,
    dry_run: bool,
    conventions: Conventions,
    as_json: bool,
    remote: Remote,
) -> None:
    """Load past results from CSV or JSON Lines ("-" is standard input).

    The whole file is checked first, and loading it again counts nothing twice. Give each
    further file an --id, and only rows that are new.

    \b
    Totals have the columns  arm, count, reward_sum (or reward_mean)
    A log has                arm, reward
    Either may have a position (the slot, from 1), and a column for each context feature.
    """
    definition = remote.call("GET", experiment_path(experiment))
    rules = Rules(renamed, first_position, experiment=experiment, include_pending=include_pending)
    with ExitStack() as stack:
        with reading(file, required_columns(["arm"], renamed), conventions) as rows:
            history = History(rows, definition, rules, skip_unknown)
            stack.enter_context(history.log)
            history.read()

        def upload_of(entries: Iterable[dict[str, Any]]) -> _Upload:
            spool = stack.enter_context(TemporaryFile("w+"))
            return _Upload(remote, experiment, import_id or _UNNAMED, spool, entries)

        upload = upload_of(history.entries())
        if not upload.parts:
            raise history.log.nothing_left("there are no rows to import")
        try:
            answers = upload.load(history.counts.total(), dry_run)
        except exits.ConflictError:
            if not upload_of(history.former_entries()).is_loaded():
                raise
            remark(_READ_OTHERWISE)
            answers = []

    is_new = any(answer["status"] == "applied" for answer in answers)
    result = {
        "status": "applied" if is_new else "duplicate",
        "dry_run": dry_run,
        "observations": _added(answers),
        "rows": history.rows,
        "notes": history.log.notes,
        "arms": {
            arm: {"count": count, "reward_sum": history.reward_sums[arm]}
            for arm, count in history.counts.most_common()
        },
    }
    (print_json if as_json else _print)(result)


def _added(answers: list[dict[str, Any]]) -> int:
    return sum(round(answer["observations"]) for answer in answers)


def _overlap(import_id: str) -> exits.ConflictError:
    under = "" if import_id == _UNNAMED else f" under --id {import_id!r}"
    return exits.ConflictError(
        f"This experiment has already imported other data{under}. If this file repeats any of it, "
        "as one that has gained rows does, that would count twice.\n"
        "Import only the rows that are new, with a new --id."
    )


def _parts(entries: Iterable[dict[str, Any]]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for text in map(json.dumps, entries):
        if part and (len(part) == _PART_ROWS or size + len(text) > _PART_BYTES):
            yield part
            part, size = [], 0
        part.append(text)
        size += len(text)
    if part:
        yield part


class _Upload:
    def __init__(
        self,
        remote: Remote,
        experiment: str,
        import_id: str,
        spool: IO[str],
        entries: Iterable[dict[str, Any]],
    ) -> None:
        self._remote, self._experiment = remote, experiment
        self._path = experiment_path(experiment, "import")
        self._import_id, self._spool = import_id, spool
        self.parts = sum(bool(spool.write(f"[{','.join(part)}]\n")) for part in _parts(entries))

    def load(self, observations: int, dry_run: bool) -> list[dict[str, Any]]:
        """All of it or none, unless the service is lost midway."""
        # Rows have no identity, so only the user can tell new data from a file that has grown.
        stats = experiment_path(self._experiment, "stats")
        earlier = self._remote.call("GET", stats)["imported"] if self._import_id == _UNNAMED else 0
        answers = self.send(dry_run=True) if dry_run or earlier or self.parts > 1 else []
        if (new := _added(answers)) and earlier + new > observations:
            raise _overlap(_UNNAMED)
        return answers if dry_run else self.send(dry_run=False)

    def is_loaded(self) -> bool:
        try:
            return not _added(self.send(dry_run=True))
        except (exits.ConflictError, exits.RefusedError):
            return False

    def send(self, dry_run: bool) -> list[dict[str, Any]]:
        self._spool.seek(0)
        answers = []
        with progress_bar("Checking" if dry_run else "Importing") as advance:
            for index, line in enumerate(self._spool, 1):
                body = {"import_id": f"{self._import_id}/{index}", "rows": json.loads(line)}
                try:
                    answers.append(self._remote.call("POST", self._path, body, dry_run=dry_run))
                except exits.ConflictError:
                    raise _overlap(self._import_id) from None
                except exits.UnreachableError as error:
                    advice = "Run the same command again: what was loaded will not count twice."
                    raise exits.UnreachableError(f"{error.message}\n{advice}") from None
                advance(index / self.parts)
        return answers


def _print(result: dict[str, Any]) -> None:
    rows = [
        (arm, f"{totals['count']:,}", f"{totals['reward_sum'] / totals['count']:.4g}")
        for arm, totals in result["arms"].items()
    ]
    show(table(["arm", "count", "mean"], rows[:_ARMS_SHOWN]))
    if len(rows) > _ARMS_SHOWN:
        click.echo(f"and {plural(len(rows) - _ARMS_SHOWN, 'more arm')}, which --json lists")
    for note, count in result["notes"].items():
        click.echo(f"{plural(count, 'row')} {note}")
    if result["status"] == "duplicate":
        click.echo(
            "Nothing added: this was imported before. If it is new data, give it a new --id."
        )
    else:
        verb = "Would import" if result["dry_run"] else "Imported"
        click.echo(f"{verb} {plural(result['observations'], 'observation')}.")
