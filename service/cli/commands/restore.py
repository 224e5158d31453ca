from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import json_option
from service.cli.exits import ConflictError, NotFoundError, RefusedError
from service.cli.output import progress_bar
from service.cli.setting_options import setting_options
from service.cli.store_access import report, with_store

if TYPE_CHECKING:
    from service.store.store import Store


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("experiments", nargs=-1)
@click.option("--replace", is_flag=True, help="Overwrite experiments of the same names.")
@setting_options("redis_url", "data_dir")
@json_option
def command(
    file: Path, experiments: tuple[str, ...], replace: bool, as_json: bool, **options: Any
) -> None:
    """Load the EXPERIMENTS in FILE, or all of them. Each goes live whole, in one step."""
    from service.files.tables.file_types import file_type_of
    from service.management.backup import restore
    from service.store.format.archive import by_experiment, records

    with file.open("rb") as start:
        if (kind := file_type_of(start.peek(), start.read)) and "gzip" not in kind.name:
            raise RefusedError(f"{file} is {kind.name}; give a file that `manyarms backup` wrote.")

    async def load(store: "Store") -> dict[str, int]:
        # The whole file is read first, so that a damaged one changes nothing.
        with progress_bar("Checking") as progress:
            saved = [each.name for each in by_experiment(records(file, progress))]
        if absent := sorted(set(experiments) - set(saved)):
            raise NotFoundError(f"{file} has no experiment {absent[0]!r}.")
        wanted = set(experiments or saved)
        taken = [] if replace else [name for name in sorted(wanted) if await store.exists(name)]
        if taken:
            others = f" and {len(taken) - 1} more" if taken[1:] else ""
            raise ConflictError(
                f"This Redis already has {taken[0]!r}{others}. Pass --replace to overwrite, "
                "or name the experiments to restore."
            )
        with progress_bar("Restoring") as progress:
            return {
                each.name: await restore(store, each)
                for each in by_experiment(records(file, progress))
                if each.name in wanted
            }

    report(with_store(options, load, create_folder=True), as_json)
