"""What the commands that write a file share: the --output option, and saving."""

import gzip
from collections.abc import Iterable
from pathlib import Path

import click

from service.cli.arguments import Decorator
from service.files.whole_file import whole_file


def output_option(ending: str) -> Decorator:
    """`ending` is that of the format which is not the command's default."""
    return click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, allow_dash=True),
        default="-",
        help=f"A file; {ending} and .gz in its name choose the format. [default: standard output]",
    )


def save(chunks: Iterable[bytes], path: Path) -> int:
    """Returns the number of bytes, before any compression."""

    def write(target: Path) -> int:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(target, "wb") as file:
            return sum(file.write(chunk) for chunk in chunks)

    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        return write(path)
    path = path.resolve()
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}", param_hint="--output")
    with whole_file(path) as partial:
        return write(partial)
