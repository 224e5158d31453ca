"""Output of the benchmark and the fault suite: Markdown on stdout, progress on stderr."""

import os
import platform
import subprocess
from collections.abc import Iterable, Sequence
from importlib.metadata import version

import click
import psutil

from loadtest.programs import find_program


def progress(line: str) -> None:
    click.echo(line, err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is text; the others are figures."""
    rule = ["---", *["--:"] * (len(headings) - 1)]
    click.echo("".join(f"| {' | '.join(cells)} |\n" for cells in (headings, rule, *rows)))


def machine(program: str | None = None) -> str:
    program = program or find_program("redis-server", "valkey-server")
    redis = subprocess.check_output([program, "--version"], text=True).partition(" sha=")[0]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("fastapi", "uvicorn", "redis"))
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}; "
        f"Python {platform.python_version()}, {libraries}; {redis}.\n"
    )
