"""Finds a Redis or Valkey server to run, installing conda-forge's build if there is none."""

import logging
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from platformdirs import user_cache_path
from pydantic import BaseModel

from service.process import StartError

log = logging.getLogger(__name__)

_OLDEST = (7, 0)


class Release(BaseModel):
    """A kind of server, with its major and minor version."""

    server: Literal["redis", "valkey"]
    version: tuple[int, int]

    def opens_files_of(self, writer: "Release | None") -> bool:
        """Newer files do not load in older servers, nor across Redis and Valkey."""
        if writer is None:
            return self.version >= _OLDEST
        return self.server == writer.server and self.version >= writer.version

    @property
    def requirement(self) -> str:
        return "{}-server >={}.{}".format(self.server, *self.version)


def find_redis_program(writer: Release | None = None) -> tuple[Path, Release]:
    """A server that can open the files which `writer` wrote."""
    on_path = filter(None, map(shutil.which, ("redis-server", "valkey-server")))
    cached = sorted(_cache().glob("*/bin/*-server"))
    for program in [*(Path(found).absolute() for found in on_path), *cached]:
        release = _release_of(program)
        if release and release.opens_files_of(writer):
            return program, release
    wanted = writer or Release(server="valkey", version=(8, 0))  # Valkey, for its BSD licence
    try:
        return _install(wanted)
    except OSError as error:
        reason = "wrote the data folder and is needed" if writer else "(or Redis 7) is needed"
        raise StartError(
            f"{wanted.requirement} {reason}, but is not on PATH and could not be installed from "
            f"conda-forge ({error}). Install it, or give --redis-url"
        ) from None


def _cache() -> Path:
    return user_cache_path("manyarms") / "servers"


def _release_of(program: Path) -> Release | None:
    """Read from the program itself, since some systems install Valkey as `redis-server`."""
    try:
        banner = subprocess.check_output([program, "--version"], text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return None
    if not (version := re.search(r"v=(\d+)\.(\d+)", banner)):
        return None
    server = "redis" if banner.startswith("Redis") else "valkey"
    return Release.model_validate({"server": server, "version": version.groups()})


def _install(wanted: Release) -> tuple[Path, Release]:
    message = "no suitable Redis on PATH: installing %s from conda-forge into %s"
    log.warning(message, wanted.requirement, _cache())
    program = Path("bin", f"{wanted.server}-server")
    _cache().mkdir(parents=True, exist_ok=True)
    # Built aside and then renamed, so that an interrupted installation is never found.
    with TemporaryDirectory(dir=_cache()) as staging:
        prefix = Path(staging, "prefix")
        installer = [sys.executable, "-P", "-m", "service.process.conda_forge"]
        run = subprocess.run([*installer, wanted.requirement, str(prefix)], capture_output=True)
        if run.returncode:
            raise OSError(run.stderr.decode(errors="replace").strip())
        if not (release := _release_of(prefix / program)):
            raise OSError("the build does not run on this system")
        home = _cache() / "{}-{}.{}".format(release.server, *release.version)
        with suppress(OSError):  # another process got there first
            prefix.rename(home)
    return home / program, release
