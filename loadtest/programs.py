"""Finds the outside programs that tests and benchmarks run."""

import shutil

from platformdirs import user_cache_path

_PACKAGES = {"redis-8": "redis-server"}
"""The package of each program that has another name here, to tell it from the system's."""


class MissingProgram(Exception):
    """A program that is needed is not installed."""


def find_program(*names: str) -> str:
    """The path of the first of these programs that is on the system, or that `.ci/run` fetched."""
    for name in names:
        package = _PACKAGES.get(name, name)
        fetched = user_cache_path("manyarms") / "tools" / package / "bin" / package
        for candidate in (name, f"/usr/sbin/{name}", fetched):
            if found := shutil.which(candidate):
                return str(found)
    raise MissingProgram(f"{' or '.join(names)} is not installed; .ci/run shows how to get it")
