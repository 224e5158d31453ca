from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from service.cli.arguments import json_option
from service.cli.exits import NotFoundError
from service.cli.output import progress_bar
from service.cli.setting_options import setting_options
from service.cli.store_access import report, with_store

if TYPE_CHECKING:
    from service.store.store import Store


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("experiments", nargs=-1)
@setting_options("redis_url", "data_dir")
@json_option
def command(file: Path, experiments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Save the EXPERIMENTS, or all of them, to FILE. Traffic can go on meanwhile."""
    from service.management.backup import save
    from service.store.format.archive import writing

    async def back_up(store: "Store") -> dict[str, int]:
        names = list(dict.fromkeys(experiments)) or sorted(await store.registered())
        logged: dict[str, int] = {}
        with writing(file) as archive, progress_bar("Saving") as progress:

            def advance(share: float) -> None:
                progress((len(logged) + share) / len(names))

            for name in names:
                count = await save(store, name, archive, advance)
                if count is not None:
                    logged[name] = count
                elif experiments:
                    raise NotFoundError(f"There is no experiment {name!r}; see `manyarms list`.")
            if not logged:
                # It is probably the wrong Redis, and an empty file must not replace a good one.
                raise NotFoundError("This Redis has no experiments, so nothing was saved.")
        return logged

    report(with_store(options, back_up, create_folder=False), as_json)
