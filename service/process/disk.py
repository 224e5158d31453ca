"""Whether the files in a data folder can still grow."""

import resource
import shutil
from pathlib import Path
from tempfile import TemporaryFile

from service.files.whole_file import NO_SPACE


def lack_of_space(folder: Path, needed: int, try_writing: bool) -> str | None:
    """Why they cannot grow by so many bytes; None if they can. A quota shows only in a write."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        if (free := shutil.disk_usage(folder).free) < needed:
            return f"{free:,} bytes are free"
        if limit != resource.RLIM_INFINITY:
            sizes = (file.stat().st_size for file in folder.glob("*/*.incr.aof"))
            if max(sizes, default=0) + needed > limit:
                return f"files are limited to {limit:,} bytes"
        if try_writing:
            with TemporaryFile(dir=folder) as probe:
                probe.write(bytes(needed))
    except OSError as error:
        return error.strerror if error.errno in NO_SPACE else None
    return None
