"""Writes a file so that a failure neither leaves half of it nor spoils an earlier one."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""A disk, a quota or a limit on file size is used up."""


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yields where to write. That file takes the place of `path` if the block ends well."""
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial = Path(folder, path.name)
        yield partial
        partial.replace(path)
